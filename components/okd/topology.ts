// The cluster settings that depend on the number of controllers and compute nodes.
import { buildPatchRequest } from "../../kubernetes/objects.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import type { ApiState, OkdResource } from "./api.ts";
import { getNodesByRole, needsSchedulableControllers, ROUTER_COUNT, type Settings } from "./settings.ts";
import type { ClusterState } from "./state.ts";

export const CLUSTER_SETTINGS_SCOPE = "cluster settings";
const WORKER_LABEL = "node-role.kubernetes.io/worker";
const CONTROLLER_LABEL = "node-role.kubernetes.io/master";

/** After the install, `mastersSchedulable` is the administrator's, unless the removal of `removedHostnames` requires it. */
export function planScheduler(state: ClusterState, isInstalled: boolean, removedHostnames: string[]): Action[] {
  const { settings, api } = state;
  if (!api?.scheduler || api.scheduler.spec?.mastersSchedulable) return [];
  const isRequired = isInstalled
    ? removedHostnames.length > 0 && countRemainingWorkers(settings, api, removedHostnames) < ROUTER_COUNT
    : needsSchedulableControllers(settings);
  const reason = "set mastersSchedulable to true, because the routers cannot run on the compute nodes alone";
  return isRequired ? [buildSpecPatch(api.scheduler, { mastersSchedulable: true }, reason)] : [];
}

/** Release 0.2.0 set these overrides for a single controller. Any override, even an empty object, blocks upgrades. */
export function planOverrideRemoval({ settings, api }: ClusterState): Action[] {
  const version = api?.clusterVersion?.status?.history?.[0]?.version;
  // Before 4.8, the operators did not read the control plane's topology.
  if (!version || /^4\.[0-7]\./.test(version) || getNodesByRole(settings, "controller").length > 1) return [];
  const overrides = [
    [api.etcd, "useUnsupportedUnsafeNonHANonProductionUnstableEtcd"],
    [api.authentication, "useUnsupportedUnsafeNonHANonProductionUnstableOAuthServer"],
  ] as const;
  return overrides.flatMap(([operator, key]) => {
    const keys = Object.keys(operator?.spec?.unsupportedConfigOverrides ?? {});
    if (!operator || !keys.includes(key)) return [];
    const unsupportedConfigOverrides = keys.length > 1 ? { [key]: null } : null;
    return buildSpecPatch(operator, { unsupportedConfigOverrides }, `remove ${key}, which blocks upgrades`);
  });
}

/** Includes the workers that the stack does not declare, such as bare-metal machines. */
function countRemainingWorkers(settings: Settings, { nodes }: ApiState, removedHostnames: string[]): number {
  const registered = nodes
    .filter(({ metadata: { labels = {} } }) => WORKER_LABEL in labels && !(CONTROLLER_LABEL in labels))
    .map(({ metadata }) => metadata.name.replace(`.${settings.clusterDomain}`, ""));
  const declared = getNodesByRole(settings, "compute").map(({ hostname }) => hostname);
  return new Set([...registered, ...declared]).difference(new Set(removedHostnames)).size;
}

function buildSpecPatch(object: OkdResource, spec: object, reason: string): Action {
  const change = buildPatchRequest(object, { spec });
  return { verb: "patch", ...toObjectFields(object), reason, scope: CLUSTER_SETTINGS_SCOPE, isDue: true, change };
}
