// Finds host ports that both controllers request. Unlike a node port, a host port is never freed by removing nginx
// first: HAProxy's pods cannot start until then, so no check could verify that they serve traffic.
import { isDeepStrictEqual } from "node:util";
import { getPlacementFromValues } from "../../integrations/haproxy/chart.ts";
import { getPlacement, type Placement } from "../../integrations/ingress-nginx/controllers.ts";
import { getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { describePendingRollout, hasZeroDesiredPods } from "../../kubernetes/status/rollout.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import type { PlanDiagnostic } from "../../reconciler/plan.ts";
import type { CutoverContext } from "./context.ts";

const CODE = "ingress/host-port-conflict";
const HINT = "Give HAProxy other nodes or other host ports until nginx is retired.";

export function* checkHostPorts({ routing, chartValues }: CutoverContext): Generator<PlanDiagnostic> {
  const boundPorts = routing.haproxy.workloads
    .filter((workload) => !hasZeroDesiredPods(workload) && !describePendingRollout(workload))
    .flatMap((workload) => getPlacement(workload).hostPorts);
  const placements = chartValues ? [getPlacementFromValues(chartValues)] : routing.haproxy.workloads.map(getPlacement);
  for (const workload of routing.nginx.workloads) {
    if (isTerminating(workload) || hasZeroDesiredPods(workload)) continue;
    const [object, nginx] = [getDisplayName(workload), getPlacement(workload)];
    for (const haproxy of placements) {
      const ports = nginx.hostPorts.filter((port) => haproxy.hostPorts.includes(port) && !boundPorts.includes(port));
      if (ports.length === 0 || haveDisjointNodes(nginx, haproxy)) continue;
      const conflict = `${object} and HAProxy both request host port ${ports.join(", ")}`;
      yield coversAllNodes(nginx, haproxy) || coversAllNodes(haproxy, nginx)
        ? { ...createError(CODE, `${conflict} on the same nodes.`, HINT, object), warningIf: "deferred" }
        : createWarning(CODE, `${conflict}, so HAProxy starts only on nodes without nginx.`, HINT, object);
    }
  }
}

function haveDisjointNodes({ nodeSelector }: Placement, other: Placement): boolean {
  return Object.entries(nodeSelector ?? {}).some(([key, value]) => (other.nodeSelector?.[key] ?? value) !== value);
}

/** Whether the first workload has a pod on every node that `other` can use. Both controllers require Linux. */
function coversAllNodes({ kind, nodeSelector, affinity, tolerations }: Placement, other: Placement): boolean {
  const selectors = Object.entries(nodeSelector ?? {}).filter(([key]) => key !== "kubernetes.io/os");
  return (
    kind === "DaemonSet" &&
    !affinity?.nodeAffinity &&
    selectors.every(([key, value]) => other.nodeSelector?.[key] === value) &&
    (other.tolerations ?? []).every((toleration) => tolerations?.some((own) => isDeepStrictEqual(own, toleration)))
  );
}
