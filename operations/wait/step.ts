import { listConditions } from "../../kubernetes/status/compute.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { hasWork, mergePlans } from "../../reconciler/plan.ts";
import type { Step } from "../../reconciler/step.ts";
import { isSecretKind } from "../targets/kind.ts";
import { observeCheck } from "./observe.ts";
import { type CheckResult, collectOutputs, planCheck } from "./plan.ts";
import type { WaitSpec } from "./resolve.ts";
import { observeProbe, planProbe, type ProbeResult } from "./webhook-probe.ts";

export interface WaitObservation {
  checkResults: CheckResult[];
  /** In the order of `WaitSpec.probes`. Empty until every check passes. */
  probeResults: ProbeResult[];
}

const SKIPPED_PROBE = { skipReason: "not probed until the objects are ready" };

export const waitStep: Step<WaitSpec, WaitObservation> = {
  isReadOnly: true,

  async observe({ checks, probes }, cache) {
    const checkResults = await Promise.all(
      checks.map(async (check) => planCheck(check, await observeCheck(check, cache))),
    );
    // Dry runs have to be polled, so they start only when the watched objects are ready.
    if (hasWork(mergePlans(...checkResults))) return { checkResults, probeResults: [] };
    return { checkResults, probeResults: await Promise.all(probes.map((probe) => observeProbe(probe, cache))) };
  },

  plan({ probes }, { checkResults, probeResults }) {
    const probePlans = probes.map((probe, index) => planProbe(probe, probeResults[index] ?? SKIPPED_PROBE));
    const plan = mergePlans(...checkResults, ...probePlans);
    if (hasWork(plan)) return plan;
    const secrets = checkResults.filter(({ check }) => isSecretKind(check.kind)).flatMap(collectOutputs);
    const outputs = checkResults.filter(({ check }) => !isSecretKind(check.kind)).flatMap(collectOutputs);
    if (secrets.length > 0) outputs.push(["secrets", Object.fromEntries(secrets)]);
    return { ...plan, outputs: Object.fromEntries(outputs) };
  },

  getStability({ stableFor }, { checkResults }) {
    if (!stableFor) return undefined;
    // The timestamps reveal a condition that changed and changed back between two observations.
    const states = checkResults
      .flatMap(({ members }) => members)
      .map((object) => [object.metadata.uid, listConditions(object).map((item) => item.lastTransitionTime)].join());
    return { ms: toMilliseconds(stableFor), fingerprint: states.toSorted().join() };
  },
};
