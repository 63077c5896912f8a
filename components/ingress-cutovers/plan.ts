// A cutover has these phases: install HAProxy, and serve converted copies of the Ingresses. Then, with `phase: retire`:
// record the start, delete nginx, convert the originals, delete their copies, and record the end.
import { hasValidComparison } from "../../integrations/argocd/application.ts";
import { getNodePorts } from "../../integrations/argocd/node-ports.ts";
import type { SyncRepair } from "../../integrations/argocd/repairs.ts";
import { findDeclaringApplications } from "../../integrations/argocd/tree.ts";
import { getServiceAddresses } from "../../integrations/ingress-nginx/controllers.ts";
import { planRetirement } from "../../integrations/ingress-nginx/retirement/plan.ts";
import { getObjectRef, parseNamespacedName } from "../../kubernetes/objects.ts";
import type { Action } from "../../reconciler/change.ts";
import { hasWork, mergePlans, type Plan, postponePlan, sequencePlans } from "../../reconciler/plan.ts";
import { buildRecordAction } from "../../reconciler/records.ts";
import type { History } from "../../reconciler/step.ts";
import { checkCutover } from "./checks.ts";
import { buildContext, type CutoverContext } from "./context.ts";
import { planControllerConfig } from "./controller-config.ts";
import { planCopies, planIngressWrites } from "./copies.ts";
import { planGeneratedObjects } from "./generated-objects.ts";
import { buildSyncAllowance, getReadiness, planApplication, planApplicationSync } from "./haproxy.ts";
import type { Observation, RetirementRecord } from "./observe.ts";
import type { HAProxyIngressOutputs, Settings } from "./schema.ts";

export function planCutover(settings: Settings, observation: Observation, history: History): Plan {
  const context = buildContext(settings, observation);
  const readiness = getReadiness(context);
  const application = planApplication(context);
  const { copies, areDependenciesWritten } = planConversion(context);
  const nginxRemoval = planNginxRemoval(context);
  const work = mergePlans(
    // HAProxy must not serve a route before its settings have been checked.
    planIngressWrites(
      context,
      readiness.areSettingsKnown ? copies : postponePlan(copies),
      readiness.isReady,
      areDependenciesWritten,
    ),
    nginxRemoval,
    application,
    planApplicationSync(context, application, nginxRemoval, history),
    { waits: readiness.waits },
  );
  const mayStart = readiness.isReady && !context.unsyncedApplication && !hasWork(application) && !hasWork(copies);
  const mayEnd = !hasWork(work) && context.probeWaits.length === 0;
  const plan = mergePlans(
    work,
    planRetirementStart(context, nginxRemoval, mayStart),
    planRetirementEnd(context, mayEnd),
    { waits: readiness.canProbe && !hasWork(copies) ? context.probeWaits : [] },
    checkCutover(context, history),
  );
  return mergePlans(plan, {
    allowances: buildSyncAllowance(context, hasWork(plan)),
    claims: [`the cutover of the class ${settings.nginxClass}`],
    outputs: { ...getOutputs(context) },
  });
}

/**
 * Unlike Argo CD, Helm does not retry until a node port or an address is free. If there is such a conflict, this plan
 * removes nginx before the Helm release is installed, and therefore does not wait for HAProxy.
 */
export function planBeforeHelmRelease(settings: Settings, observation: Observation, history: History): Plan {
  const context = buildContext(settings, observation);
  const isInGap = context.activeRetirement?.hasGap && context.remaining.objects.length > 0;
  if (!context.conflictingEndpoint && !isInGap) return mergePlans();
  const { copies, areDependenciesWritten } = planConversion(context);
  const nginxRemoval = planNginxRemoval(context);
  return mergePlans(
    planIngressWrites(context, copies, getReadiness(context).isReady, areDependenciesWritten),
    nginxRemoval,
    planRetirementStart(context, nginxRemoval, !hasWork(copies)),
    checkCutover(context, history),
  );
}

/**
 * Plans all that HAProxy needs to serve nginx's Ingresses. The order matters: the controller rejects its whole
 * configuration while an Ingress refers to a missing file or user list.
 */
function planConversion(context: CutoverContext): { copies: Plan; areDependenciesWritten: boolean } {
  const generated = planGeneratedObjects(context);
  const dependencies = sequencePlans(planControllerConfig(context), generated.writes);
  const copies = sequencePlans(dependencies, planCopies(context), generated.deletions);
  return { copies, areDependenciesWritten: !hasWork(dependencies) };
}

/** No deletion is due until the start of the retirement is recorded. */
function planNginxRemoval(context: CutoverContext): Plan & SyncRepair {
  const { settings, remaining, applicationIndex, haproxyTree } = context;
  const hasNoParent = remaining.apps.every((app) => findDeclaringApplications(applicationIndex, app).length === 0);
  const plan = planRetirement(remaining, applicationIndex, {
    areReplacementsKnown: hasNoParent && (!haproxyTree || hasValidComparison(haproxyTree.root.app)),
    retiredApplications: settings.nginxApplications.map(parseNamespacedName),
  });
  return context.activeRetirement ? plan : { ...plan, ...postponePlan(plan) };
}

function planRetirementStart(context: CutoverContext, nginxRemoval: Plan, isDue: boolean): Partial<Plan> {
  if (context.activeRetirement || nginxRemoval.actions.length + nginxRemoval.waits.length === 0) return {};
  const { servesIngressWithoutClass, ...scope } = context.routing.scope;
  const record: RetirementRecord = {
    startedAt: context.now,
    hasGap: context.conflictingEndpoint !== undefined,
    ...scope,
    takesClassless: servesIngressWithoutClass,
    listed: context.remaining.inventory,
    others: context.installation.objects.map((object) => ({ ...getObjectRef(object), uid: object.metadata.uid })),
  };
  return { actions: [buildRecordWrite(context, record, "the start of the retirement, and nginx's resources", isDue)] };
}

function planRetirementEnd(context: CutoverContext, isDue: boolean): Partial<Plan> {
  if (!context.isRetiring || !context.activeRetirement) return {};
  const record = { ...context.activeRetirement, listed: [], others: [], endedAt: context.now };
  const downtime = record.hasGap ? `; traffic was down for at most ${getGapSeconds(record)} s` : "";
  return { actions: [buildRecordWrite(context, record, `the end of the retirement${downtime}`, isDue)] };
}

/** An approved plan binds no value of the record, which has timestamps. The deletions are bound as actions. */
function buildRecordWrite(context: CutoverContext, record: RetirementRecord, reason: string, isDue: boolean): Action {
  return { ...buildRecordAction(context.record, record, reason), values: {}, isDue };
}

function getGapSeconds({ hasGap, startedAt, endedAt }: RetirementRecord): number | undefined {
  return hasGap && endedAt !== undefined ? Math.ceil((endedAt - startedAt) / 100) / 10 : undefined;
}

function getOutputs({ routing, record }: CutoverContext): HAProxyIngressOutputs {
  const addresses = getServiceAddresses(routing.haproxy.services);
  const nodePorts = getNodePorts(routing.haproxy.services);
  return { address: addresses[0], addresses, nodePorts, gapSeconds: record.value && getGapSeconds(record.value) };
}
