import { CONFIG_MAP, type DataObject } from "../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import type { DataPlaneOptions } from "../data-plane.ts";

export interface HAProxyOptions extends DataPlaneOptions {
  /** The keys of the ConfigMap of `--configmap-patternfiles`. Each becomes `patterns/KEY`, beside haproxy.cfg. */
  files?: Record<string, string>;
  /** The value of `--disable-config-snippets`, such as `frontend,backend`. */
  disableConfigSnippets?: string;
}

export const DEFAULT_CLASS = "haproxy";
export const CONTROLLER_NAMESPACE = "haproxy-controller";

const SETTINGS_LABEL = "pulumi-runbooks/controller-config";

/** The data of the controller's ConfigMap: `settings`, overridden by the labelled ConfigMap in `objects`. */
export function getSettings(objects: KubeObject[], { settings }: HAProxyOptions): Record<string, string> {
  const configMap: DataObject | undefined = objects.find(
    ({ kind, metadata }) => kind === CONFIG_MAP.kind && metadata.labels?.[SETTINGS_LABEL] !== undefined,
  );
  return { ...settings, ...configMap?.data };
}
