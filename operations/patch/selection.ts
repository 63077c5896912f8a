// Applies a patch to the object that `name` names, or to each object that `selector` matches.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { matchesSelector } from "../../kubernetes/selector.ts";
import { createWarning } from "../../lib/diagnostics.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { resolveKind, validateScope } from "../targets/kind.ts";
import { listMissingNames } from "../targets/missing.ts";
import { PATCH_SCOPE } from "./actions.ts";
import { getOwner, isSameEntry } from "./field-ownership.ts";
import { observePatch, observeUndo, type PatchObservation } from "./observe.ts";
import { planPatch, planUndo } from "./plan.ts";
import type { PatchSpec } from "./resolve.ts";
import { isValuesSecret, listOwners } from "./store.ts";

export interface SelectedObject {
  /** The patch for this object alone. */
  spec: PatchSpec;
  observation: PatchObservation;
  /** The entry has patched the object, and no longer selects it. */
  isReleased?: boolean;
}

export async function observeSelection(
  spec: PatchSpec,
  cache: ObjectCache,
  isUndo = false,
  history?: History,
): Promise<SelectedObject[]> {
  const observeObject = async (
    objectSpec: PatchSpec,
    isReleased: boolean,
    object?: KubeObject,
  ): Promise<SelectedObject> => {
    const observation = await (isReleased ? observeUndo : observePatch)(objectSpec, cache, object, history);
    return { spec: objectSpec, observation, isReleased };
  };
  const { selector, namespace } = spec;
  if (selector === undefined) return [await observeObject(spec, isUndo)];
  const { servedKind } = await resolveKind(cache, spec);
  if (!servedKind || validateScope(spec, servedKind)) return [await observeObject(spec, isUndo)];

  const owner = getOwner(spec);
  const isPatched = (object: KubeObject): boolean =>
    listOwners(object).some((recorded) => isSameEntry(recorded, owner));
  const scope = { apiVersion: servedKind.apiVersion, kind: servedKind.kind, namespace };
  // A patched object that has lost its label must be restored, so the metadata of all objects is listed too.
  const [matches, allMetadata] = await Promise.all([
    isUndo ? [] : cache.list({ ...scope, selector }),
    cache.list({ ...scope, isMetadataOnly: true, omit: ["metadata.managedFields"] }),
  ]);
  const otherNames = listMissingNames(
    allMetadata.filter(isPatched).map(({ metadata }) => metadata.name),
    matches,
  );
  const others = await cache.getAll(otherNames.map((name) => ({ ...scope, name })));
  const objects = [...matches, ...others].sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1));
  const selected = objects.flatMap((object) => {
    const isSelected =
      matchesSelector(selector, object.metadata.labels) || (isPatched(object) && changesSelectedLabel(spec));
    if (isValuesSecret(object) || !(isPatched(object) || (isSelected && !isUndo))) return [];
    return observeObject({ ...spec, name: object.metadata.name }, isUndo || !isSelected, object);
  });
  return Promise.all(selected);
}

/** Such a patch makes its own targets stop matching. Restoring them would make them match again. */
export function changesSelectedLabel({ fields, selector = "" }: PatchSpec): boolean {
  const words = new Set<unknown>(selector.split(/[\s,=!<>()]+/));
  return fields.some(
    ({ path }) => path[0] === "metadata" && path[1] === "labels" && (path.length === 2 || words.has(path[2])),
  );
}

export function planSelection(
  spec: PatchSpec,
  selection: SelectedObject[],
  history: History,
  planObject = planPatch,
): Plan {
  const plan = mergePlans(
    ...selection.map(({ spec, observation, isReleased }) =>
      (isReleased ? planUndo : planObject)(spec, observation, history),
    ),
  );
  if (spec.selector === undefined) return plan;
  const targets = `${spec.kind} objects with ${spec.selector}${spec.namespace ? ` in ${spec.namespace}` : ""}`;
  const hint = "Check the selector, unless such objects are created later.";
  const warning = createWarning("patch/no-match", `${spec.entry} matches no ${targets}.`, hint, spec.entry);
  return {
    ...plan,
    diagnostics: selection.every(({ isReleased }) => isReleased) ? [...plan.diagnostics, warning] : plan.diagnostics,
    allowances: [
      { scope: PATCH_SCOPE, text: `change the ${targets} after earlier entries have run`, isOnlyIfDeferred: true },
    ],
  };
}
