// The record of one patched field: its owners, and the values that an undo needs. The property names are stored.
import type { Field, FieldPath } from "../../lib/field-path.ts";
import type { Owner } from "../../reconciler/ownership.ts";

/** A record of format 1 has no `stackId`, and may have no `stack`. */
export interface FieldOwner extends Owner {
  /** `ENTRY on TYPE`, where TYPE is the type of the entry's target. */
  entry: string;
  isRetained?: boolean;
  /** The path in the entry's config, if that path selects an item by index. */
  declaredPath?: FieldPath;
}

/** Identifies a list item that has no name. The digests are salted scrypt hashes. */
export interface ItemIdentity {
  index: number;
  listLength: number;
  /** The keys of the item that `itemDigest` covers. Default: the whole item. */
  keys?: string[];
  /** Absent if the list has a duplicate of the item, with an equal predecessor. */
  itemDigest?: string;
  /** Covers the list without the item. */
  siblingsDigest?: string;
  /** For a scalar: the nearest preceding item that no patch sets, such as its flag, `offset` indices before it. */
  predecessor?: { offset: number; digest: string };
}

export interface DesiredField extends Field {
  declaredPath?: FieldPath;
  /** The desired or the previous value is a Pulumi secret, or belongs to a Secret. */
  isSecret?: boolean;
}

export interface FieldRecord extends Field {
  /** At most one entry per stack. All owners have the same desired value. */
  owners: FieldOwner[];
  /** The previous value, which an undo restores. */
  before?: unknown;
  /** The number of segments of `path` that existed before the patch. An undo removes the deeper parents if empty. */
  depth: number;
  /** For a removed named item: its previous index in the list. */
  index?: number;
  /** One identity for each list index in `path`. */
  items?: ItemIdentity[];
  isSecret?: boolean;
  /** The field already had the desired value, so there is nothing to restore. */
  isClaimOnly?: boolean;
  /** `value` and `before` are unknown: all owners are retained, or the values Secret has no entry for `key`. */
  hasNoValues?: boolean;
  /** The key of the values Secret that stores `value` and `before`. */
  key?: string;
  /** An item in `path` was not found in the live object. Not stored. */
  isItemLost?: boolean;
}
