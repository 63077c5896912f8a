// Converts the config of a patch to a list of single fields.
import type * as z from "zod";
import { throwIfInvalid, type Violation } from "../../config/schema.ts";
import { formatSelector } from "../../kubernetes/selector.ts";
import { type Field, type FieldPath, flattenFields, formatFieldPath, parseFieldPath } from "../../lib/field-path.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import type { patchSchema } from "./schema.ts";
import { validateSubresource } from "./subresource.ts";

type PatchConfig = z.output<typeof patchSchema>;

interface PatchContext extends EntryContext {
  entry: string;
}

export interface PatchSpec
  extends PatchContext, Omit<PatchConfig, "name" | "selector" | "set" | "remove" | `${string}Finalizers`> {
  /** Empty if `selector` has yet to be resolved to one object. */
  name: string;
  selector?: string;
  fields: Field[];
  /** The entries of `set` as written, before maps and lists are split into `fields`. */
  assignments: Field[];
  /** The paths under `set` whose value is or contains null. */
  nullPaths: FieldPath[];
  /** The patch of a procedure owns no field and is never undone, so it writes no record. */
  isUnrecorded?: boolean;
  /** Paths that a section adds, and that the kind's schema need not have. */
  uncheckedPaths?: FieldPath[];
}

export function resolvePatch(config: PatchConfig, context: PatchContext): PatchSpec {
  const { set, remove, addFinalizers, removeFinalizers, name = "", selector: labels, ...target } = config;
  const selector = labels && formatSelector(labels);
  const violations: Violation[] = [];
  const parsePath = (text: string): FieldPath[] => {
    const path = parseFieldPath(text.trim());
    const examples = 'spec.containers[name=web].args[0] or metadata.labels["example.com/tier"]';
    if (!path) violations.push(`"${text}" is not a field path, such as ${examples}`);
    return path ? [path] : [];
  };
  const getFinalizerPath = (name: string): FieldPath => ["metadata", "finalizers", { is: name }];
  const assignments = Object.entries(set).flatMap(([text, value]) => parsePath(text).map((path) => ({ path, value })));
  const leaves = assignments.flatMap(({ path, value }) => flattenFields(path, value));
  const fields = [
    ...leaves.map(([path, value]) => ({ path, value: value ?? undefined })),
    ...remove.flatMap(parsePath).map((path) => ({ path })),
    ...addFinalizers.map((name) => ({ path: getFinalizerPath(name), value: name })),
    ...removeFinalizers.map((name) => ({ path: getFinalizerPath(name) })),
  ].map(encodeStringData);

  if (fields.length + violations.length === 0)
    violations.push("the entry changes nothing. Add set, remove, addFinalizers or removeFinalizers");
  throwIfInvalid(context.entry, [
    Boolean(name) === Boolean(selector) && "expected either name or selector",
    ...violations,
    ...validateFields(fields),
    ...validateSubresource(config, fields),
  ]);
  // The plan reports these paths, because a destroy must still resolve a stored config that has them.
  const nullPaths = leaves.filter(([, value]) => containsNull(value)).map(([path]) => path);
  return { ...target, ...context, name, selector, fields, assignments, nullPaths };
}

/** Returns violations for `throwIfInvalid`. */
function validateFields(fields: Field[]): Violation[] {
  const pathTexts = fields.map(({ path }) => formatFieldPath(path));
  return fields.flatMap(({ path, value }, index) => {
    const text = formatFieldPath(path);
    // After `flattenFields`, a map is empty, and only requires that the map exists.
    const isMap = isPlainObject(value);
    const hasChild = pathTexts.some((other) => other.startsWith(`${text}.`) || other.startsWith(`${text}[`));
    const isDuplicate = pathTexts.indexOf(text) < index || (hasChild && !isMap);
    const removesIndex = value === undefined && typeof path.at(-1) === "number";
    const isReserved = /^metadata(\.(name|namespace|uid|resourceVersion|annotations))?$/.test(text) && !isMap;
    return [
      isDuplicate && `${text} is listed twice, or together with one of its children`,
      removesIndex && `${text} would remove another item in each run. Use [name=…], or set the whole list`,
      text === "metadata.finalizers" && `${text} has several owners. Use addFinalizers or removeFinalizers`,
      isReserved && `${text} cannot be patched. Patch individual labels or annotations`,
    ];
  });
}

function containsNull(value: unknown): boolean {
  return value == null || (typeof value === "object" && Object.values(value).some(containsNull));
}

/** A Secret's `stringData` is write-only, so the patch sets and compares `data`. */
function encodeStringData({ path, value }: Field): Field {
  if (path[0] !== "stringData") return { path, value };
  const encodedValue = typeof value === "string" ? Buffer.from(value).toString("base64") : value;
  return { path: path.with(0, "data"), value: encodedValue };
}
