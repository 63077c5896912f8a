// Resolves the backends of an Ingress to Services that HAProxy can use, and generates those that it lacks.
import { hash } from "node:crypto";
import { type Ingress, type IngressPath, SERVICE, type Service } from "../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import { compareVersions } from "../controller.ts";
import type { IngressContext } from "./contract.ts";
import { GATE_PREFIX } from "./frontend.ts";

/** Identifies the objects that a conversion generates. */
export const GENERATED_LABEL = "pulumi-runbooks/generated";
const RESPONDER_PORT = 80;
const HEADLESS = { clusterIP: "None" };

export type ServiceBackend = NonNullable<NonNullable<IngressPath["backend"]>["service"]>;
type ServicePort = { port: number; targetPort?: number | string };

export interface Upstream {
  /** `namespace/name:port` as the Ingress names it, which is how nginx identifies an upstream. */
  id: string;
  /** `namespace/name` of `backend`. */
  serviceId: string;
  backend: ServiceBackend;
  /** `unknown` if the Service is not in the audited files. */
  existence: "present" | "missing" | "unknown";
  generated?: KubeObject;
}

export function getShortHash(text: string): string {
  return hash("sha256", text).slice(0, 12);
}

/** `key` determines the name. The object lacks the fields that the API server sets. */
export function buildGeneratedMetadata({ metadata }: Ingress, key: string): KubeObject["metadata"] {
  const name = `runbooks-${getShortHash(key)}`;
  const labels: Record<string, string> = { [GENERATED_LABEL]: "true" };
  return { name, namespace: metadata.namespace, labels } as KubeObject["metadata"];
}

function createUpstream({ metadata }: Ingress, backend: ServiceBackend, existence: Upstream["existence"]): Upstream {
  const serviceId = `${metadata.namespace}/${backend.name}`;
  return { id: `${serviceId}:${backend.port?.name ?? backend.port?.number}`, serviceId, backend, existence };
}

function generateUpstream(
  ingress: Ingress,
  metadata: KubeObject["metadata"],
  spec: object,
  port: ServicePort,
): Upstream {
  const generated = { ...SERVICE, metadata, spec: { ...spec, ports: [{ ...port, name: "http" }] } };
  return { ...createUpstream(ingress, { name: metadata.name, port: { number: port.port } }, "present"), generated };
}

/** A Service without endpoints. The controller creates no route without a Service, even if no request is forwarded. */
export function createResponder(ingress: Ingress): Upstream {
  const metadata = buildGeneratedMetadata(ingress, `responder ${ingress.metadata.name}`);
  return generateUpstream(ingress, metadata, HEADLESS, { port: RESPONDER_PORT });
}

/** A Service without endpoints that stands for `upstream` in a route, until the frontend snippet replaces it. */
export function createGate(ingress: Ingress, upstream: Upstream): Upstream {
  const name = GATE_PREFIX + getShortHash(upstream.id);
  return generateUpstream(ingress, { ...buildGeneratedMetadata(ingress, ""), name }, HEADLESS, {
    port: RESPONDER_PORT,
  });
}

/**
 * Whether the controller can give the Ingress backends of its own. Before 3.1.11 it confuses their Services or misses
 * changes of their endpoints. It splits a backend's name, which has the name of the Ingress or its copy, at a dot.
 */
export function canBeStandalone({ ingress, haproxyClass, controllerVersion }: IngressContext): boolean {
  const hasDot = `${ingress.metadata.name}${haproxyClass}`.includes(".");
  return controllerVersion !== undefined && compareVersions(controllerVersion, "3.1.11") >= 0 && !hasDot;
}

/** `nativeServiceIds` are the Services of Ingresses that were written for HAProxy. Their backends must not change. */
export function resolveUpstream(
  context: IngressContext,
  backend: ServiceBackend,
  nativeServiceIds: Set<string>,
): Upstream {
  const { ingress, getObject } = context;
  const service: Service | "unknown" | undefined = getObject("Service", backend.name);
  if (service === "unknown") return createUpstream(ingress, backend, "unknown");
  const upstream = createUpstream(ingress, backend, "present");
  const needsOwnService = nativeServiceIds.has(upstream.serviceId) && !canBeStandalone(context);
  const target = findTarget(service?.spec ?? {}, backend, needsOwnService);
  if (!target) return { ...upstream, existence: "missing" };
  if (target.spec)
    return {
      ...generateUpstream(ingress, buildGeneratedMetadata(ingress, upstream.id), target.spec, target.port),
      id: upstream.id,
    };
  return target.isDeclared
    ? upstream
    : { ...upstream, backend: { name: backend.name, port: { number: target.port.port } } };
}

/** The port that nginx uses. `spec` is that of the Service to generate, if HAProxy cannot use the existing one. */
function findTarget(
  { type, externalName, selector, publishNotReadyAddresses, ports = [] }: NonNullable<Service["spec"]>,
  backend: ServiceBackend,
  needsOwnService: boolean,
): { port: ServicePort; spec?: object; isDeclared?: boolean } | undefined {
  const requested = backend.port?.name ?? backend.port?.number;
  const declared = ports.find(({ name, port }) => name === requested || port === requested);
  if (type === "ExternalName") {
    // nginx connects to the target port, and needs no port in the Service. HAProxy connects to a declared port.
    const port = declared ? Number(declared.targetPort) || declared.port : backend.port?.number;
    if (port === undefined) return undefined;
    const isDeclared = port === declared?.port && !needsOwnService;
    return { port: { port }, isDeclared, spec: isDeclared ? undefined : { type, externalName } };
  }
  // nginx also accepts a target port.
  const { port, targetPort } = declared ?? ports.find((item) => item.targetPort === requested) ?? {};
  const spec = needsOwnService && selector ? { ...HEADLESS, selector, publishNotReadyAddresses } : undefined;
  return port === undefined ? undefined : { port: { port, targetPort }, spec, isDeclared: declared !== undefined };
}
