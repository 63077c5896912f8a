// Builds the spec of the Ironic resource from the settings and from values observed in the cluster.
import { getFieldValue, setFieldValue } from "../../lib/field-path.ts";
import { OVN_SECRET_PATH } from "./ovn.ts";
import { CONSOLE_IMAGE_FIELDS, IMAGE_FIELDS, type Settings } from "./schema.ts";
import { type IronicService, resolveServices } from "./services.ts";
import type { Template } from "./template.ts";

type Bus = Template["messagingBus"];
type Images = Record<string, string | undefined>;
type IronicSpec = Record<string, unknown> & { images: Images };

export interface SpecInputs {
  /** From the status of the OpenStackVersion. */
  containerImages?: Images;
  caBundle?: string;
  routeUrls?: Partial<Record<IronicService["name"], string>>;
  credentialSecrets?: Partial<Record<IronicService["name"], string>>;
  loadBalancerPorts?: Partial<Record<IronicService["name"], object[]>>;
  ovnSecret?: string;
}

/** Returns the template with the values that it inherits from the top level of the config, and then from defaults. */
export function resolveTemplate({ template, ...topLevel }: Settings): Template {
  const messagingBus = resolveBus(template, resolveBus(topLevel, { cluster: "rabbitmq" }));
  const hasSelector = Object.keys(topLevel.nodeSelector ?? {}).length > 0;
  const agent = template.ironicNeutronAgent;
  return {
    ...template,
    secret: template.secret ?? topLevel.secret,
    storageClass: template.storageClass ?? topLevel.storageClass ?? "",
    nodeSelector: template.nodeSelector ?? (hasSelector ? topLevel.nodeSelector : undefined),
    topologyRef: template.topologyRef ?? topLevel.topologyRef,
    messagingBus,
    ironicNeutronAgent: { ...agent, messagingBus: resolveBus(agent, messagingBus) },
  };
}

/** A bus that sets `cluster` inherits nothing, because a user and a vhost are specific to one RabbitMQ cluster. */
function resolveBus(spec: { messagingBus?: Bus; rabbitMqClusterName?: string }, parentBus: Bus): Bus {
  const cluster = spec.messagingBus?.cluster ?? spec.rabbitMqClusterName;
  return cluster ? { ...spec.messagingBus, cluster } : { ...parentBus, ...spec.messagingBus };
}

/** A required image is undefined if neither `images` nor `containerImages` has it. Such a console image is omitted. */
export function resolveImages({ images }: { images: Images }, containerImages: Images = {}): Images {
  const entries = Object.entries({ ...IMAGE_FIELDS, ...CONSOLE_IMAGE_FIELDS }).map(
    ([key, field]) => [key, images[key] ?? (containerImages[field] || undefined)] as const,
  );
  return Object.fromEntries(entries.filter(([key, image]) => image !== undefined || key in IMAGE_FIELDS));
}

export function buildIronicSpec(settings: Settings, inputs: SpecInputs = {}): IronicSpec {
  const images = resolveImages(settings, inputs.containerImages);
  const spec = structuredClone({ ...resolveTemplate(settings), images });
  const setDefault = (path: string[], value: unknown): void => {
    if (value !== undefined && getFieldValue(spec, path) === undefined) setFieldValue(spec, path, value);
  };
  for (const service of resolveServices(settings)) {
    const { name, specField } = service;
    for (const { type, secretName } of [service.public, service.internal]) {
      const labelsPath = [specField, "override", "service", type, "metadata", "labels"];
      setDefault([...labelsPath, "osctlplane"], "");
      setDefault([...labelsPath, "osctlplane-service"], `ironic-${name}`);
      if (service.isEnabled) setDefault([specField, "tls", "api", type, "secretName"], secretName);
    }
    setDefault([specField, "tls", "caBundleSecretName"], inputs.caBundle);
    setDefault([specField, "override", "service", "public", "endpointURL"], inputs.routeUrls?.[name]);
    setDefault([specField, "override", "service", "public", "spec", "ports"], inputs.loadBalancerPorts?.[name]);
    setDefault([...service.credentialSpecPath], inputs.credentialSecrets?.[name]);
  }
  setDefault(OVN_SECRET_PATH, inputs.ovnSecret);
  return spec;
}
