// Builds the writes that apply an edit and store its records. One write changes both the fields and the annotation. Keys
// are added to the values Secret before that write and removed after it, so a crash never loses a previous value.
import { isDeepStrictEqual } from "node:util";
import type { DataObject } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  buildPatchRequest,
  type KubeObject,
  type MergePatch,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { createMergePatch } from "../../lib/field-path.ts";
import { identifyItems } from "./list-items.ts";
import type { FieldOwner, FieldRecord } from "./record.ts";
import {
  type Annotation,
  encodeValues,
  needsSecret,
  type PatchRecordStore,
  RECORD_ANNOTATION,
  RECORD_FORMAT,
  type SecretState,
} from "./store.ts";
import { type Subresource, toSubresourceWrite } from "./subresource.ts";

type SecretData = Record<string, string>;

/** In the order in which they are applied. */
export interface StoreWrites {
  addValues?: WriteRequest;
  /** Changes the fields and the annotation. */
  targetPatch?: WriteRequest;
  removeValues?: WriteRequest;
  /** Set if an interrupted undo has left only the Secret and an empty annotation. */
  removeAnnotation?: WriteRequest;
}

/** The writes that turn `store.object` into `patched`, and `store.records` into `records`. */
export function buildStoreWrites(
  store: PatchRecordStore,
  patched: KubeObject,
  records: FieldRecord[],
  owner: FieldOwner,
): StoreWrites {
  const { object, annotation, secret, isFormat1, readError } = store;
  const writer = `${owner.entry} in ${owner.stack}`;
  const isChanged = isFormat1 || !isDeepStrictEqual(object, patched) || !areSameRecords(store.records, records);
  const data = { ...secret?.data };
  const encoded = isChanged ? assignKeys(store, identifyItems(patched, records), data) : (annotation?.records ?? []);
  const state = getNextSecretState(store, encoded, writer);
  // The annotation outlives the Secret, so that the run after a crash finds the Secret and deletes it.
  const isObsolete = encoded.length === 0 && !(state && (secret ?? readError));
  const nextAnnotation: Annotation = { format: RECORD_FORMAT, records: encoded, secret: state };

  const writes: StoreWrites = { addValues: buildAddValuesRequest(store, data) };
  if (isChanged || (annotation && isObsolete))
    writes.targetPatch = buildTargetPatchRequest(object, patched, isObsolete ? undefined : nextAnnotation);
  if (secret && state?.writer === writer) writes.removeValues = buildRemoveValuesRequest(secret, data, encoded, state);
  if (encoded.length === 0 && writes.removeValues && !writes.targetPatch)
    writes.removeAnnotation = buildTargetPatchRequest(object, patched, undefined);
  return writes;
}

export function buildUnrecordedWrites(object: KubeObject, patched: KubeObject, subresource?: Subresource): StoreWrites {
  if (isDeepStrictEqual(object, patched)) return {};
  const patch = buildPatchRequest(object, createMergePatch({ ...object }, { ...patched }));
  return { targetPatch: subresource ? toSubresourceWrite(patch, subresource, patched) : patch };
}

function getNextSecretState(store: PatchRecordStore, records: FieldRecord[], writer: string): SecretState | undefined {
  const { object, annotation, secret, secretRef, isFormat1 } = store;
  const hasOtherKeys = listKeys(records).symmetricDifference(listKeys(annotation?.records ?? [])).size > 0;
  if (!hasOtherKeys && !(isFormat1 && secret)) return annotation?.secret;
  const namespace = object.metadata.namespace ? undefined : secretRef.namespace;
  return { generation: getNextGeneration(store), writer, namespace };
}

function buildAddValuesRequest(
  { object, secret, secretRef }: PatchRecordStore,
  data: SecretData,
): WriteRequest | undefined {
  const added = createMergePatch(secret?.data ?? {}, data);
  if (Object.keys(added).length === 0) return undefined;
  if (secret) return buildPatchRequest(secret, { data: added });
  const { apiVersion, kind } = object;
  const { name, uid } = object.metadata;
  return buildCreateRequest(secretRef, { metadata: { ownerReferences: [{ apiVersion, kind, name, uid }] }, data });
}

function buildRemoveValuesRequest(
  secret: DataObject,
  data: SecretData,
  records: FieldRecord[],
  { generation }: SecretState,
): WriteRequest | undefined {
  const usedKeys = listKeys(records);
  // A key of the next generation may belong to the pending target patch of a concurrent entry.
  const unusedKeys = Object.keys(data).filter(
    (key) => !usedKeys.has(key) && (records.length === 0 || getGeneration(key) !== generation + 1),
  );
  if (unusedKeys.length === Object.keys(data).length) return buildDeleteRequest(secret);
  if (unusedKeys.length === 0) return undefined;
  return buildPatchRequest(secret, { data: Object.fromEntries(unusedKeys.map((key) => [key, null])) });
}

function buildTargetPatchRequest(
  object: KubeObject,
  patched: KubeObject,
  annotation: Annotation | undefined,
): WriteRequest {
  const patch: MergePatch = createMergePatch({ ...object }, { ...patched });
  // If the edit removes the last annotation, `patch` would remove the whole map, and the record with it.
  const changes = createMergePatch(object.metadata.annotations ?? {}, patched.metadata.annotations ?? {});
  const annotations = { ...changes, [RECORD_ANNOTATION]: annotation ? JSON.stringify(annotation) : null };
  return buildPatchRequest(object, { ...patch, metadata: { ...patch.metadata, annotations } });
}

/** Ignores the order of the records, undefined properties, Secret keys and item identities. */
function areSameRecords(first: FieldRecord[], second: FieldRecord[]): boolean {
  const normalizeRecord = (record: FieldRecord): unknown =>
    JSON.parse(JSON.stringify({ ...record, key: undefined, items: undefined }));
  return isDeepStrictEqual(new Set(first.map(normalizeRecord)), new Set(second.map(normalizeRecord)));
}

function getGeneration(key: string): number {
  return Number.parseInt(key) || 0;
}

function getNextGeneration({ annotation }: PatchRecordStore): number {
  return (annotation?.secret?.generation ?? 0) + 1;
}

/** Returns `records` without the values that may be secret, and adds those to `data` under keys of the next generation. */
function assignKeys(store: PatchRecordStore, records: FieldRecord[], data: SecretData): FieldRecord[] {
  const generation = getNextGeneration(store);
  return records.map((located): FieldRecord => {
    const record = { ...located, isItemLost: undefined };
    if (record.hasNoValues) return record.key ? { ...record, hasNoValues: undefined } : record;
    if (!needsSecret(record)) return { ...record, key: undefined };
    const content = encodeValues(record);
    let key = Object.keys(data).find(
      (other) => data[other] === content && (other === record.key || getGeneration(other) === generation),
    );
    for (let index = 0; key === undefined; index++) if (!data[`${generation}.${index}`]) key = `${generation}.${index}`;
    data[key] = content;
    return { ...record, key, value: undefined, before: undefined };
  });
}

function listKeys(records: FieldRecord[]): Set<string> {
  return new Set(records.flatMap(({ key }) => key ?? []));
}
