// Pulumi enforces `protect` only after a run's other writes, and not at all for state that was stored without it.
// This check covers both in the preflight.
import { isDataKind } from "../../integrations/argocd/application.ts";
import { getDisplayName, type ObjectRef } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { getEntryName, type StepArgs, type StoredResources } from "../../reconciler/step.ts";
import type { ManifestsOutputs, ManifestsSettings } from "./schema.ts";

export interface CheckArgs extends StepArgs {
  entry: string;
  refs: ObjectRef[];
  protectedObjects: string[];
  allowDataLoss: boolean;
  isRetained?: boolean;
}

/** Whether `ref` gets Pulumi's `protect`. A retained object is never deleted, and `protect` would keep it in state. */
export function isProtected(ref: ObjectRef, { allowDataLoss }: ManifestsSettings, isRetained = false): boolean {
  return isDataKind(ref) && !allowDataLoss && !isRetained;
}

/** An error for each stored entry that has a protected object which no entry of `declared` keeps. */
export function findProtectedDeletions(
  stored: StoredResources,
  declared: CheckArgs[],
  isDestroy: boolean,
): Diagnostic[] {
  const storedObjects = new Set(
    Object.entries(stored).map(([urn, { type }]) => `${type.split(":").at(-1)} ${urn.split("::").at(-1)}`),
  );
  const keptObjects = new Set(isDestroy ? [] : declared.flatMap(({ refs }) => refs.map(getDisplayName)));
  const deletedObjects = storedObjects.difference(keptObjects);
  return Object.values(stored).flatMap(({ outputs: { name, step, result = {} } }) => {
    if (step !== "manifests.check" || name === undefined) return [];
    const entry = getEntryName(name, step);
    const args = declared.find((other) => other.entry === entry);
    // In a destroy, a separate check ensures that `retain` equals its stored value.
    const isUnprotected = args?.allowDataLoss || (isDestroy && args?.isRetained);
    // The state of a release without `protect` has no protectedObjects.
    const { objects = [], protectedObjects = isUnprotected ? [] : objects.filter(hasDataKind) } =
      result as Partial<ManifestsOutputs>;
    const deleted = protectedObjects.filter((object) => deletedObjects.has(object));
    if (deleted.length === 0) return [];
    return createError(
      "manifest/protected",
      `This run would delete ${formatList(deleted)} of ${entry}, which discards data.`,
      `First run up with these objects in ${entry} and allowDataLoss: true, or retain: true to keep them in the cluster.`,
      entry,
    );
  });
}

function hasDataKind(displayName: string): boolean {
  return isDataKind({ kind: displayName.slice(0, displayName.indexOf(" ")) });
}
