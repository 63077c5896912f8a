// The write that creates or updates a ManagedCluster: its labels, taints, client configs and recorded agent.
import { isDeepStrictEqual } from "node:util";
import type { AccessRequest } from "../../kubernetes/client.ts";
import { buildCreateRequest, buildPatchRequest } from "../../kubernetes/objects.ts";
import { listPatchedKeys, type MetadataPatch } from "../../operations/owned-metadata.ts";
import type { Action } from "../../reconciler/change.ts";
import { isOwnedBy } from "../../reconciler/ownership.ts";
import { encodeRecord } from "../../reconciler/records.ts";
import { buildAction } from "./actions.ts";
import { getScopes } from "./allowances.ts";
import { CLUSTER_SET_LABEL, MANAGED_CLUSTER, type ManagedCluster } from "./api.ts";
import type { ClusterContext } from "./observe.ts";
import { getOwnedConditionTypes } from "./owned-conditions.ts";
import { AGENT_KEY, buildOwnedMetadata, getMetadataValues, getOwnerRecord, getRecordedAgent } from "./ownership.ts";
import type { DesiredCluster } from "./settings.ts";
import { formatTaint, mergeTaints } from "./taints.ts";
import { mergeClientConfigs } from "./urls.ts";

type Spec = NonNullable<ManagedCluster["spec"]>;

/** Returns undefined if `live` exists and is up to date. */
export function planClusterWrite(context: ClusterContext, desired: DesiredCluster, agent?: string): Action | undefined {
  const { fleet, live } = context;
  const { name, labels, taints, clientConfigs } = desired;
  const ref = { ...MANAGED_CLUSTER, name };
  const recordFields = {
    cluster: name,
    taints: taints.map(({ key }) => key),
    urls: clientConfigs.map(({ url }) => url),
    conditions: getOwnedConditionTypes(live, desired.conditions),
  };
  const metadata = buildOwnedMetadata(fleet, live, { ref, labels }, recordFields);
  const isNewAgent = agent !== getRecordedAgent(live);
  if (isNewAgent) metadata.annotations[AGENT_KEY] = encodeRecord(agent);
  const spec = buildSpecPatch(desired, live);
  if (listPatchedKeys(metadata).length + Object.keys(spec).length === 0) return undefined;

  const record = live && getOwnerRecord(live);
  const isAdoption = live !== undefined && !isOwnedBy(fleet, record);
  const reasons = [isAdoption && "adopt", ...describeChanges(desired, metadata, spec), isNewAgent && `agent ${agent}`];
  const reason = reasons.filter(Boolean).join(", ") || (live ? "update the ownership annotation" : "a listed cluster");
  const change = live
    ? buildPatchRequest(live, { metadata, spec })
    : buildCreateRequest(ref, { metadata, spec: { hubAcceptsClient: false, ...spec } });
  return buildAction(live ? "patch" : "create", change, reason, {
    // The plan binds the desired lists, because the written lists also have the hub's taints and the agent's URLs.
    values: {
      ...getMetadataValues(metadata),
      ...(isAdoption && { previousOwner: record?.stack }),
      ...(spec.taints && { taints }),
      ...(spec.managedClusterClientConfigs && { urls: clientConfigs }),
    },
    scope: isNewAgent ? getScopes(desired).registration : undefined,
    requiredAccess: CLUSTER_SET_LABEL in metadata.labels ? getClusterSetAccess(desired, live) : [],
  });
}

function buildSpecPatch(desired: DesiredCluster, live: ManagedCluster | undefined): Spec {
  const record = live && getOwnerRecord(live);
  const { taints, isUpdated } = mergeTaints(live?.spec?.taints, desired.taints, record?.taints);
  const liveConfigs = live?.spec?.managedClusterClientConfigs ?? [];
  const configs = mergeClientConfigs(liveConfigs, desired.clientConfigs, record?.urls);
  return {
    ...(isUpdated && { taints }),
    ...(!isDeepStrictEqual(configs, liveConfigs) && { managedClusterClientConfigs: configs }),
  };
}

/** The hub's webhook checks this permission for the new and the old cluster set. */
function getClusterSetAccess(desired: DesiredCluster, live: ManagedCluster | undefined): AccessRequest[] {
  const resource = { ...MANAGED_CLUSTER, kind: "ManagedClusterSet", resource: "managedclustersets" };
  const names = [desired.labels[CLUSTER_SET_LABEL], live?.metadata.labels?.[CLUSTER_SET_LABEL]];
  return names.flatMap((name) => (name ? { ...resource, subresource: "join", verb: "create", name } : []));
}

function describeChanges(desired: DesiredCluster, { labels }: MetadataPatch, spec: Spec): string[] {
  const changes = Object.entries(labels).flatMap(([key, value]) => {
    if (key.startsWith("pulumi-runbooks/")) return [];
    if (key === CLUSTER_SET_LABEL) return `cluster set ${value ?? "default"}`;
    return value === null ? `remove label ${key}` : `${key}=${value}`;
  });
  if (spec.taints) changes.push(`taints: ${desired.taints.map(formatTaint).join(" ") || "none from this stack"}`);
  const urls = spec.managedClusterClientConfigs?.map(({ url }) => url);
  return urls ? [...changes, `URLs: ${urls.join(" ") || "none"}`] : changes;
}
