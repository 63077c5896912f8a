// Reads and decodes the field records of an object. An annotation on the object lists the records. Values that may be
// secret are in a separate Secret, the "values Secret", under keys to which the records refer.
import { ApiError } from "../../kubernetes/api-error.ts";
import { type DataObject, decodeSecretValue, hasKind, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { KubeObject, ObjectRef } from "../../kubernetes/objects.ts";
import { formatFieldPath } from "../../lib/field-path.ts";
import { parseJson } from "../../lib/json.ts";
import { decodeOwner } from "../../reconciler/ownership.ts";
import { decodeRecord } from "../../reconciler/records.ts";
import type { FieldOwner, FieldRecord } from "./record.ts";
import { isAnnotationSafe } from "../../reconciler/redaction.ts";

export const RECORD_ANNOTATION = "pulumi-runbooks/patches";
export const RECORD_FORMAT = 2;
/** In format 1, the key of the Secret that stores all records of a patched Secret. */
const FORMAT_1_KEY = "record";

/** The state of the values Secret, as of the last write that changed which of its keys are in use. */
export interface SecretState {
  /** The number of such writes. A key starts with the generation for which it was added. */
  generation: number;
  /** The entry that made the last such write. That entry removes the unused keys. */
  writer: string;
  /** Set for a cluster-scoped target. */
  namespace?: string;
}

export interface Annotation {
  format: typeof RECORD_FORMAT;
  records: FieldRecord[];
  secret?: SecretState;
}

type Format1Record = Omit<FieldRecord, "owners"> & { owner: string };

export interface PatchRecordStore {
  object: KubeObject;
  records: FieldRecord[];
  /** Undefined if the object has no annotation, or an annotation of format 1. */
  annotation?: Annotation;
  isFormat1: boolean;
  secretRef: ObjectRef;
  /** Undefined if the Secret does not exist or was not read. */
  secret?: DataObject;
  /** Set if reading the Secret is forbidden. */
  readError?: ApiError;
}

function getValuesSecretName(targetUid: string | undefined): string {
  return `pulumi-runbooks-${targetUid}`;
}

/** Reads only the kind and the metadata: the name contains the UID of the target, which owns the Secret. */
export function isValuesSecret({ kind, metadata }: KubeObject): boolean {
  const owners = metadata.ownerReferences ?? [];
  return kind === "Secret" && owners.some(({ uid }) => metadata.name === getValuesSecretName(uid));
}

/** Whether `text` is an annotation of format 1 with a value that belongs in the values Secret. */
export function hasExposedValues(text = ""): boolean {
  const { format, value } = (parseJson(text) ?? {}) as { format?: number; value?: Format1Record[] };
  return format === 1 && Array.isArray(value) && value.some(needsSecret);
}

export function needsSecret({ path, value, before, isSecret }: Omit<FieldRecord, "owners">): boolean {
  const isFinalizer = path[1] === "finalizers";
  const isSensitive = (item: unknown): boolean => (isSecret && !isFinalizer) || !isAnnotationSafe(path, item);
  return [value, before].some((item) => item !== undefined && isSensitive(item));
}

function decodeFormat1(text: string, source: KubeObject): FieldRecord[] {
  return decodeRecord<Format1Record[]>(text, source).map(({ owner, ...record }) => {
    const { entry = owner, stack } = decodeOwner(owner);
    return { ...record, owners: [{ entry, stack }], isSecret: hasKind(source, SECRET) || undefined };
  });
}

/** `kubectl rollout undo` can restore an annotation whose keys were reused, so each stored value names its field. */
function getFieldId({ path }: FieldRecord): string {
  return formatFieldPath(path.filter((segment) => typeof segment !== "number"));
}

export function encodeValues(record: FieldRecord): string {
  const { value, before } = record;
  return Buffer.from(JSON.stringify({ field: getFieldId(record), value, before })).toString("base64");
}

function decodeValues(record: FieldRecord, secret: DataObject | undefined): FieldRecord {
  if (!record.key) return record;
  const text = decodeSecretValue(secret, record.key).toString();
  const { field, value, before } = (parseJson(text) ?? {}) as { field?: string; value?: unknown; before?: unknown };
  return field === getFieldId(record) ? { ...record, value, before } : { ...record, hasNoValues: true };
}

async function readSecret(cache: ObjectCache, ref: ObjectRef): Promise<Pick<PatchRecordStore, "secret" | "readError">> {
  try {
    return { secret: await cache.get<DataObject>(ref) };
  } catch (error) {
    if (error instanceof ApiError && error.status === 403) return { readError: error };
    throw error;
  }
}

/** Returns undefined unless `text` is an annotation of the current format. */
function parseAnnotation(text = ""): Annotation | undefined {
  const parsed = parseJson(text) as Annotation | undefined;
  return parsed?.format === RECORD_FORMAT && Array.isArray(parsed.records) ? parsed : undefined;
}

/** Includes the entry whose interrupted undo has yet to delete the values Secret. */
export function listOwners({ metadata }: KubeObject): FieldOwner[] {
  const { records = [], secret } = parseAnnotation(metadata.annotations?.[RECORD_ANNOTATION]) ?? {};
  return records.length === 0 && secret
    ? [decodeOwner(secret.writer) as FieldOwner]
    : records.flatMap(({ owners }) => owners);
}

export async function readStore(cache: ObjectCache, object: KubeObject): Promise<PatchRecordStore> {
  const { annotations, namespace, uid } = object.metadata;
  const text = annotations?.[RECORD_ANNOTATION];
  const annotation = parseAnnotation(text);
  const secretRef = {
    ...SECRET,
    namespace: namespace ?? annotation?.secret?.namespace ?? cache.client.stateNamespace,
    name: getValuesSecretName(uid),
  };
  const mayHaveSecret = annotation ? annotation.secret !== undefined : hasKind(object, SECRET);
  const { secret, readError } = mayHaveSecret ? await readSecret(cache, secretRef) : {};
  const store = { object, annotation, secretRef, secret, readError, isFormat1: false, records: [] };
  if (annotation) return { ...store, records: annotation.records.map((record) => decodeValues(record, secret)) };
  if (readError) throw readError;
  const secretText = decodeSecretValue(secret, FORMAT_1_KEY).toString();
  if (secret && secretText) return { ...store, isFormat1: true, records: decodeFormat1(secretText, secret) };
  return text === undefined ? store : { ...store, isFormat1: true, records: decodeFormat1(text, object) };
}

/** Reads the values Secret only if `records` need it, so that other patches need no permissions on Secrets. */
export async function readSecretIfNeeded(
  cache: ObjectCache,
  store: PatchRecordStore,
  records: FieldRecord[],
): Promise<PatchRecordStore> {
  const isNeeded = !store.secret && !store.readError && records.some(needsSecret);
  return isNeeded ? { ...store, ...(await readSecret(cache, store.secretRef)) } : store;
}
