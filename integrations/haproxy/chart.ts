// The values of the haproxytech Helm chart, and the controller that the chart renders from them.
import { deepMerge } from "../../lib/plain-object.ts";
import { type Application, getSources } from "../argocd/application.ts";
import type { Placement } from "../ingress-nginx/controllers.ts";
import { type HAProxySettings, parseControllerVersion } from "./controller.ts";

export const CHART_NAME = "kubernetes-ingress";

/** The controller writes each key of the ConfigMap that this flag names to a file, before it validates its configuration. */
export const FILES_FLAG = "configmap-patternfiles";
export const FILES_CONFIG_MAP_NAME = "pulumi-runbooks-lua";
export const FILES_FLAG_VALUE = `$(POD_NAMESPACE)/${FILES_CONFIG_MAP_NAME}`;

interface HostValues {
  useHostNetwork?: boolean;
  useHostPort?: boolean;
  hostIP?: string;
  hostPorts?: object;
}

/** The values that the checks read. They are user input, and are not validated. */
export interface ChartValues {
  controller?: Partial<Omit<Placement, "hostPorts">> & {
    deployment?: HostValues;
    daemonset?: HostValues;
    containerPort?: object;
    image?: { tag?: string | number };
    extraArgs?: unknown;
    config?: Record<string, unknown>;
    defaultTLSSecret?: { secret?: string; secretNamespace?: string };
    service?: {
      type?: string;
      annotations?: Record<string, unknown>;
      nodePorts?: Record<string, unknown>;
      tcpPorts?: { port?: number; nodePort?: number }[];
    };
  };
}

/** `config` overrides keys of the controller's ConfigMap, and `hasFiles` adds `FILES_FLAG`. */
export function buildChartValues(
  userValues: Record<string, unknown>,
  className: string,
  { config, hasFiles }: { config: Record<string, string>; hasFiles: boolean },
): ChartValues {
  // By default the chart publishes HAProxy's statistics and the controller's profiler on the traffic Service.
  const defaults = { controller: { service: { enablePorts: { stat: false, admin: false } } } };
  const userArgs: unknown[] = [(userValues as ChartValues).controller?.extraArgs ?? []].flat();
  const needsFlag = hasFiles && !userArgs.some((flag) => String(flag).startsWith(`--${FILES_FLAG}`));
  const controller = {
    ingressClass: className,
    ingressClassResource: { name: className },
    ...(needsFlag && { extraArgs: [...userArgs, `--${FILES_FLAG}=${FILES_FLAG_VALUE}`] }),
    ...(Object.keys(config).length > 0 && { config }),
  };
  return deepMerge(deepMerge(defaults, userValues), { controller });
}

/**
 * A Helm release is declared before any Ingress is read, so it always has `FILES_FLAG`, and its settings are patched
 * later. With an empty `config`, older charts render `data: null`, and an upgrade would delete those settings.
 */
export function buildReleaseValues(userValues: Record<string, unknown>, className: string): ChartValues {
  return buildChartValues(userValues, className, { config: { "pulumi-runbooks": "true" }, hasFiles: true });
}

/** Omits the values in Git files, which cannot be read from the cluster. */
export function getInlineValues(app: Application | undefined): ChartValues {
  return (app && getSources(app.spec).find(({ helm }) => helm?.valuesObject)?.helm?.valuesObject) ?? {};
}

export function getSettingsFromValues({ controller = {} }: ChartValues, namespace: string): HAProxySettings {
  const { type = "NodePort", annotations, nodePorts, tcpPorts, ...spec } = controller.service ?? {};
  const ports = [
    ...Object.values(nodePorts ?? {}).map((nodePort) => ({ nodePort: Number(nodePort) })),
    ...(Array.isArray(tcpPorts) ? tcpPorts : []),
  ];
  const { secret, secretNamespace = namespace } = controller.defaultTLSSecret ?? {};
  return {
    config: stringifyValues(controller.config),
    services: [{ metadata: { annotations: stringifyValues(annotations) }, spec: { ...spec, type, ports } }],
    defaultCertificate: secret && `${secretNamespace}/${secret}`,
    disabledSnippets: /--disable-config-snippets=([\w,]+)/.exec([controller.extraArgs].flat().join(" "))?.[1],
    servesIngressWithoutClass: [controller.extraArgs]
      .flat()
      .some((flag) => /^--empty-ingress-class(=true)?$/.test(String(flag))),
  };
}

export function getVersionFromValues({ controller }: ChartValues): string | undefined {
  return parseControllerVersion(String(controller?.image?.tag));
}

export function getPlacementFromValues({ controller = {} }: ChartValues): Placement {
  const { kind = "Deployment", containerPort } = controller;
  const host = (kind === "DaemonSet" ? controller.daemonset : controller.deployment) ?? {};
  const ports = host.useHostNetwork
    ? { http: 8080, https: 8443, stat: 1024, admin: 6060, ...containerPort }
    : host.useHostPort && { http: 80, https: 443, stat: 1024, ...host.hostPorts };
  return { ...controller, kind, hostPorts: ports && !host.hostIP ? Object.values(ports).map(Number) : [] };
}

function stringifyValues(map: object | null | undefined): Record<string, string> {
  return Object.fromEntries(Object.entries(map ?? {}).map(([key, value]) => [key, String(value)]));
}
