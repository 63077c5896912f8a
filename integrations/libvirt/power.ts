import { createError } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { buildHostAction, type Guest, type HostContext, type HostPlan } from "./context.ts";
import type { Domain } from "./host.ts";

/** A guest that is still booting ignores an ACPI shutdown request, so the request is repeated. */
const MAX_SHUTDOWN_REQUESTS = 12;
const START_COMMANDS: Record<string, string> = { "shut off": "start", paused: "resume", pmsuspended: "dompmwakeup" };

export function planPowerState({ context, name, running, domain, uuid }: Guest, isDue: boolean): Partial<HostPlan> {
  if (!running) return domain?.isActive ? planShutdown(context, domain, { reason: "running is false" }, false) : {};
  const state = domain?.state ?? "shut off";
  if (state === "running") return {};
  const [object, command] = [`Domain ${name}`, START_COMMANDS[state]];
  const planned: PlannedChange = { verb: "start", object, uid: uuid, reason: domain?.state ?? "new domain" };
  const operation = command ? { commands: [[command, uuid]], ignoredError: /already (active|running)/ } : undefined;
  return { actions: [buildHostAction(context, planned, operation, isDue)], waits: command ? [] : [{ object, state }] };
}

/** After `shutdownTimeout`, powers the domain off if `mayPowerOff`, and fails otherwise. */
export function planShutdown(
  context: HostContext,
  { name, uuid, state }: Domain,
  { reason, scope }: Pick<PlannedChange, "reason" | "scope">,
  mayPowerOff: boolean,
): Partial<HostPlan> {
  const { host, history, shutdownTimeout } = context;
  const planned: PlannedChange = { verb: "shut down", object: `Domain ${name}`, uid: uuid, reason, scope };
  const requests = history.attempts.filter(({ action }) => action.verb === planned.verb && action.uid === uuid);
  const timeoutMs = toMilliseconds(shutdownTimeout);
  const hasTimedOut = host.now - (requests[0]?.at ?? host.now) >= timeoutMs;
  if (hasTimedOut && !mayPowerOff) {
    const message = `Domain ${name} is still ${state} after ${shutdownTimeout}.`;
    const hint = "Shut the guest down from its console, or increase shutdownTimeout.";
    return { diagnostics: [createError("libvirt/shutdown-timeout", message, hint, planned.object)] };
  }
  const isForced = hasTimedOut || (mayPowerOff && state !== "running" && state !== "in shutdown");
  const commandNames = isForced ? ["destroy"] : [...(state === "paused" ? ["resume"] : []), "shutdown"];
  const operation = { commands: commandNames.map((command) => [command, uuid]), ignoredError: /domain is not running/ };
  const isDue = isForced || host.now - (requests.at(-1)?.at ?? 0) >= timeoutMs / MAX_SHUTDOWN_REQUESTS;
  if (isForced) planned.reason = `power off, because the domain is still ${state}`;
  return { actions: [buildHostAction(context, planned, operation, isDue)], waits: [{ object: planned.object, state }] };
}
