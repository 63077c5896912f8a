// Finds the workloads of ingress-nginx, and reads the flags, ConfigMaps and Services of an ingress controller.
import { CONFIG_MAP, type DataObject, type Service } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { type KubeObject, parseNamespacedName } from "../../kubernetes/objects.ts";
import { matchesLabelSelector } from "../../kubernetes/selector.ts";
import type { Workload } from "../../kubernetes/status/rollout.ts";
import { isTrackedBy } from "../argocd/tracking.ts";

export interface IngressController {
  workloads: Workload[];
  /** The Services that accept traffic from outside the cluster. */
  services: Service[];
  flags: Record<string, string>;
  /** The ConfigMaps that `flags` name, by flag. */
  configMaps: Record<string, DataObject | undefined>;
}

/** An `ObjectCache`, or manifest files. If `isPartial`, an object that is not found may still exist on the cluster. */
export type ObjectReader = Pick<ObjectCache, "list"> & Partial<Pick<ObjectCache, "findKind">> & { isPartial?: boolean };

/** The nodes on which a controller's pods may run, and the TCP ports that the pods bind on every node address. */
export interface Placement {
  kind: string;
  hostPorts: number[];
  nodeSelector?: Record<string, string>;
  affinity?: { nodeAffinity?: object };
  tolerations?: object[];
}

interface PodSpec {
  hostNetwork?: boolean;
  containers?: {
    image?: string;
    command?: string[];
    args?: string[];
    ports?: { containerPort?: number; hostPort?: number; hostIP?: string; protocol?: string }[];
  }[];
}

const DEFAULT_CONTROLLER_ID = "k8s.io/ingress-nginx";

function getPodSpec(object: KubeObject & { spec?: { template?: object } }): PodSpec {
  const template: { spec?: PodSpec } = object.spec?.template ?? {};
  return template.spec ?? {};
}

export function getPlacement(workload: Workload): Placement {
  const pod = getPodSpec(workload);
  const hostPorts = (pod.containers ?? [])
    .flatMap((container) => container.ports ?? [])
    .filter(({ protocol = "TCP", hostIP }) => protocol === "TCP" && !hostIP)
    .flatMap(({ containerPort, hostPort }) => (pod.hostNetwork ? containerPort : hostPort) ?? []);
  return { ...pod, kind: workload.kind, hostPorts };
}

export function usesHostPorts({ workloads }: IngressController): boolean {
  return workloads.some(({ spec }) => /"host(Port":\d|Network":true)/.test(JSON.stringify(spec.template)));
}

/** The `--name=value` and `--name value` flags of all containers. A flag without a value is `"true"`. */
export function parseFlags(workload: KubeObject): Record<string, string> {
  const { containers = [] } = getPodSpec(workload);
  const argv = containers.flatMap(({ command = [], args = [] }) => [...command, ...args]).map(String);
  const flags = argv.flatMap((argument, index) => {
    const [, name, inlineValue] = /^--([\w.-]+)(?:=(.*))?$/s.exec(argument) ?? [];
    const next = argv[index + 1];
    const value = inlineValue ?? (next === undefined || next.startsWith("-") ? "true" : next);
    return name ? [[name, value.replaceAll("$(POD_NAMESPACE)", workload.metadata.namespace ?? "")] as const] : [];
  });
  return Object.fromEntries(flags);
}

export function watchesIngressWithoutClass(nginx: KubeObject): boolean {
  return (parseFlags(nginx)["watch-ingress-without-class"] ?? "false") !== "false";
}

/** nginx compares the annotation `kubernetes.io/ingress.class` with this name, and not with any IngressClass. */
export function getLegacyClassName(nginx: Workload): string {
  return parseFlags(nginx)["ingress-class"] ?? "nginx";
}

export function selectsWorkload({ spec, metadata }: Service, workload: Workload): boolean {
  if (metadata.namespace !== workload.metadata.namespace || Object.keys(spec?.selector ?? {}).length === 0)
    return false;
  return matchesLabelSelector({ matchLabels: spec?.selector }, workload.spec.template.metadata?.labels);
}

/** `applications` are `namespace/name`. */
export function isTrackedByAny(object: KubeObject, applications: string[] = []): boolean {
  return applications.some((application) => isTrackedBy(object, parseNamespacedName(application)));
}

export function isDefaultBackend({ metadata }: Workload): boolean {
  return /default-?backend/.test(metadata.name);
}

export function isNginxController(workload: Workload): boolean {
  const runsNginx = getPodSpec(workload).containers?.some(({ image, command = [], args = [] }) =>
    /ingress-nginx\/controller|nginx-ingress-controller/.test([image, ...command, ...args].join(" ")),
  );
  const hasNginxLabel = workload.metadata.labels?.["app.kubernetes.io/name"] === "ingress-nginx";
  return (runsNginx || hasNginxLabel) && !isDefaultBackend(workload);
}

/**
 * `controllerId` is `spec.controller` of the IngressClass. It takes precedence over `className`, because the chart
 * gives every installation `--ingress-class=nginx` by default.
 */
export function findNginxControllers(
  workloads: Workload[],
  className: string,
  controllerId: string | undefined,
  applications?: string[],
): Workload[] {
  const candidates = workloads.filter(isNginxController);
  const getId = (workload: Workload): string | undefined => parseFlags(workload)["controller-class"];
  const mayServeClass = (id: string | undefined): boolean =>
    !id || (controllerId === undefined && (className !== "nginx" || id === DEFAULT_CONTROLLER_ID));
  const matches = [
    candidates.filter((workload) => (getId(workload) ?? DEFAULT_CONTROLLER_ID) === controllerId),
    candidates.filter((workload) => mayServeClass(getId(workload)) && getLegacyClassName(workload) === className),
    workloads.filter((workload) => !isDefaultBackend(workload) && isTrackedByAny(workload, applications)),
  ];
  return matches.find(({ length }) => length > 0) ?? [];
}

export async function observeController(
  reader: ObjectReader,
  workloads: Workload[],
  allServices: Service[],
  applications?: string[],
): Promise<IngressController> {
  const flags = Object.fromEntries(workloads.flatMap((workload) => Object.entries(parseFlags(workload))));
  const metadata = workloads[0]?.metadata;
  const defaultFlags = metadata && { configmap: `${metadata.namespace}/${metadata.name}` };
  const configMaps = Object.entries({ ...defaultFlags, ...flags })
    .filter(([flag, value]) => flag.includes("configmap") && value.includes("/"))
    .map(async ([flag, value]) => {
      const [configMap] = await reader.list<DataObject>({ ...CONFIG_MAP, ...parseNamespacedName(value) });
      return [flag, configMap] as const;
    });
  const services = allServices
    .filter(({ spec }) => spec?.type === "LoadBalancer" || spec?.type === "NodePort" || spec?.externalIPs?.length)
    .filter(
      (service) =>
        workloads.some((workload) => selectsWorkload(service, workload)) || isTrackedByAny(service, applications),
    );
  return { workloads, services, flags, configMaps: Object.fromEntries(await Promise.all(configMaps)) };
}

export function getServiceAddresses(services: Pick<Service, "spec" | "status">[]): string[] {
  const addresses = services.flatMap(({ spec, status }) => [
    ...(status?.loadBalancer?.ingress ?? []).flatMap(({ ip, hostname }) => ip ?? hostname ?? []),
    ...(spec?.externalIPs ?? []),
  ]);
  return [...new Set(addresses)];
}
