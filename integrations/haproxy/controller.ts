// Finds the workloads of the haproxytech controller, and reads its settings.
import type { Service } from "../../kubernetes/kinds.ts";
import type { Workload } from "../../kubernetes/status/rollout.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { isTrue } from "../ingress-nginx/annotations.ts";
import { type IngressController, isDefaultBackend, isTrackedByAny, parseFlags } from "../ingress-nginx/controllers.ts";

export type HAProxyService = Pick<Service, "spec"> & { metadata: { annotations?: Record<string, string> } };

/** The first chart of each controller version that changes the conversion, newest first. */
const CHART_CONTROLLERS = [
  ["1.55.0", "3.4.0"],
  ["1.53.0", "3.2.13"],
  ["1.47.0", "3.2.1"],
  ["1.44.6", "3.1.11"],
  ["1.43.0", "3.1.0"],
  ["1.40.0", "3.0.1"],
] as const;

/** The settings of a running or a planned controller. An undefined field is not known. */
export interface HAProxySettings {
  /** The data of the controller's ConfigMap. */
  config?: Record<string, string>;
  services?: HAProxyService[];
  defaultCertificate?: string;
  /** The value of `--disable-config-snippets`. */
  disabledSnippets?: string;
  /** HAProxy serves every Ingress without `spec.ingressClassName`, regardless of `kubernetes.io/ingress.class`. */
  servesIngressWithoutClass?: boolean;
}

/** If no workload has `--ingress.class=className`, returns the workloads without a class that `applicationNames` track. */
export function findHAProxyControllers(
  workloads: Workload[],
  className: string,
  applicationNames: string[],
): Workload[] {
  const getClassName = (workload: Workload): string | undefined => parseFlags(workload)["ingress.class"];
  const byClass = workloads.filter((workload) => getClassName(workload) === className);
  if (byClass.length > 0) return byClass;
  return workloads.filter(
    (workload) => isTrackedByAny(workload, applicationNames) && !isDefaultBackend(workload) && !getClassName(workload),
  );
}

export function getHAProxySettings({ workloads, services, flags, configMaps }: IngressController): HAProxySettings {
  return {
    config: workloads.length > 0 ? (configMaps.configmap?.data ?? {}) : undefined,
    services: services.length > 0 ? services : undefined,
    defaultCertificate: flags["default-ssl-certificate"],
    disabledSnippets: flags["disable-config-snippets"],
    servesIngressWithoutClass: workloads
      .map(parseFlags)
      .some((workloadFlags) => !workloadFlags["ingress.class"] || isTrue(workloadFlags["empty-ingress-class"])),
  };
}

/** Accepts `3.2`, `3.2.1` and `v3.2.1-rc1`. Undefined for any other text. */
export function parseControllerVersion(text: string): string | undefined {
  return /^v?(\d+\.\d+(?:\.\d+)?)(?:-[\w.]+)?$/.exec(text)?.[1];
}

/** A version without a patch number, such as an image's tag `3.2`, stands for the latest patch. */
export function compareVersions(version: string, minimum: string): number {
  const [major = 0, minor = 0, patch = Infinity] = version.split(".").map(Number);
  const [minimumMajor = 0, minimumMinor = 0, minimumPatch = 0] = minimum.split(".").map(Number);
  return major - minimumMajor || minor - minimumMinor || patch - minimumPatch;
}

/** Throws if `text` is not a version. */
export function resolveControllerVersion(text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const hint = "Use the version of the controller's image, such as 3.2.1, and not that of the chart.";
  return parseControllerVersion(text) ?? throwError("config/invalid", `"${text}" is not a controller version.`, hint);
}

/** The tag of the first image of `workload` whose name matches `pattern`, if that is a version. */
export function getImageVersion({ spec }: Workload, pattern: RegExp): string | undefined {
  const template: { metadata?: object; spec?: { containers?: { image?: string }[] } } = spec.template;
  const image = template.spec?.containers?.find((container) => pattern.test(container.image ?? ""))?.image;
  return parseControllerVersion(image?.replace(/@.*/, "").split(":").at(-1) ?? "");
}

/** Undefined unless all workloads of the controller have the same version. */
export function getInstalledVersion(controller: IngressController | undefined): string | undefined {
  const versions = new Set(controller?.workloads.map((workload) => getImageVersion(workload, /haproxy|ingress/)));
  return versions.size === 1 ? [...versions][0] : undefined;
}

/** The oldest controller that a version of the Helm chart may install. Undefined before controller 3.0. */
export function getChartControllerVersion(chartVersion: string): string | undefined {
  const version = parseControllerVersion(chartVersion);
  return version && CHART_CONTROLLERS.find(([chart]) => compareVersions(version, chart) >= 0)?.[1];
}
