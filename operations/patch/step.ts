import { mergePlans } from "../../reconciler/plan.ts";
import type { Step } from "../../reconciler/step.ts";
import { getTargetType } from "./field-ownership.ts";
import { planUndo } from "./plan.ts";
import type { PatchSpec } from "./resolve.ts";
import { observeSelection, planSelection, type SelectedObject } from "./selection.ts";

export const patchStep: Step<PatchSpec, SelectedObject[]> = {
  observe: (spec, cache, history) => observeSelection(spec, cache, false, history),
  plan: planSelection,
  undo: {
    observe: (spec, cache, history) => observeSelection(spec, cache, true, history),
    plan: (_, selection: SelectedObject[], history) =>
      mergePlans(...selection.map(({ spec, observation }) => planUndo(spec, observation, history))),
    isPredictable: true,
    onOverrideConflict: "fail",
  },
  isPredictable: true,
  isUndoSafeBeforeRun: true,
  // The subject omits the selector: the step itself restores the objects that a new selector does not match.
  getSubject: (spec) =>
    [getTargetType(spec), spec.namespace, spec.name, ...(spec.subresource ? [spec.subresource] : [])].join(" "),
  onDestroy: "the previous values are restored, except in fields that have changed since the patch",
};
