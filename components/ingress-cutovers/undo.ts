// Deletes the entry's copies of Ingresses and their generated objects, unless a copy may be serving traffic.
import { isCopy, observeRouting, type Routing } from "../../integrations/haproxy/routing.ts";
import { getServiceAddresses, usesHostPorts } from "../../integrations/ingress-nginx/controllers.ts";
import type { Ingress } from "../../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { mergePlans, sequencePlans } from "../../reconciler/plan.ts";
import type { Step } from "../../reconciler/step.ts";
import { buildCopyDeletion, isOwnCopy } from "./copies.ts";
import { type DnsObservation, explainUnverifiedDns, observeDns } from "./dns.ts";
import { buildGeneratedDeletions } from "./generated-objects.ts";
import { observeGeneratedObjects } from "./observe-generated.ts";
import { isNginxRunning } from "./observe.ts";
import type { Settings } from "./schema.ts";

const IN_USE_HINT =
  "Send the traffic back to nginx. If DNS cannot show that, delete the copy yourself, or first run up with protect: false or retain: true.";

interface UndoObservation {
  routing: Routing;
  copies: Ingress[];
  generatedObjects: KubeObject[];
  /** Undefined if the copies are not protected, or HAProxy has no address. */
  dns?: DnsObservation;
}

export const undo: Step<Settings, UndoObservation> = {
  async observe(settings, cache) {
    const routing = await observeRouting(cache, settings);
    const copies = routing.cluster.ingresses.filter((ingress) => isOwnCopy(settings, ingress));
    const hasAddress = getServiceAddresses(routing.haproxy.services).length > 0;
    const needsDns = settings.protectsCopies && copies.length > 0 && hasAddress;
    const dns = needsDns ? await observeDns(cache, settings, routing, copies) : undefined;
    return { routing, copies, dns, generatedObjects: await observeGeneratedObjects(cache, routing) };
  },
  plan(settings, observation) {
    const diagnostics = observation.copies.flatMap((copy) => {
      const object = getDisplayName(copy);
      const reason = settings.protectsCopies && explainTraffic(copy, settings, observation);
      if (!reason) return [];
      return createError("ingress/copy-in-use", `${object} may be serving traffic: ${reason}.`, IN_USE_HINT, object);
    });
    const actions = observation.copies.map((copy) => buildCopyDeletion(copy, "a copy that this entry created"));
    const { routing, generatedObjects } = observation;
    // A renamed entry has adopted the copies, which still need their objects.
    const foreignCopies = routing.cluster.ingresses.filter(
      (ingress) => isCopy(ingress) && !isOwnCopy(settings, ingress),
    );
    const keptUids = new Set(
      foreignCopies.flatMap(({ metadata }) => metadata.ownerReferences ?? []).map(({ uid }) => uid),
    );
    const unused = generatedObjects.filter(
      ({ metadata }) => !metadata.ownerReferences?.some(({ uid }) => keptUids.has(uid)),
    );
    const deletions = buildGeneratedDeletions(unused, routing, "generated for a copy that this entry created");
    return sequencePlans(mergePlans({ actions, diagnostics }), mergePlans({ actions: deletions }));
  },
};

function explainTraffic(copy: Ingress, settings: Settings, { routing, dns }: UndoObservation): string | undefined {
  if (!isNginxRunning(routing)) return "nginx is not running";
  if (dns) return explainUnverifiedDns(copy, "nginx", dns);
  const { haproxy } = routing;
  const isOnNodes = usesHostPorts(haproxy) || haproxy.services.some(({ spec }) => spec?.type === "NodePort");
  const isReachable = haproxy.workloads.length > 0 && (isOnNodes || settings.probeAddress !== undefined);
  return isReachable ? "HAProxy is reachable, but has no address of its own to check DNS against" : undefined;
}
