import { getDomainClaim } from "../../integrations/libvirt/context.ts";
import { isDestroyable, planDestroyGuests } from "../../integrations/libvirt/plan.ts";
import type { Action } from "../../reconciler/change.ts";
import { describeOwner } from "../../reconciler/ownership.ts";
import { createNote, hasWork, mergePlans, type Plan, postponePlan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { planCredentialsDeletion } from "./assets.ts";
import { planBlockRemoval } from "./load-balancer.ts";
import { planNetworkDeletion } from "./network.ts";
import type { OkdChange } from "./plan.ts";
import type { Settings } from "./settings.ts";
import { buildState, type Infrastructure } from "./state.ts";
import { planContextRemoval } from "./workstation.ts";

/** Deletes the guests, then their services, and last the credentials, which identify the context and the files. */
export function planDestroy(settings: Settings, infrastructure: Infrastructure, history: History): Plan<OkdChange> {
  const state = buildState(settings, infrastructure, history);
  const { credentials, installDirectory, contexts, nodes, foreignDomains } = state;
  const names = nodes.map(({ name }) => name);
  const owner = foreignDomains.find((domain) => !isDestroyable(settings, domain, names))?.metadata;
  const note = owner && createNote("keep", `${settings.clusterDomain}: owned by ${describeOwner(settings, owner)}`);
  if (note) return mergePlans({ diagnostics: [note] });
  // A renamed entry adopts the whole cluster.
  if (nodes.some(({ context, name }) => history.adoptedClaims?.includes(getDomainClaim(context, name))))
    return mergePlans();

  const guests = mergePlans(...contexts.map((context) => planDestroyGuests(context, names)));
  const networks = contexts.flatMap((context) => planNetworkDeletion(settings, context, names));
  const services: Action<OkdChange>[] = [...planBlockRemoval(state), ...networks, ...planContextRemoval(state)];
  if (credentials && installDirectory.infraId === credentials.infraId) {
    const change = { installer: "archive", settings } as const;
    services.push({ verb: "patch", object: settings.installDir, reason: "archive the files", isDue: true, change });
  }
  const actions = planCredentialsDeletion(state, true);
  return sequencePlans(guests, sequencePlans(mergePlans({ actions: services }), mergePlans({ actions })));
}

function sequencePlans(first: Plan<OkdChange>, second: Plan<OkdChange>): Plan<OkdChange> {
  return mergePlans(first, hasWork(first) ? postponePlan(second) : second);
}
