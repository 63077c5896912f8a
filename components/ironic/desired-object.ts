import { hash } from "node:crypto";
import { isTerminating, type KubeObject, type ObjectRef } from "../../kubernetes/objects.ts";
import { toCanonicalJson } from "../../lib/json.ts";
import { getMetadataKeys, type Metadata } from "../../operations/owned-metadata.ts";
import { getOwnerRecord, type OwnerRecord } from "./ownership.ts";
import type { Settings } from "./schema.ts";

/** The desired state of Ironic, a Route, a Certificate or an application credential. */
export interface DesiredObject<Live extends KubeObject = KubeObject & { spec?: object }> extends Metadata {
  ref: ObjectRef;
  live?: Live;
  /** The reason that the preview shows for a creation. */
  description: string;
  spec: Record<string, unknown>;
  /** `spec` merged with the live values that the entry does not manage. Default: `spec`. */
  fullSpec?: Record<string, unknown>;
  /** The config path of `spec`, for error messages. */
  configPath?: string;
  /** An unmet precondition of the write. While it is set, `spec` may be missing values. */
  blockedUntil?: string;
  /** The API server would reject `spec`, because a required value is not known yet. */
  isIncomplete?: boolean;
  /** Set if `live` must be deleted and created again. */
  replaceReason?: string;
}

export function buildOwnerRecord({ entry, stack, stackId }: Settings, desired: DesiredObject): OwnerRecord {
  const host = desired.spec.host as string | undefined;
  return { owner: entry, stack, stackId, digest: computeSpecDigest(desired.spec), ...getMetadataKeys(desired), host };
}

export function needsReplacement({ live, replaceReason }: DesiredObject): boolean {
  return live !== undefined && (isTerminating(live) || replaceReason !== undefined);
}

/** Returns `live` if the desired spec is its last written spec, so that its current status describes that spec. */
export function getAppliedObject<Live extends KubeObject>(desired: DesiredObject<Live>): Live | undefined {
  const isApplied =
    !needsReplacement(desired) && getOwnerRecord(desired.live)?.digest === computeSpecDigest(desired.spec);
  return isApplied ? desired.live : undefined;
}

function computeSpecDigest(spec: object): string {
  return hash("sha256", toCanonicalJson(spec)).slice(0, 16);
}
