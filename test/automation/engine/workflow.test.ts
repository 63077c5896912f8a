import { expect, test } from "vitest";
import { createFailedResult } from "../../../automation/engine/result.ts";
import { runWorkflow } from "../../../automation/engine/workflow.ts";

const plan = { format: 2, steps: {}, hmacKey: "saved" };

/** Lists each call as its phase, followed by the origin of its plan. */
async function listCalls({ isApproved, isUnchanged, failingPhase, ...workflow }) {
  const calls = [];
  const runPhase = async (phase, operation) => {
    calls.push([phase, operation.plan?.hmacKey].filter(Boolean).join(" "));
    return {
      ...createFailedResult(),
      result: phase === failingPhase ? "failed" : "succeeded",
      changes: isUnchanged ? {} : { update: 1 },
      approvals: { steps: {}, hmacKey: "previewed" },
    };
  };
  const approve = async () => {
    calls.push("approve");
    if (!isApproved) throw new Error("declined");
  };
  await runWorkflow(runPhase, {
    verb: "up",
    ...workflow,
    approve: isApproved === undefined ? undefined : approve,
  }).catch(({ message }) => calls.push(message));
  return calls.join(", ");
}

test.for([
  [{}, "apply"],
  [{ plan }, "check saved, apply saved"],
  [{ plan, failingPhase: "check" }, "check saved"],
  [{ isApproved: true }, "preview, approve, check previewed, apply previewed"],
  [{ isApproved: true, plan }, "preview saved, approve, check previewed, apply previewed"],
  [{ isApproved: true, failingPhase: "preview" }, "preview"],
  [{ isApproved: false }, "preview, approve, declined"],
  [{ isApproved: false, isUnchanged: true }, "preview, apply previewed"],
  [{ isApproved: false, isUnchanged: true, skipsUnchanged: true }, "preview"],
  [{ verb: "destroy", requiresPreview: true }, "preview, apply"],
  [{ verb: "destroy", isApproved: false, isUnchanged: true }, "preview, approve, declined"],
  [{ verb: "destroy", isApproved: true }, "preview, approve, check previewed, apply previewed"],
])("the workflow %j runs: %s", async ([workflow, expected]) => expect(await listCalls(workflow)).toBe(expected));
