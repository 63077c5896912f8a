// A stack reference, `{ fromStack, output }`, may replace any value in a stack file.
import * as z from "zod";
import { type Diagnostic, getDiagnostics } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { parseSection } from "./schema.ts";

export const referenceSchema = z.strictObject({
  fromStack: z
    .string("expected a stack name")
    .regex(/^[\w.-]+(\/[\w.-]+\/[\w.-]+)?$/, "expected STACK, or ORGANIZATION/PROJECT/STACK")
    .describe("A stack of this project, or `ORGANIZATION/PROJECT/STACK`."),
  output: z
    .string("expected the name of an output")
    .describe("An output of that stack, or a path into an output, such as `cluster.id` or `okd.kubeconfig`."),
});

export interface ReferenceLocation {
  path: string;
  /** Not validated. */
  reference: Record<string, unknown>;
  /** The map or list that contains the reference, under `key`. */
  parent: object;
  key: string;
}

/** Reads the output for the reference at the config path `path`, or throws a RunbookError. */
export type OutputReader = (
  reference: z.output<typeof referenceSchema>,
  path: string,
) => Promise<{ value: unknown; isSecret: boolean }>;

export function findStackReferences(parent: object, pathPrefix = ""): ReferenceLocation[] {
  return Object.entries(parent).flatMap(([key, value]: [string, unknown]) => {
    const path = pathPrefix + key;
    if (isStackReference(value)) return [{ path, reference: value, parent, key }];
    return typeof value === "object" && value !== null ? findStackReferences(value, `${path}.`) : [];
  });
}

/** Also matches misspellings of `fromStack`, which a field that accepts any value would write to the cluster verbatim. */
function isStackReference(value: unknown): value is Record<string, unknown> {
  return isPlainObject(value) && Object.keys(value).some((key) => /^from[-_]?stack$/i.test(key));
}

/** Replaces each reference in its parent with the output's value. A reference that cannot be read stays unchanged. */
export async function resolveReferences(
  locations: ReferenceLocation[],
  readOutput: OutputReader,
): Promise<{ secretPaths: string[]; diagnostics: Diagnostic[] }> {
  const secretPaths: string[] = [];
  const resolve = async ({ path, reference, parent, key }: ReferenceLocation): Promise<Diagnostic[]> => {
    const { value, isSecret } = await readOutput(parseSection(path, referenceSchema, reference), path);
    Object.assign(parent, { [key]: value });
    if (isSecret) secretPaths.push(path);
    return [];
  };
  const diagnostics = await Promise.all(locations.map((location) => resolve(location).catch(getDiagnostics)));
  return { secretPaths, diagnostics: diagnostics.flat() };
}

/** Keys may contain dots, as `okd.kubeconfig` does, so the longest key is tried first. `key` is the top-level key. */
export function lookUpOutput(outputs: unknown, path: string): { key: string; value: unknown } | undefined {
  if (typeof outputs !== "object" || outputs === null) return undefined;
  const segments = path.split(".");
  for (let length = segments.length; length > 0; length--) {
    const key = segments.slice(0, length).join(".");
    if (!Object.hasOwn(outputs, key)) continue;
    const child: unknown = Reflect.get(outputs, key);
    const match = length === segments.length ? { value: child } : lookUpOutput(child, segments.slice(length).join("."));
    if (match) return { key, value: match.value };
  }
  return undefined;
}
