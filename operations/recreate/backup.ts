// The copy of the original object. It is always a Secret, because an object of any kind may contain a credential.
import { gunzipSync, gzipSync } from "node:zlib";
import { type DataObject, decodeSecretValue, SECRET } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  getDisplayName,
  type KubeObject,
  type ObjectRef,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { throwError } from "../../lib/diagnostics.ts";

/** On the saved manifest, and so on the new object: the UID of the original. */
export const ORIGINAL_UID_ANNOTATION = "pulumi-runbooks/recreated-from";
const DATA_KEY = "original.json.gz";

export function getBackupRef(namespace: string, taskId: string): ObjectRef {
  return { ...SECRET, namespace, name: `pulumi-runbooks-original-${taskId}` };
}

/** `object` without its status and the metadata that the server sets. */
export function toManifest(object: KubeObject): KubeObject {
  const { name, namespace, uid, labels, annotations, finalizers, ownerReferences } = object.metadata;
  const metadata = { name, namespace, labels, finalizers, ownerReferences };
  const manifest = {
    ...object,
    status: undefined,
    metadata: { ...metadata, annotations: { ...annotations, [ORIGINAL_UID_ANNOTATION]: uid } },
  };
  // The round trip removes undefined fields, so that the result equals its saved copy.
  return JSON.parse(JSON.stringify(manifest)) as KubeObject;
}

export function buildBackupRequest(ref: ObjectRef, backup: DataObject | undefined, manifest: KubeObject): WriteRequest {
  const data = { [DATA_KEY]: gzipSync(JSON.stringify(manifest)).toString("base64") };
  return backup ? buildPatchRequest(backup, { data }) : buildCreateRequest(ref, { data });
}

export function decodeBackup(backup: DataObject): KubeObject {
  try {
    return JSON.parse(gunzipSync(decodeSecretValue(backup, DATA_KEY)).toString()) as KubeObject;
  } catch {
    const object = getDisplayName(backup);
    const message = `The key ${DATA_KEY} of ${object} is missing or was edited.`;
    throwError(
      "record/unreadable",
      message,
      "Restore that key. If the original still exists, delete the Secret.",
      object,
    );
  }
}
