// Determines the phase of the install, by the same criteria as `openshift-install wait-for`.
import { checkExistingDomain } from "../../integrations/libvirt/plan-guest.ts";
import { findStatusCondition, getDisplayName } from "../../kubernetes/objects.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { type ApiState, isConditionTrue } from "./api.ts";
import { getNodeWaits } from "./nodes.ts";
import { getNodesByRole, type Role } from "./settings.ts";
import type { ClusterState, ObservedNode } from "./state.ts";

const OPERATOR_STABILITY_MS = 30_000;
/** The values of the metadata attribute `phase` on the controllers' domains, latest first. The phase never decreases. */
const PHASES = ["installed", "bootstrapped"] as const;

export interface Progress {
  /** Undefined until bootstrap is complete. */
  phase?: (typeof PHASES)[number];
  /** Every controller's domain records a phase, so no later run recreates the bootstrap node. */
  isPhaseRecorded: boolean;
  /** False if a domain that is not this cluster's bootstrap node has its name. */
  ownsBootstrapName: boolean;
  isBootstrapRemoved: boolean;
  /** The conditions that end the current phase. */
  waits: Wait[];
}

export function computeProgress(state: ClusterState): Progress {
  const { api, apiError = "unavailable", settings } = state;
  const [bootstrapNodes, controllers] = [getNodesByRole(state, "bootstrap"), getNodesByRole(state, "controller")];
  const getWaits = (...roles: Role[]): Wait[] => [
    ...(api ? [] : [{ object: `https://api.${settings.clusterDomain}:6443`, state: apiError }]),
    ...getNodesByRole(state, ...roles).flatMap((node) => getNodeWaits(state, node)),
  ];
  const recordedPhase = getRecordedPhase(controllers, bootstrapNodes);
  const isInstallRecorded = recordedPhase === "installed";
  const bootstrapWaits = recordedPhase ? [] : [...getWaits("controller"), ...(api ? getBootstrapWaits(api) : [])];
  const operatorWaits = api && !isInstallRecorded ? getInstallWaits(api) : [];
  const installWaits = [...getWaits("controller", "compute"), ...operatorWaits];

  const isBootstrapped = bootstrapWaits.length === 0;
  const ownsBootstrapName = bootstrapNodes.every(isBootstrapNameOwned);
  const isBootstrapRemoved = isBootstrapped && !(ownsBootstrapName && bootstrapNodes.some(({ domain }) => domain));
  const isInstalled = isInstallRecorded || (isBootstrapRemoved && installWaits.length === 0);
  return {
    phase: isInstalled ? "installed" : isBootstrapped ? "bootstrapped" : undefined,
    isPhaseRecorded: controllers.every(({ domain }) => domain?.metadata?.phase),
    ownsBootstrapName,
    isBootstrapRemoved,
    waits: isBootstrapped ? installWaits : bootstrapWaits,
  };
}

function isBootstrapNameOwned(node: ObservedNode): boolean {
  const { domain, context } = node;
  return !domain || (domain.metadata?.role === "bootstrap" && checkExistingDomain(context, node).length === 0);
}

function getRecordedPhase(controllers: ObservedNode[], bootstrapNodes: ObservedNode[]): Progress["phase"] {
  const phase = PHASES.find((candidate) => controllers.some(({ domain }) => domain?.metadata?.phase === candidate));
  // Controllers get their disks after the bootstrap domain is defined, so this is valid even if all metadata is lost.
  const isBootstrapInferred =
    bootstrapNodes.every(({ domain, disk }) => !domain && !disk) &&
    controllers.every(({ domain, disk }) => disk && !domain);
  return phase ?? (isBootstrapInferred ? "bootstrapped" : undefined);
}

/** Until the bootstrap node's etcd member is removed, deleting the node can cause a loss of quorum. */
export function getBootstrapWaits({ bootstrapStatus = "not found", etcd }: ApiState): Wait[] {
  if (bootstrapStatus !== "complete") return [{ object: "ConfigMap kube-system/bootstrap", state: bootstrapStatus }];
  const running = findStatusCondition(etcd ?? {}, "EtcdRunningInCluster");
  const isMemberRemoved =
    // The first releases with this condition misspelled its type.
    ["EtcdBootstrapMemberRemoved", "EtcdBoostrapMemberRemoved"].some((type) => isConditionTrue(etcd, type)) ||
    (running?.status === "True" && running.reason === "BootstrapAlreadyRemoved");
  return isMemberRemoved ? [] : [{ object: "Etcd cluster", state: "the bootstrap node is still a member" }];
}

export function getInstallWaits({ clusterVersion, operators, now }: ApiState): Wait[] {
  const unmet = Object.entries({ Available: "True", Failing: "False", Progressing: "False" }).flatMap(
    ([type, expected]) => {
      const { status = "unknown", message } = findStatusCondition(clusterVersion ?? {}, type) ?? {};
      return status === expected ? [] : `${type} is ${status}${message ? `: ${message}` : ""}`;
    },
  );
  if (unmet.length > 0) return [{ object: "ClusterVersion version", state: unmet.join("; ") }];
  return operators.flatMap((operator) => {
    const [object, progressing] = [getDisplayName(operator), findStatusCondition(operator, "Progressing")];
    if (progressing?.status !== "False") return { object, state: progressing?.message ?? "progressing" };
    const isRecent = now - Date.parse(progressing.lastTransitionTime ?? "") <= OPERATOR_STABILITY_MS;
    return isRecent ? { object, state: `stable for less than ${OPERATOR_STABILITY_MS / 1000}s` } : [];
  });
}
