// Writes the settings and the Lua files that converted Ingresses need to the ConfigMaps of HAProxy's controller.
import { FILES_FLAG, FILES_FLAG_VALUE } from "../../integrations/haproxy/chart.ts";
import { CONFIG_MAP, type DataObject } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  getDisplayName,
  parseNamespacedName,
} from "../../kubernetes/objects.ts";
import { parseJson } from "../../lib/json.ts";
import { formatList } from "../../lib/text.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import { createDeferrableError, mergePlans, type Plan, sequencePlans } from "../../reconciler/plan.ts";
import type { CutoverContext } from "./context.ts";

const SCOPE = "controller-config";
/** The digest of each value that a cutover has written, by key. A key with any other value belongs to the user. */
const WRITTEN_KEYS_ANNOTATION = "pulumi-runbooks/written-keys";

type Data = Record<string, string>;

/** The files come first: the controller rejects its whole configuration while a file that it loads is missing. */
export function planControllerConfig(context: CutoverContext): Plan {
  const files = planConfigMap(context, FILES_FLAG, context.controllerConfig.files, "the Lua files");
  return sequencePlans(files, planSettings(context));
}

/** Argo CD, Helm and Flux revert a key that their source declares. They also empty a `data` that is empty there. */
function planSettings(context: CutoverContext): Plan {
  const { settings, chartValues, requestedSettings } = context;
  const desired = context.controllerConfig.data;
  const live = context.routing.haproxy.configMaps.configmap;
  const manager = chartValues ? "chartValues" : live && context.findManager(live);
  if (!manager) return planConfigMap(context, "configmap", desired, "the settings");

  const declared = chartValues ? { ...requestedSettings.config } : omitWrittenKeys(live);
  const isReverted = (key: string): boolean => key in declared || Object.keys(declared).length === 0;
  const conflictingKeys = listChangedKeys(declared, desired).filter(isReverted);
  if (conflictingKeys.length > 0) {
    const keys = formatList(conflictingKeys);
    const message = `The converted Ingresses need ${keys} in HAProxy's ConfigMap, and ${manager} would revert that change.`;
    const hint = `Copy ${keys} to the chart's controller.config in ${manager}, from the ConfigMap that this command prints: runbook ingress audit --nginx-class ${settings.nginxClass} --haproxy-class ${settings.haproxyClass} -o yaml`;
    const error = createDeferrableError("ingress/controller-config", message, hint, live && getDisplayName(live));
    return mergePlans({ diagnostics: [error] });
  }
  if (!listChangedKeys(live?.data, desired).some(isReverted))
    return planConfigMap(context, "configmap", desired, "the settings");
  return mergePlans({ waits: [{ object: "HAProxy", state: "its ConfigMap does not have the chart's values yet" }] });
}

/** `flag` is the controller's flag that names the ConfigMap. */
function planConfigMap(context: CutoverContext, flag: string, desired: Data, contents: string): Plan {
  const { haproxy } = context.routing;
  const [path, live] = [haproxy.flags[flag], haproxy.configMaps[flag]];
  const changedKeys = listChangedKeys(live?.data, desired);
  if (changedKeys.length === 0) return mergePlans();
  const reason = `${contents} that the converted Ingresses need`;
  const allowance = { scope: SCOPE, text: `write ${reason} to a ConfigMap of HAProxy's controller` };
  if (!path?.includes("/")) {
    const state = `has no flag --${flag}`;
    // The chart that this entry installs has both flags.
    if (context.chartValues || haproxy.workloads.length === 0)
      return mergePlans({ allowances: [allowance], waits: [{ object: "HAProxy", state }] });
    const hint = `Add --${flag}=${flag === FILES_FLAG ? FILES_FLAG_VALUE : "NAMESPACE/NAME"} to the controller's arguments (the chart's controller.extraArgs).`;
    const message = `HAProxy's controller ${state}, so it cannot read ${reason}.`;
    return mergePlans({ diagnostics: [createDeferrableError("ingress/controller-config", message, hint)] });
  }
  const ref = { ...CONFIG_MAP, ...parseNamespacedName(path) };
  const data = Object.fromEntries(changedKeys.map((key) => [key, desired[key]]));
  const digests = Object.fromEntries(changedKeys.map((key) => [key, computeDigest(desired[key])]));
  const annotations = { [WRITTEN_KEYS_ANNOTATION]: JSON.stringify({ ...readWrittenKeys(live), ...digests }) };
  const patch = { metadata: { annotations }, data };
  const change = live ? buildPatchRequest(live, patch) : buildCreateRequest(ref, patch);
  return mergePlans({
    actions: [{ verb: "write", object: getDisplayName(ref), reason, scope: SCOPE, values: data, isDue: true, change }],
    allowances: [{ ...allowance, isOnlyIfDeferred: true }],
  });
}

/** YAML's block styles differ in the final line break. */
function listChangedKeys(current: Data | undefined, desired: Data): string[] {
  return Object.keys(desired).filter((key) => current?.[key]?.trimEnd() !== desired[key]?.trimEnd());
}

function readWrittenKeys(live: DataObject | undefined): Data {
  return { ...(parseJson(live?.metadata.annotations?.[WRITTEN_KEYS_ANNOTATION] ?? "") as Data | undefined) };
}

function omitWrittenKeys(live: DataObject | undefined): Data {
  const digests = readWrittenKeys(live);
  const entries = Object.entries(live?.data ?? {});
  return Object.fromEntries(entries.filter(([key, value]) => digests[key] !== computeDigest(value)));
}
