// The step `delete` of a procedure. It deletes the objects that exist when it starts, and ignores their replacements.
import { parseSection } from "../../config/schema.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { formatSelector } from "../../kubernetes/selector.ts";
import { formatList } from "../../lib/text.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import { getErrors } from "../../reconciler/plan.ts";
import type { Task } from "../task.ts";
import { type DeleteObservation, observeDelete } from "./observe.ts";
import { planDelete } from "./plan.ts";
import { deleteSchema, type DeleteSpec } from "./schema.ts";

interface DeleteState {
  /** The digest of the keys that select the objects. */
  selection: string;
  /** The first digits of each object's UID. */
  uids: string[];
}

const UID_PREFIX_LENGTH = 13;

export const deleteTask: Task<DeleteSpec, DeleteObservation, DeleteState> = {
  resolve: (config, { entry }) => ({ ...parseSection(entry, deleteSchema, config), entry, allowsRecreation: true }),
  describe,
  observe: observeDelete,

  plan(spec, observation, { state: storedState, history }) {
    const { kind, apiVersion, namespace, allNamespaces, names, selector } = spec;
    const { targets } = observation;
    const selection = computeDigest([kind, apiVersion, namespace, allNamespaces, names, selector]).slice(0, 8);
    const isStarted = storedState?.selection === selection;
    const state = isStarted ? storedState : { selection, uids: targets?.objects.map(getUidPrefix).toSorted() ?? [] };
    const uids = new Set(state.uids);
    const objects = targets?.objects.filter((object) => uids.has(getUidPrefix(object))) ?? [];
    const plan = planDelete(spec, { ...observation, targets: targets && { ...targets, objects } }, history);
    const hasStarted = isStarted || (plan.actions.length + plan.waits.length > 0 && getErrors(plan).length === 0);
    if (names?.length) return { ...plan, state: hasStarted ? state : undefined };
    // Earlier tasks may replace the selected objects.
    const scope = describe(spec);
    return {
      ...plan,
      state: hasStarted ? state : undefined,
      actions: plan.actions.map((action) => ({
        ...action,
        scope,
        implies: action.implies?.map((change) => ({ ...change, scope })),
      })),
      allowances: [{ scope, text: `${scope}, as they are after the earlier steps`, isOnlyIfDeferred: true }],
    };
  },

  isPredictable: true,
};

function describe({ kind, namespace, allNamespaces, names, selector }: DeleteSpec): string {
  const selection = names?.length ? formatList(names) : `objects with ${formatSelector(selector)}`;
  return `delete ${kind} ${selection}${allNamespaces ? " in any namespace" : namespace ? ` in ${namespace}` : ""}`;
}

/** An object that an earlier task will create has no UID in a preview. */
function getUidPrefix({ metadata }: KubeObject): string {
  return String(metadata.uid).slice(0, UID_PREFIX_LENGTH);
}
