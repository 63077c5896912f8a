// Resolves the controller-wide settings of nginx that change how each Ingress behaves.
import { parseJson, toCanonicalJson } from "../../../lib/json.ts";
import { isPlainObject } from "../../../lib/plain-object.ts";
import type { IngressController } from "../../ingress-nginx/controllers.ts";
import { compareVersions, getImageVersion } from "../controller.ts";

/** The key of HAProxy's ConfigMap that preserves the settings after nginx's removal. The controller ignores it. */
const SETTINGS_KEY = "pulumi-runbooks-nginx-settings";
/** A flag of nginx, which the record stores with the keys of the ConfigMap. */
const VALIDATION_FLAG = "enable-annotation-validation";
/** The keys that are the default of the annotation with the same name. */
const ANNOTATION_DEFAULT =
  /^(proxy-(body-size|(connect|read|send)-timeout|cookie-(path|domain)|redirect-(from|to)|http-version)|(force-)?ssl-redirect|preserve-trailing-slash|use-port-in-redirects|load-balance|custom-http-errors|denylist-source-range|limit-rate(-after)?|service-upstream)$/;
const SNIPPET_ANNOTATION = /^(configuration|server|stream|auth|modsecurity)-snippet$/;

type Config = Record<string, string>;

export interface NginxSettings {
  /** The data of nginx's ConfigMap, with the defaults that depend on nginx's version. */
  data: Config;
  /** The key of HAProxy's ConfigMap that records `data`. */
  recordKey: string;
  /** False if neither nginx nor a record of its settings was found. */
  isKnown: boolean;
  isValidated: boolean;
  /** `data` as annotations, without `globalAuth`. */
  defaults: Config;
  globalAuth: Config;
}

export function resolveNginxSettings(
  nginx: IngressController | undefined,
  haproxyConfig: Config,
  nginxClass = "nginx",
): NginxSettings {
  // Several nginx controllers can move to one HAProxy.
  const recordKey = nginxClass === "nginx" ? SETTINGS_KEY : `${SETTINGS_KEY}.${nginxClass}`;
  const observed = nginx && readSettings(nginx);
  const known = observed ?? decodeSettings(haproxyConfig[recordKey]);
  const data = known ?? {};
  const entries = Object.entries(data).flatMap(([key, value]) => (value.trim() ? [[key, value.trim()] as const] : []));
  const defaults = Object.fromEntries(entries.filter(([key]) => ANNOTATION_DEFAULT.test(key)));
  const allowList = data["whitelist-source-range"]?.trim();
  if (allowList) defaults["allowlist-source-range"] = allowList;
  const globalAuth = Object.fromEntries(
    entries.flatMap(([key, value]) => (key.startsWith("global-auth-") ? [[key.slice("global-".length), value]] : [])),
  );
  return {
    data,
    recordKey,
    isKnown: known !== undefined,
    isValidated: data[VALIDATION_FLAG] !== "false",
    defaults,
    globalAuth,
  };
}

/** Undefined unless the controller runs and its ConfigMap exists. A retirement may delete either one first. */
function readSettings({ workloads: [workload], flags, configMaps }: IngressController): Config | undefined {
  if (!workload || !configMaps.configmap) return undefined;
  const version = getImageVersion(workload, /ingress-nginx|nginx-ingress/);
  const data = Object.fromEntries(Object.entries(configMaps.configmap.data ?? {}).map(([k, v]) => [k, String(v)]));
  if (version && compareVersions(version, "1.9") >= 0) data["allow-snippet-annotations"] ??= "false";
  const isOld = version !== undefined && compareVersions(version, "1.12") < 0;
  if (isOld) data["annotations-risk-level"] ??= "Critical";
  if (isOld) data["allow-cross-namespace-resources"] ??= "true";
  if ((flags[VALIDATION_FLAG] ?? String(!isOld)) === "false") data[VALIDATION_FLAG] = "false";
  return data;
}

export function encodeSettings({ data, isKnown, recordKey }: NginxSettings): Config {
  return isKnown ? { [recordKey]: toCanonicalJson(data) } : {};
}

function decodeSettings(text: string | undefined): Config | undefined {
  const data = text === undefined ? undefined : parseJson(text);
  return isPlainObject(data) ? Object.fromEntries(Object.entries(data).map(([k, v]) => [k, String(v)])) : undefined;
}

/** Returns the annotations that take effect for an Ingress that has `annotations`. */
export function applyNginxSettings(annotations: Config, { data, defaults, globalAuth }: NginxSettings): Config {
  const result = { ...defaults, ...annotations };
  if (annotations["whitelist-source-range"] && !annotations["allowlist-source-range"])
    delete result["allowlist-source-range"];
  const usesGlobalAuth =
    globalAuth["auth-url"] !== undefined &&
    !annotations["auth-url"] &&
    !/^(false|f|0)$/i.test(annotations["enable-global-auth"] ?? "");
  const dropsSnippets = data["allow-snippet-annotations"] === "false";
  if (!usesGlobalAuth && !dropsSnippets) return result;
  const entries = Object.entries(result).filter(
    ([name]) =>
      !(dropsSnippets && SNIPPET_ANNOTATION.test(name)) &&
      !(usesGlobalAuth && /^auth-(?!type|secret|realm|tls-)/.test(name)),
  );
  return { ...Object.fromEntries(entries), ...(usesGlobalAuth && globalAuth) };
}
