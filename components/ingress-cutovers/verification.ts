// Keeps a retirement from starting until HAProxy answers requests as nginx does.
import { hash } from "node:crypto";
import type { Routing } from "../../integrations/haproxy/routing.ts";
import { getIngressClassName } from "../../integrations/ingress-nginx/classes.ts";
import { DEFAULT_TIMEOUT } from "../../integrations/ingress-verification/defaults.ts";
import {
  describeDifference,
  type Difference,
  isDifferenceAccepted,
} from "../../integrations/ingress-verification/differences.ts";
import { checkPorts } from "../../integrations/ingress-verification/endpoints.ts";
import { type VerificationResult, verifyIngresses } from "../../integrations/ingress-verification/verify.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, isTerminating, type WriteRequest } from "../../kubernetes/objects.ts";
import { hasZeroDesiredPods } from "../../kubernetes/status/rollout.ts";
import { createError, createWarning, type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import { formatCount, formatList } from "../../lib/text.ts";
import type { Action } from "../../reconciler/change.ts";
import { createNote, getErrors, mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { History, Step } from "../../reconciler/step.ts";
import { buildContext, type CutoverContext } from "./context.ts";
import type { Observation } from "./observe.ts";
import { getControllerAddresses } from "./probes.ts";
import { type Settings, UNVERIFIED } from "./schema.ts";

/** With neither a `result` nor a `failure`, the verification is pending, because HAProxy is not ready for it. */
interface Outcome {
  result?: VerificationResult;
  /** Why the controllers cannot be compared, as a sentence. */
  failure?: string;
  /** By the local clock. */
  startedAt?: number;
}

interface Verification {
  diagnostics: Diagnostic[];
  allowsStart: boolean;
  startedAt?: number;
}

const MIN_RETRY_DELAY_MS = 2000;
const MAX_LISTED_DIFFERENCES = 30;
const ROUTING_KINDS = ["Ingress", "ConfigMap", "Secret", "Service", "Deployment", "DaemonSet"];

/** The latest outcome of a step's run. `ObjectCache.poll` alone would repeat the requests after each write and wait. */
const getOutcomeCache = memoizeByIdentity<Settings, { key?: string; outcome?: Outcome; expiresAt?: number }>(
  () => ({}),
);

/** `step` must remove nothing of nginx before it has written the record of the retirement. */
export function withVerification<Observed extends Observation | undefined>(
  step: Step<Settings, Observed>,
): Step<Settings, { observation: Observed; verification?: Verification }> {
  return {
    undo: step.undo,
    onDestroy: step.onDestroy,
    async observe(settings, cache, history) {
      const observation = await step.observe(settings, cache, history);
      if (!observation || !needsVerification(settings, observation)) return { observation };
      const { actions } = step.plan(settings, observation, { runId: "", startedAt: observation.now, attempts: [] });
      const start = actions.find((action) => isRecordWrite(action, observation));
      const context = buildContext(settings, observation);
      return { observation, verification: start && (await observeVerification(context, start.isDue, cache)) };
    },
    plan(settings, { observation, verification }, history) {
      const plan = step.plan(settings, observation, history);
      if (!observation || !needsVerification(settings, observation)) return plan;
      const actions = plan.actions.map((action) =>
        isRecordWrite(action, observation) && !verification?.allowsStart ? { ...action, isDue: false } : action,
      );
      return mergePlans({ ...plan, actions }, verification ? planVerification(settings, verification, history) : {});
    },
  };
}

/** A retirement that has started is always completed, because nginx may no longer answer. */
function needsVerification({ phase }: Settings, { routing, activeRetirement }: Observation): boolean {
  const isServing = routing.nginx.workloads.some(
    (workload) => !isTerminating(workload) && !hasZeroDesiredPods(workload),
  );
  return phase === "retire" && !activeRetirement && isServing && routing.ingresses.length > 0;
}

function isRecordWrite({ object }: Action, { record }: Observation): boolean {
  return object === getDisplayName(record.ref);
}

/** Until `isReady`, checks only that nginx is reachable, so that the preflight reports a missing acceptance. */
async function observeVerification(
  context: CutoverContext,
  isReady: boolean,
  cache: ObjectCache,
): Promise<Verification> {
  const { settings, routing, conflictingEndpoint } = context;
  const { nginx, haproxy } = getControllerAddresses(settings, routing);
  const evaluate = (outcome: Outcome): Verification => evaluateOutcome(context, outcome);
  if (conflictingEndpoint && !settings.verifyAddresses.haproxy)
    return evaluate({ failure: `Both controllers request ${conflictingEndpoint}, so they cannot serve together.` });
  if (!nginx) return evaluate({ failure: "The address of nginx is not known." });
  const hasOnlyNodePorts =
    routing.haproxy.services.length > 0 && routing.haproxy.services.every(({ spec }) => spec?.type === "NodePort");
  if (!haproxy && (isReady || hasOnlyNodePorts)) return evaluate({ failure: "The address of HAProxy is not known." });

  const key = `verification ${settings.entry} ${hash("sha256", JSON.stringify([nginx, isReady && [haproxy, getRoutingState(settings, routing)]]))}`;
  const ingresses = context.ingresses.flatMap(({ ingress, isRetired }) =>
    isRetired || getIngressClassName(ingress) === settings.haproxyClass ? [] : ingress,
  );
  const runVerification = async (signal: AbortSignal): Promise<VerificationResult | undefined> => {
    const options = { rate: settings.verifyRate, timeoutMs: toMilliseconds(DEFAULT_TIMEOUT), signal };
    if (isReady && haproxy) return verifyIngresses(ingresses, { old: nginx, new: haproxy }, options);
    await checkPorts("old", nginx, options);
  };
  const outcome = await cache.poll(key, async (signal): Promise<Outcome> => {
    const cached = getOutcomeCache(settings);
    const startedAt = Date.now();
    if (cached.key === key && cached.outcome && startedAt < (cached.expiresAt ?? Infinity)) return cached.outcome;
    const latest = await runVerification(signal).then(
      (result) => ({ result, startedAt }),
      (error: unknown) => ({
        failure: getDiagnostics(error)
          .map(({ message }) => message)
          .join(" "),
        startedAt,
      }),
    );
    // The reason of an abort, such as the step's timeout, is not an outcome.
    signal.throwIfAborted();
    // A failed verification is repeated, for at most half of the time.
    const retryAt = Date.now() + Math.max(Date.now() - startedAt, MIN_RETRY_DELAY_MS);
    const expiresAt = getErrors(evaluate(latest)).length > 0 ? retryAt : undefined;
    Object.assign(cached, { key, outcome: latest, expiresAt });
    return latest;
  });
  return evaluate(outcome);
}

/** The configuration on which an outcome depends. */
function getRoutingState({ haproxyClass }: Settings, { ingresses, cluster, nginx, haproxy }: Routing): unknown[] {
  const copies = cluster.ingresses.filter((ingress) => getIngressClassName(ingress) === haproxyClass);
  return [
    [...ingresses, ...copies]
      .map((ingress) => JSON.stringify([getDisplayName(ingress), ingress.metadata.annotations, ingress.spec]))
      .toSorted(),
    [nginx, haproxy].map(({ configMaps }) => configMaps.configmap?.data),
  ];
}

function evaluateOutcome(context: CutoverContext, { result, failure, startedAt }: Outcome): Verification {
  const pendingNote = createNote("status", "Before nginx is removed, its responses are compared with HAProxy's.");
  const diagnostics = result
    ? checkResult(context, result)
    : [failure ? checkFallback(context.settings, failure) : pendingNote];
  const allowsStart = (result ?? failure) !== undefined && getErrors({ diagnostics }).length === 0;
  return { diagnostics, allowsStart, startedAt };
}

/** The probes or the acceptance replace a verification that is impossible, but never one that finds a difference. */
function checkFallback({ probes, acceptDifferences }: Settings, failure: string): Diagnostic {
  const message = `HAProxy's responses cannot be compared with nginx's. ${failure}`;
  if (acceptDifferences.includes(UNVERIFIED))
    return createWarning("ingress/unverified", `${message} This is accepted.`);
  if (probes.length > 0) return createWarning("ingress/unverified", `${message} Only the probes check HAProxy.`);
  const hint = `Set verifyAddresses, add probes, or list ${UNVERIFIED} under acceptDifferences.`;
  return createError("ingress/unverified", message, hint);
}

function checkResult({ settings, ingresses }: CutoverContext, result: VerificationResult): Diagnostic[] {
  const acceptances = new Set(settings.acceptDifferences);
  const omitted = ingresses.filter(
    ({ converted, findings }) => !converted && findings.some(({ acceptedAs }) => acceptedAs === "offline"),
  );
  const omittedSubjects = new Set(omitted.map(({ subject }) => subject));
  // `acceptOffline` accepts that an Ingress is not served, but not that another route serves its requests.
  const isAccepted = (difference: Difference): boolean =>
    isDifferenceAccepted(difference, acceptances) ||
    (omittedSubjects.has(difference.name.split(":")[0] ?? "") && (difference.newStatus ?? 400) >= 400);
  const blocking = result.differences.filter((difference) => !isAccepted(difference));
  const errors = blocking.slice(0, MAX_LISTED_DIFFERENCES).map((difference) => {
    const message = `HAProxy does not answer as nginx does: ${describeDifference(difference)}.`;
    const hint = `Fix the difference, or list "${difference.name}" under acceptDifferences.`;
    return createError("ingress/response-differs", message, hint, difference.name);
  });
  if (blocking.length > errors.length) {
    const message = `There are ${blocking.length - errors.length} more differences.`;
    errors.push(createError("ingress/response-differs", message, "Run runbook ingress verify to list them."));
  }
  const accepted = result.differences.filter(isAccepted).map(({ name }) => name);
  const summary = `${result.requestCount} requests to nginx and HAProxy found ${formatCount(result.differences.length, "difference")}.`;
  const acceptedNote = createNote("traffic", `HAProxy answers differently (accepted): ${formatList(accepted)}`);
  const hasTls = ingresses.some(({ ingress }) => ingress.spec?.tls?.length);
  const skipped = result.warnings.find(({ code, object }) => code === "ingress/not-compared" && object === "https");
  if (hasTls && skipped) errors.push(checkFallback(settings, skipped.message));
  return [...errors, ...result.warnings, createNote("status", summary), ...(accepted.length > 0 ? [acceptedNote] : [])];
}

/** HAProxy loads a write asynchronously, so a verification that starts soon after one is repeated if it fails. */
function planVerification(settings: Settings, verification: Verification, history: History): Partial<Plan> {
  const { diagnostics, startedAt = Infinity } = verification;
  const [firstError] = getErrors(verification);
  if (firstError && history.attempts.some(({ at = 0 }) => startedAt < at + settings.degradedTimeoutMs))
    return { waits: [{ object: "the verification", state: firstError.message }] };
  const isResolvedBy = ({ ref }: WriteRequest): boolean => ROUTING_KINDS.includes(ref.kind);
  const toDeferrable = (diagnostic: Diagnostic): PlanDiagnostic =>
    diagnostic.severity === "error" && startedAt < Infinity
      ? { ...diagnostic, warningIf: "deferred", isResolvedBy }
      : diagnostic;
  return { diagnostics: diagnostics.map(toDeferrable) };
}
