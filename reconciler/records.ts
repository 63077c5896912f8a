// Data that a step needs after it has deleted the objects concerned. A ConfigMap stores it, so empty state loses nothing.
import { ignoreForbidden } from "../kubernetes/api-error.ts";
import { SYSTEM_NAMESPACE } from "../kubernetes/client.ts";
import { CONFIG_MAP, type DataObject } from "../kubernetes/kinds.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  getDisplayName,
  type KubeObject,
  type ObjectRef,
} from "../kubernetes/objects.ts";
import { throwError } from "../lib/diagnostics.ts";
import { parseJson } from "../lib/json.ts";
import type { Action } from "./change.ts";

const FORMAT = 1;

export interface ClusterRecord<Value> {
  ref: ObjectRef;
  object?: DataObject;
  value?: Value;
}

/**
 * Until the state namespace has the record, its value is read from `kube-system`. The next write copies the value.
 * With `isFallbackOptional`, an identity that may not read `kube-system` has no value there.
 */
export async function readRecord<Value>(
  cache: ObjectCache,
  name: string,
  { isFallbackOptional = false } = {},
): Promise<ClusterRecord<Value>> {
  const ref = { ...CONFIG_MAP, namespace: cache.client.stateNamespace, name: `pulumi-runbooks-${name}` };
  const object = await cache.get<DataObject>(ref);
  const readFallback = (): Promise<DataObject | undefined> => cache.get({ ...ref, namespace: SYSTEM_NAMESPACE });
  const source = object ?? (await (isFallbackOptional ? readFallback().catch(ignoreForbidden) : readFallback()));
  return { ref, object, value: source && decodeRecord<Value>(source.data?.record ?? "", source) };
}

export function buildRecordAction<Value>({ ref, object }: ClusterRecord<Value>, value: Value, reason: string): Action {
  const data = { record: encodeRecord(value) };
  const change = object ? buildPatchRequest(object, { data }) : buildCreateRequest(ref, { data });
  return { verb: "write", object: getDisplayName(ref), reason, isDue: true, change };
}

export function encodeRecord(value: unknown): string {
  return JSON.stringify({ format: FORMAT, value });
}

/** `source` is the object that stores `text`, or its display name. */
export function decodeRecord<Value>(text: string, source: KubeObject | string): Value {
  const record = parseJson(text) as { format: number; value: Value } | undefined;
  if (record?.format === FORMAT) return record.value;
  const object = typeof source === "string" ? source : getDisplayName(source);
  const message = `The record of pulumi-runbooks on ${object} was edited, or comes from a later release.`;
  throwError("record/unreadable", message, "Use that release, or remove the record and run again.", object);
}

/** Formats `timeMs` without fractional seconds, as Kubernetes does, so that both forms compare as strings. */
export function toKubernetesTimestamp(timeMs: number): string {
  return new Date(timeMs).toISOString().replace(/\.\d+/, "");
}
