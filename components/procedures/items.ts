// Selects the items of `forEach`.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, isTerminating, type KubeObject } from "../../kubernetes/objects.ts";
import { resolveIntOrPercent } from "../../lib/int-or-percent.ts";
import { buildUnservedKindError, resolveKind, validateScope } from "../../operations/targets/kind.ts";
import { listMissingNames } from "../../operations/targets/missing.ts";
import { findValues, stringifyValue } from "../../operations/wait/json-path.ts";
import { createDeferrableError, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { Item, ItemProgress, Run } from "./record.ts";
import type { ProcedureSettings } from "./settings.ts";

export interface Selection {
  /** Undefined without `forEach`. */
  objects?: KubeObject[];
  errors: PlanDiagnostic[];
}

const SINGLE_ITEM: Item = { key: "", values: {} };

/** With `run`, the selection has only the objects that can start next. */
export async function observeSelection(settings: ProcedureSettings, cache: ObjectCache, run?: Run): Promise<Selection> {
  const { entry, forEach } = settings;
  if (!forEach) return { errors: [] };
  const { namespace, selector, names, allNamespaces, values } = forEach;
  const target = { ...forEach, entry: `${entry}.forEach` };
  const { servedKind, similarKind } = await resolveKind(cache, target);
  if (!servedKind) return { objects: [], errors: [buildUnservedKindError(target, similarKind)] };
  const scopeError = allNamespaces ? undefined : validateScope(target, servedKind);
  if (scopeError) return { objects: [], errors: [scopeError] };
  const { apiVersion, kind } = servedKind;
  const isMetadataOnly = Object.keys(values).length === 0;
  const query = { apiVersion, kind, namespace, selector, isMetadataOnly, omit: ["metadata.managedFields"] };
  const nameSet = names && new Set(names);
  const isSelected = (object: KubeObject): boolean =>
    !isTerminating(object) && nameSet?.has(object.metadata.name) !== false;
  if (!run) return { objects: (await cache.list(query)).filter(isSelected), errors: [] };
  const objects = await cache.listPage(query, {
    after: run.cursor?.slice(`${kind} `.length) ?? "",
    maxCount: getMaxActiveCount(settings, run),
    filter: (object) => isSelected(object) && !(object.metadata.creationTimestamp > run.createdUntil),
  });
  return { objects, errors: [] };
}

export function createRun(
  { entry, context, digests }: ProcedureSettings,
  { objects }: Selection,
  stateNamespace: string,
): Run {
  const timestamps = (objects ?? []).map(({ metadata }) => metadata.creationTimestamp);
  return {
    procedureId: `${entry} in Namespace ${stateNamespace}`,
    stack: context.stack,
    stackId: context.stackId,
    digests,
    itemCount: objects?.length ?? 1,
    finishedCount: 0,
    createdUntil: timestamps.reduce((latest, timestamp) => (timestamp > latest ? timestamp : latest), ""),
    activeItems: [],
    overrideScopes: [],
  };
}

/** The errors that prevent a new run. A mistyped selector must not use up the token. */
export function checkSelection(
  { entry, forEach }: ProcedureSettings,
  { objects, errors }: Selection,
): PlanDiagnostic[] {
  if (!objects || errors.length > 0) return errors;
  const path = `${entry}.forEach`;
  const missingNames = listMissingNames(forEach?.names, objects);
  const selections =
    missingNames.length === 0 && objects.length === 0 ? [""] : missingNames.map((name) => ` named ${name}`);
  return selections.map((selection) =>
    createDeferrableError(
      "procedure/no-items",
      `${path} selects no ${forEach?.kind}${selection}.`,
      "Correct its namespace, selector or names.",
      path,
    ),
  );
}

/** The first `maxCount` items that have not started, in order. */
export function listPendingItems(
  { entry, forEach }: ProcedureSettings,
  { objects }: Selection,
  { cursor, createdUntil }: Run,
  maxCount = Infinity,
): { items: ItemProgress[]; errors: PlanDiagnostic[] } {
  const errors: PlanDiagnostic[] = [];
  if (maxCount <= 0) return { items: [], errors };
  if (!objects) return { items: cursor === undefined ? [startItem(SINGLE_ITEM)] : [], errors };
  const items = objects
    .map((object) => ({ object, key: getDisplayName(object) }))
    .filter(({ object, key }) => key > (cursor ?? "") && !(object.metadata.creationTimestamp > createdUntil))
    .toSorted((first, second) => (first.key < second.key ? -1 : 1))
    .slice(0, maxCount)
    .map(({ object, key }) => {
      const { name, namespace = "" } = object.metadata;
      const values: Item["values"] = { name, namespace, kind: object.kind };
      for (const [valueName, text] of Object.entries(forEach?.values ?? {})) {
        const [value] = findValues(object, { text });
        values[valueName] = value === undefined ? "" : stringifyValue(value);
        const path = `${entry}.forEach.values.${valueName}`;
        if (value === undefined)
          errors.push(
            createDeferrableError(
              "procedure/missing-value",
              `${path}: ${key} has no ${text}.`,
              "Correct the JSONPath, or exclude the item.",
              key,
            ),
          );
      }
      return startItem({ key, values });
    });
  return { items, errors };
}

export function getMaxActiveCount({ forEach }: ProcedureSettings, { itemCount }: Run): number {
  return Math.max(resolveIntOrPercent(String(forEach?.maxUnavailable ?? 1), itemCount), 1);
}

function startItem(item: Item): ItemProgress {
  return { ...item, overrideIndex: 0, stepIndex: 0, overrideKeys: [], states: {} };
}
