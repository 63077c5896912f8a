// The program's messages: plans, progress events and warnings.
import { createWarning, type Diagnostic, toWarning } from "../lib/diagnostics.ts";
import { formatPlans, formatReason } from "../reconciler/format.ts";
import { getNotes, listChanges } from "../reconciler/plan.ts";
import type { NamedPlan } from "../reconciler/preflight.ts";
import type { Session } from "../reconciler/session.ts";
import { toApprovedStep } from "./approved-plan.ts";
import { type Message, type StepReport, UNCHECKED_CODE } from "./protocol.ts";
import type { RunContext } from "./run-context.ts";
import * as pulumi from "./sdk.ts";

export async function logMessage(context: RunContext, message: Message): Promise<void> {
  const text = context.serialize(message);
  if (text) await pulumi.log[message.type === "diagnostics" ? "warn" : "info"](text);
}

/** Warns of a check that the preview could not make. */
export function logUnchecked(context: RunContext, message: string, object?: string): Promise<void> {
  return logWarnings(context, [createWarning(UNCHECKED_CODE, message, undefined, object)]);
}

export async function logWarnings(context: RunContext, diagnostics: Diagnostic[]): Promise<void> {
  if (diagnostics.length > 0) await logMessage(context, { type: "diagnostics", diagnostics });
}

/** Sends all `plans` in one message, so that they stay in order. */
export async function logPlans(context: RunContext, plans: NamedPlan[], session?: Session): Promise<void> {
  if (plans.length === 0) return;
  const { hmacKey } = context.request;
  const clusterId = session?.clusterId ?? "";
  // An anchor step has no changes. It is in `approvals` only so that a saved plan binds its config.
  const visiblePlans = plans.filter(({ step }) => !step?.isAnchor);
  const cluster = session ? `, cluster ${clusterId.replace(/.*\//, "").slice(0, 8)} at ${session.client.server}` : "";
  await logMessage(context, {
    type: "plan",
    text: visiblePlans.length > 0 ? `Plan for stack ${pulumi.getStack()}${cluster}\n${formatPlans(visiblePlans)}` : "",
    steps: visiblePlans.map((plan) => toStepReport(plan, clusterId)),
    approvals: Object.fromEntries(
      hmacKey ? plans.map((plan) => [plan.name, toApprovedStep(plan, clusterId, hmacKey)]) : [],
    ),
  });
}

function toStepReport({ name, plan, hasWork }: NamedPlan, clusterId: string): StepReport {
  return {
    name,
    clusterId,
    hasWork,
    actions: listChanges(plan).map(({ verb, object, reason }) => ({ verb, object, reason: formatReason(reason) })),
    allowances: [...new Set(plan.allowances.map(({ text }) => text))],
    traffic: getNotes(plan, "traffic"),
    diagnostics: plan.diagnostics
      .filter(({ severity }) => severity !== "info")
      .map((diagnostic) => (diagnostic.isNonBlocking ? toWarning(diagnostic) : diagnostic)),
  };
}
