// The step `patch` and the override `patch` of a procedure.
import type * as z from "zod";
import { parseSection, throwIfInvalid } from "../../config/schema.ts";
import { getDisplayName, getNamespacedName, type KubeObject, type MergePatch } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { createMergePatch, formatFieldPath, getFieldValue } from "../../lib/field-path.ts";
import { listLeaves } from "../../lib/plain-object.ts";
import { formatList } from "../../lib/text.ts";
import { type FieldTest, type TemporaryOverride, toObjectFields } from "../../reconciler/change.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import { createDeferrableError, getErrors, type Plan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { isSecretKind } from "../targets/kind.ts";
import type { Task, TaskConfigContext } from "../task.ts";
import { PATCH_SCOPE } from "./actions.ts";
import type { ObservedTarget, PatchObservation } from "./observe.ts";
import { planPatch } from "./plan.ts";
import { isAnnotationSafe, redactMessage } from "../../reconciler/redaction.ts";
import { type PatchSpec, resolvePatch } from "./resolve.ts";
import { patchSchema } from "./schema.ts";
import { changesSelectedLabel, observeSelection, planSelection, type SelectedObject } from "./selection.ts";

export const patchOverrideSchema = patchSchema.omit({ subresource: true, addFinalizers: true, removeFinalizers: true });

export const patchTask: Task<PatchSpec, SelectedObject[]> = {
  resolve: (config, context) => toSpec(parseSection(context.entry, patchSchema, config), context),
  describe: (spec) => `patch ${formatPaths(spec)} of ${describeTarget(spec)}`,
  observe: (spec, cache) => observeSelection(spec, cache),
  plan: (spec, selection, { history }) => planSelection(spec, selection, history),
  isPredictable: true,
};

export const patchOverrideTask: Task<PatchSpec, SelectedObject[]> = {
  ...patchTask,

  resolve(config, context) {
    const parsed = parseSection(context.entry, patchOverrideSchema, config);
    const spec = toSpec({ ...parsed, addFinalizers: [], removeFinalizers: [] }, context);
    throwIfInvalid(context.entry, [changesSelectedLabel(spec) && "an override may not change a label of its selector"]);
    return spec;
  },

  plan(spec, selection, { history }) {
    const plan = planSelection(spec, selection, history, planObjectOverride);
    // Without a target, the steps would run with nothing overridden.
    const diagnostics = plan.diagnostics.map((diagnostic) =>
      diagnostic.code === "patch/no-match"
        ? createDeferrableError("target/not-found", diagnostic.message, `Correct ${spec.entry}.selector.`, spec.entry)
        : diagnostic,
    );
    return { ...plan, diagnostics };
  },
};

function planObjectOverride(spec: PatchSpec, observation: PatchObservation, history: History): Plan {
  const plan = planPatch(spec, observation, history);
  const { target } = observation;
  return { ...plan, actions: [], ...(target && planOverride(spec, target, plan)) };
}

function toSpec(config: z.output<typeof patchSchema>, context: TaskConfigContext): PatchSpec {
  return { ...resolvePatch(config, context), isUnrecorded: true };
}

function describeTarget(spec: PatchSpec): string {
  const name = spec.name || `(${spec.selector})`;
  return `${spec.kind} ${getNamespacedName({ ...spec, name, apiVersion: "" })}`;
}

function formatPaths({ fields }: PatchSpec): string {
  return formatList(fields.map(({ path }) => formatFieldPath(path)).toSorted(), Infinity);
}

function planOverride(spec: PatchSpec, { object, edit, dryRuns }: ObservedTarget, plan: Plan): Partial<Plan> {
  const name = formatPaths(spec);
  const [action] = plan.actions;
  const isApplied = hasOverride(object, name);
  if (isApplied && edit.changed.length > 0)
    return { waits: [{ object: getDisplayName(object), state: `its ${name} has another override` }] };
  if (!isApplied && !action) return {};

  const [before, after] = [withMetadataMaps(object), withMetadataMaps(edit.patched)];
  const [patch, restore] = [createMergePatch(before, after), createMergePatch(after, before)];
  // The server may add defaults to a value, or omit it.
  const stored = dryRuns?.targetPatch.object ?? edit.patched;
  const expectedFields = listPatchedFields(patch).map(([path]): FieldTest => [
    path,
    getFieldValue(stored, path) ?? null,
  ]);
  if (mayExposeSecret(spec, [...listPatchedFields(restore), ...expectedFields], [object, stored])) {
    const message = `${spec.entry} cannot override ${name} of ${getDisplayName(object)}: an annotation stores the values, and they may be secret.`;
    const hint = "Use two patch steps instead: one that sets the values, and one that sets them back.";
    return { diagnostics: [...plan.diagnostics, createError("override/secret-value", message, hint, spec.entry)] };
  }
  const override: TemporaryOverride = {
    verb: "hold",
    ...toObjectFields(object),
    reason: action?.reason ?? name,
    scope: PATCH_SCOPE,
    values: action?.values,
    target: object,
    name,
    isDue: isApplied || getErrors(plan).length === 0,
    patch,
    restore,
    expectedFields,
  };
  return { overrides: [override] };
}

/** A patch that removed the whole map of labels or annotations would also remove the record of the override. */
function withMetadataMaps(object: KubeObject): MergePatch {
  const { labels = {}, annotations = {} } = object.metadata;
  return { ...object, metadata: { ...object.metadata, labels, annotations } };
}

/** An empty patch has no field. */
function listPatchedFields(patch: MergePatch): FieldTest[] {
  return listLeaves(patch).filter(([path]) => path.length > 0);
}

function mayExposeSecret(spec: PatchSpec, leaves: FieldTest[], objects: KubeObject[]): boolean {
  const text = JSON.stringify(
    leaves.filter(([path, value]) => value !== null && !isAnnotationSafe(path, value)).map(([, value]) => value),
  );
  if (text === "[]") return false;
  const fields = objects.flatMap((object) =>
    leaves.map(([path]) => path.reduceRight((child, key) => ({ [key]: child }), getFieldValue(object, path)) as object),
  );
  return spec.isSecret || isSecretKind(spec.kind) || redactMessage(text, fields, []) !== text;
}
