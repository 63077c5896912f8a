// A ConfigMap records the start and the end of the upgrade, so that a stack with empty state can read the progress.
import { CONFIG_MAP, type DataObject } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  getDisplayName,
  type ObjectRef,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { parseJson } from "../../lib/json.ts";
import type { Action } from "../../reconciler/change.ts";

const FORMAT = "1";

interface Start {
  startedAt: string;
  /** The resources of the retired Applications. After the deletion of those Applications, this is the only list. */
  inventory: ObjectRef[];
}

export type UpgradeRecord = Start & { object: DataObject; endedAt?: string };

export async function readUpgradeRecord(cache: ObjectCache, namespace: string): Promise<UpgradeRecord | undefined> {
  const object = await cache.get<DataObject>(getRecordRef(namespace));
  if (!object) return undefined;
  const { format, startedAt, endedAt, inventory: inventoryJson } = object.data ?? {};
  const inventory = inventoryJson && (parseJson(inventoryJson) as ObjectRef[] | undefined);
  if (format === FORMAT && startedAt && inventory) return { object, startedAt, endedAt, inventory };
  const name = getDisplayName(object);
  const hint = "Use that release, or delete the ConfigMap and run again.";
  throwError("record/unreadable", `${name} was edited, or was written by a later release.`, hint, name);
}

export function buildStartRecordAction(namespace: string, record: UpgradeRecord | undefined, start: Start): Action {
  const { startedAt, inventory } = start;
  const data = { format: FORMAT, startedAt, inventory: JSON.stringify(inventory) };
  const change = record
    ? buildPatchRequest(record.object, { data: { ...data, endedAt: null } })
    : buildCreateRequest(getRecordRef(namespace), { data });
  return buildWriteAction(change, "the start of the upgrade, and nginx's objects");
}

/** Without `record`, the action is only for the preview, and must not be due. */
export function buildEndRecordAction(namespace: string, record: UpgradeRecord | undefined, endedAt: string): Action {
  const body = { data: { endedAt } };
  const change: WriteRequest = record
    ? buildPatchRequest(record.object, body)
    : { verb: "patch", ref: getRecordRef(namespace), body };
  return buildWriteAction(change, "the end of the upgrade, and of its allowances");
}

/** The timestamps differ between a preview and `up`, so an approved plan binds no values. */
function buildWriteAction(change: WriteRequest, reason: string): Action {
  return { verb: "write", object: getDisplayName(change.ref), reason, values: {}, isDue: true, change };
}

function getRecordRef(namespace: string): ObjectRef {
  return { ...CONFIG_MAP, namespace, name: "pulumi-runbooks-edge-upgrade" };
}
