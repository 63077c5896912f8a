import { formatExpiry, getSecretCertificates, parseCertificates } from "../../integrations/tls/certificates.ts";
import type { OpenStackCondition } from "./api.ts";
import { buildProgressCondition, getIronicReadyCondition } from "./conditions.ts";
import type { Exposure } from "./exposure.ts";
import type { ObservedState } from "./observe.ts";
import type { Settings } from "./schema.ts";
import type { IronicService } from "./services.ts";
import { resolveImages } from "./spec.ts";

type ConditionOutput = { status: string; reason?: string; severity?: string; message?: string };
type EndpointOutput = { public?: string; internal?: string; address?: string };

export interface IronicOutputs {
  /** The URLs of `api` and `inspector`. `address` is the address of a public LoadBalancer Service. */
  endpoints: Record<string, EndpointOutput>;
  /** Ironic's conditions by type, plus `IronicReady`, `APIExposed` and `InspectorExposed`. */
  conditions: Record<string, ConditionOutput>;
  /** The deployed images. Undefined until Ironic is ready. */
  images?: Record<string, string>;
  /** Whether the deployed images are the desired images. True for a disabled entry. */
  imagesMatch: boolean;
  /** The expiry time of each certificate, by the name of its Secret. */
  certificates: Record<string, string>;
  /** The application credentials of `api` and `inspector`. */
  credentials: Record<string, { secretName?: string; expiresAt?: string; rotatesAt?: string }>;
}

export const DISABLED_OUTPUTS: IronicOutputs = {
  endpoints: {},
  conditions: {},
  imagesMatch: true,
  certificates: {},
  credentials: {},
};

export function buildOutputs(settings: Settings, observed: ObservedState, exposures: Exposure[]): IronicOutputs {
  const { ironic, version } = observed;
  const ready = getIronicReadyCondition(ironic);
  const desiredImages = resolveImages(settings, version?.status?.containerImages);
  const images = ready.status === "True" ? (ironic?.spec?.images ?? {}) : undefined;
  const conditions = [
    ...(ironic?.status?.conditions ?? []),
    { ...ready, type: "IronicReady", message: `Ironic: ${ready.message ?? ready.reason}` },
    ...exposures.map((exposure) => ({ ...getExposedCondition(exposure), type: exposure.service.exposedCondition })),
  ];
  const credentials = (settings.applicationCredential.enabled ? exposures : []).map(({ service }) => {
    const { secretName, expiresAt, rotationEligibleAt } = observed.credentials[service.credentialName]?.status ?? {};
    return [service.name, { secretName, expiresAt, rotatesAt: rotationEligibleAt }] as const;
  });
  return {
    endpoints: Object.fromEntries(exposures.map(({ service }) => [service.name, getEndpoints(observed, service)])),
    conditions: Object.fromEntries(conditions.map((condition) => [condition.type, toConditionOutput(condition)])),
    images: images && Object.fromEntries(Object.entries(images).filter(([key]) => key in desiredImages)),
    imagesMatch: Object.entries(desiredImages).every(([key, image]) => image !== undefined && images?.[key] === image),
    certificates: getExpiryTimes(observed, exposures),
    credentials: Object.fromEntries(credentials),
  };
}

/** Omits the transition time, which would show as a change of the outputs. */
function toConditionOutput({ status = "Unknown", reason, severity, message }: OpenStackCondition): ConditionOutput {
  return { status, reason, severity: severity || undefined, message };
}

function getEndpoints({ ironic, loadBalancers }: ObservedState, service: IronicService): EndpointOutput {
  const [ingress] = loadBalancers[service.public.serviceName]?.status?.loadBalancer?.ingress ?? [];
  const urls = ironic?.status?.apiEndpoints?.[service.catalogName];
  return { public: urls?.public, internal: urls?.internal, address: ingress?.ip ?? ingress?.hostname };
}

function getExpiryTimes({ secrets }: ObservedState, exposures: Exposure[]): Record<string, string> {
  const chains = new Map(
    Object.entries(secrets).map(([name, secret]) => [name, getSecretCertificates(secret, "tls.crt")]),
  );
  for (const { service } of exposures) {
    const inlinePem = service.routeOverride.route?.spec?.tls?.certificate;
    if (inlinePem && service.routing) chains.set(service.overrideKey, parseCertificates(Buffer.from(inlinePem)));
  }
  return Object.fromEntries([...chains].flatMap(([name, [leaf]]) => (leaf ? [[name, formatExpiry(leaf)]] : [])));
}

function getExposedCondition({ service, waits, routeUrl }: Exposure): Omit<OpenStackCondition, "type"> {
  const wait = waits.find(({ timeout }) => timeout) ?? waits[0];
  const message = service.routing ? `exposed at ${routeUrl}` : "no Route is needed";
  if (!wait) return { status: "True", reason: "Ready", message };
  const condition = buildProgressCondition(`${wait.object}: ${wait.state}`);
  return wait.timeout ? { ...condition, reason: "Error", severity: "Warning" } : condition;
}
