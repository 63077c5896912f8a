// The step `wait` of a procedure: a gate that can also wait until a field has changed.
import { parseSection } from "../../config/schema.ts";
import { getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { formatDuration } from "../../lib/duration.ts";
import { toCanonicalJson } from "../../lib/json.ts";
import { computeSlowHash } from "../../lib/slow-hash.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import { hasWork, mergePlans, type Wait } from "../../reconciler/plan.ts";
import type { Task, TaskContext, TaskPlan } from "../task.ts";
import { findValues } from "./json-path.ts";
import { isDeletionCheck, observeCheck } from "./observe.ts";
import { buildWaitSpec, type ObjectCheck, type WaitSpec } from "./resolve.ts";
import { waitTaskSchema } from "./schema.ts";
import { type WaitObservation, waitStep } from "./step.ts";

interface WaitState {
  /** The digest of each `changed` field before the earlier steps, by `getFieldKey`. */
  baseline?: Record<string, string>;
  /** Since when the run `runId` has observed every check to pass, by the cluster's clock. */
  stability?: { runId: string; fingerprint: string; since: number };
}

type TaskObservation = WaitObservation & { now: number };

export const waitTask: Task<WaitSpec, TaskObservation, WaitState> = {
  resolve(config, { entry, isSecret }) {
    const parsed = parseSection(entry, waitTaskSchema, config);
    // As an output, the field has to be set, and is not omitted from the observed objects.
    const objects = parsed.objects.map(({ changed, ...item }) => ({
      ...item,
      outputs: { ...(changed && { changed }) },
    }));
    return buildWaitSpec(entry, { ...parsed, objects }, isSecret);
  },

  describe: ({ checks, probes }) =>
    `wait for ${[...checks.map(describeCheck), ...probes.map(({ configuration }) => `the webhook ${configuration}`)].join(", and ")}`,

  hasBaseline: ({ checks }) => checks.some(({ outputs }) => outputs.changed),

  async observeBaseline({ checks }, cache, context) {
    const lists = checks
      .filter(({ outputs }) => outputs.changed)
      .map(async (check) => {
        const { objects } = await observeCheck(check, cache);
        return objects.map(
          (object) => [getFieldKey(check, object), computeFieldDigest(check, object, context)] as const,
        );
      });
    return { baseline: Object.fromEntries((await Promise.all(lists)).flat()) };
  },

  async observe(spec, cache, { id, history, isPreview }) {
    // A watch of an earlier step or item may not show the effect of the last command or Job yet.
    const checks = spec.checks.map((check) => ({ ...check, relistKey: isPreview ? undefined : id }));
    return { ...(await waitStep.observe({ ...spec, checks }, cache, history)), now: cache.now() };
  },

  plan(spec, observation, context) {
    const { state, history, isPreview } = context;
    const waits = observation.checkResults.flatMap(({ check, members }) =>
      members.flatMap((object): Wait[] => {
        const { changed } = check.outputs;
        if (!changed) return [];
        const isUnchanged = state?.baseline
          ? state.baseline[getFieldKey(check, object)] === computeFieldDigest(check, object, context)
          : isPreview;
        return isUnchanged ? [{ object: getDisplayName(object), state: `${changed.text} has not changed yet` }] : [];
      }),
    );
    const plan = mergePlans({ ...waitStep.plan(spec, observation, history), outputs: undefined }, { waits });
    if (hasWork(plan)) return { ...plan, state: state && { baseline: state.baseline } };
    return { ...plan, ...planStability(spec, observation, context) };
  },

  isPredictable: true,
};

function planStability(
  spec: WaitSpec,
  observation: TaskObservation,
  { state, history }: TaskContext<WaitState>,
): TaskPlan<WaitState> {
  const required = waitStep.getStability?.(spec, observation);
  if (!required) return {};
  const current = { runId: history.runId, fingerprint: computeDigest(required.fingerprint), since: observation.now };
  const stored = state?.stability;
  const stability = stored?.runId === current.runId && stored.fingerprint === current.fingerprint ? stored : current;
  const requeueAfterMs = stability.since + required.ms - observation.now;
  const text = `all conditions are met, but not yet for ${formatDuration(required.ms)}`;
  return {
    state: { ...state, stability },
    waits: requeueAfterMs > 0 ? [{ object: "stability", state: text, requeueAfterMs }] : [],
  };
}

function describeCheck(check: ObjectCheck): string {
  const { kind, namespace, names, selector, outputs } = check;
  const selection = names.length > 0 ? names.join(", ") : `objects${selector ? ` with ${selector}` : ""}`;
  const aspect = outputs.changed
    ? `a change to ${outputs.changed.text} of `
    : isDeletionCheck(check)
      ? "the deletion of "
      : "";
  return `${aspect}${kind} ${selection}${namespace ? ` in ${namespace}` : ""}`;
}

function getFieldKey({ outputs }: ObjectCheck, object: KubeObject): string {
  return computeDigest([getDisplayName(object), outputs.changed?.text]).slice(0, 10);
}

/** The record is not encrypted, and a field of a Secret may be guessable. */
function computeFieldDigest({ outputs: { changed } }: ObjectCheck, object: KubeObject, { id }: TaskContext): string {
  const values = changed ? findValues(object, changed) : [];
  return object.kind === "Secret"
    ? computeSlowHash(toCanonicalJson(values), id, 8)
    : computeDigest(values).slice(0, 12);
}
