// The hub's webhook compares each taint with the first stored taint of the same key. An unchanged taint must keep its
// `timeAdded`, and a new or changed taint must have none.
import { throwError } from "../../lib/diagnostics.ts";
import type { Taint } from "./api.ts";

export const HUB_TAINT_KEYS = ["unreachable", "unavailable"].map((key) => `cluster.open-cluster-management.io/${key}`);

export interface TaintEdit {
  taints: Taint[];
  isUpdated: boolean;
}

export function findTaint(
  cluster: { spec?: { taints?: Taint[] | null } } | null | undefined,
  key: string,
): Taint | undefined {
  return cluster?.spec?.taints?.find((taint) => taint.key === key);
}

/** Ignores `timeAdded`. */
export function isTaintEqual(a: Taint, b: Taint): boolean {
  return a.key === b.key && (a.value ?? "") === (b.value ?? "") && a.effect === b.effect;
}

/** Returns a copy of `taints` in which the new taint is the only taint with its key. */
export function addTaint(taints: Taint[] | null | undefined, { key, value, effect }: Taint): TaintEdit {
  const otherTaints = removeTaints(taints, key).taints;
  const desired = { key, ...(value && { value }), effect };
  const [existing, ...duplicates] = taints?.filter((taint) => taint.key === key) ?? [];
  if (!taints || !existing) return { taints: [...otherTaints, desired], isUpdated: true };
  const isEqual = isTaintEqual(existing, desired);
  const updated = otherTaints.toSpliced(taints.indexOf(existing), 0, isEqual ? existing : desired);
  return { taints: updated, isUpdated: !isEqual || duplicates.length > 0 };
}

/** Returns a copy of `taints` without `targets`, which are matched by key alone. */
export function removeTaints(taints: Taint[] | null | undefined, ...targets: (string | Taint)[]): TaintEdit {
  const keys = targets.map((target) => (typeof target === "string" ? target : target.key));
  const hubKey = keys.find((key) => HUB_TAINT_KEYS.includes(key));
  if (hubKey) throwError("fleet/invalid-argument", `The hub manages the taint ${hubKey}.`, "Use another key.");
  const remaining = (taints ?? []).filter(({ key }) => !keys.includes(key));
  return { taints: remaining, isUpdated: remaining.length < (taints ?? []).length };
}

/** Sets the `desired` taints, and removes the taints of `ownedKeys` that are no longer desired. */
export function mergeTaints(live: Taint[] | undefined, desired: Taint[], ownedKeys: string[] = []): TaintEdit {
  let edit = removeTaints(live, ...ownedKeys.filter((key) => !desired.some((taint) => taint.key === key)));
  for (const taint of desired) {
    const { taints, isUpdated } = addTaint(edit.taints, taint);
    edit = { taints, isUpdated: isUpdated || edit.isUpdated };
  }
  return edit;
}

export function formatTaint({ key, value, effect }: Taint): string {
  return `${key}${value ? `=${value}` : ""}:${effect}`;
}
