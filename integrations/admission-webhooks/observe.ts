// Lists the admission webhooks of a cluster, each with the state of its Service.
import {
  ENDPOINT_SLICE,
  type EndpointSlice,
  MUTATING_WEBHOOKS,
  SERVICE,
  type Service,
  VALIDATING_WEBHOOKS,
  type Webhook,
  type WebhookConfiguration,
} from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getNamespacedName, type ObjectRef } from "../../kubernetes/objects.ts";

export interface ObservedWebhook {
  configuration: WebhookConfiguration;
  webhook: Webhook;
  /** Undefined if the webhook has a URL. */
  serviceRef?: ObjectRef;
  service?: Service;
  /** `unready`: the Service has no ready endpoint. `orphaned`: the Service does not exist. */
  state: "live" | "unready" | "orphaned";
}

const SERVICE_LABEL = "kubernetes.io/service-name";

export async function observeWebhooks(cache: ObjectCache): Promise<ObservedWebhook[]> {
  const kinds = [VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS];
  const configurations = (await Promise.all(kinds.map((kind) => cache.list<WebhookConfiguration>(kind)))).flat();
  const webhooks = configurations.flatMap((configuration) =>
    (configuration.webhooks ?? []).map((webhook) => {
      const { service } = webhook.clientConfig;
      const serviceRef = service && { ...SERVICE, namespace: service.namespace, name: service.name };
      return { configuration, webhook, serviceRef };
    }),
  );
  const refs = webhooks.flatMap(({ serviceRef }) => serviceRef ?? []);
  const selector = `${SERVICE_LABEL} in (${[...new Set(refs.map(({ name }) => name))].toSorted().join()})`;
  const [services, slices] = await Promise.all([
    cache.getAll<Service>(refs),
    refs.length > 0 ? cache.list<EndpointSlice>({ ...ENDPOINT_SLICE, selector }) : [],
  ]);
  return webhooks.map((observed): ObservedWebhook => {
    const { serviceRef } = observed;
    if (!serviceRef) return { ...observed, state: "live" };
    const service = services.find((candidate) => getNamespacedName(candidate) === getNamespacedName(serviceRef));
    if (!service) return { ...observed, state: "orphaned" };
    return { ...observed, service, state: isServiceReady(service, slices) ? "live" : "unready" };
  });
}

function isServiceReady({ metadata: { namespace, name }, spec }: Service, slices: EndpointSlice[]): boolean {
  const endpoints = slices
    .filter(({ metadata }) => metadata.namespace === namespace && metadata.labels?.[SERVICE_LABEL] === name)
    .flatMap((slice) => slice.endpoints ?? []);
  return spec?.type === "ExternalName" || endpoints.some(({ conditions }) => conditions?.ready !== false);
}
