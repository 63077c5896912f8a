// Which stack and entry owns an object or a field. Each section stores the owner in its own format.
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { formatList } from "../lib/text.ts";

export interface Owner {
  entry?: string;
  /** `project/stack`. */
  stack?: string;
  /** Distinguishes stacks of the same name, in different backends or with different state. */
  stackId?: string;
}

/**
 * - `none`: no owner is recorded.
 * - `same`: the current entry is the owner.
 * - `otherEntry`: another entry of the current stack, as after a rename. The current entry may adopt the object.
 * - `otherStackId`: a stack with the same name and another id. This may be the current stack before its state was lost.
 * - `otherStack`: a stack with another name.
 */
export type OwnerRelation = "none" | "same" | "otherEntry" | "otherStackId" | "otherStack";

/** A field that `recorded` lacks matches any value, because older records have fewer fields. */
export function compareOwners(current: Owner, recorded: Owner | undefined): OwnerRelation {
  if (!recorded) return "none";
  const isFieldDifferent = (field: keyof Owner): boolean =>
    recorded[field] !== undefined && recorded[field] !== current[field];
  if (isFieldDifferent("stack")) return "otherStack";
  if (isFieldDifferent("stackId")) return "otherStackId";
  return isFieldDifferent("entry") ? "otherEntry" : "same";
}

export function isOwnedBy(current: Owner, recorded: Owner | undefined): boolean {
  return compareOwners(current, recorded) === "same";
}

export function describeOwner(current: Owner, recorded: Owner): string {
  const { entry, stack = current.stack } = recorded;
  const stackText =
    compareOwners(current, recorded) === "otherStackId"
      ? `another stack named ${stack}, in another backend or with other state`
      : stack && `the stack ${stack}`;
  return [entry, stackText].filter(Boolean).join(" of ");
}

/**
 * One error for each other stack that owns some of `objects`, unless `current.takeOver` is set. Another stack id is an
 * error only if the plan `hasChanges`, so that a run with empty state is idempotent.
 */
export function checkOwnership(
  current: Owner & { takeOver?: boolean },
  objects: [displayName: string, recorded: Owner | undefined][],
  hasChanges: boolean,
): Diagnostic[] {
  if (current.takeOver) return [];
  const conflicts = objects.flatMap(([object, recorded]) => {
    const relation = compareOwners(current, recorded);
    const isConflict = relation === "otherStack" || (relation === "otherStackId" && hasChanges);
    return recorded && isConflict ? { object, owner: describeOwner(current, recorded) } : [];
  });
  return [...Map.groupBy(conflicts, ({ owner }) => owner)].map(([owner, group]) => {
    const names = group.map(({ object }) => object);
    const hint = `If this stack's state was lost or the other stack is retired, set ${current.entry ? `${current.entry}.` : ""}takeOver: true for one run. Otherwise declare each object in only one stack.`;
    return createError("ownership/conflict", `The owner of ${formatList(names)} is ${owner}.`, hint, names[0]);
  });
}

/** The stored form `ENTRY` or `ENTRY in PROJECT/STACK`. */
export function encodeOwner({ entry = "", stack }: Owner): string {
  return stack ? `${entry} in ${stack}` : entry;
}

export function decodeOwner(text: string): Owner {
  // The name of an entry may contain spaces, but `PROJECT/STACK` may not.
  const [, entry = text, stack] = /^(.*) in (\S+\/\S+)$/s.exec(text) ?? [];
  return { entry, stack };
}
