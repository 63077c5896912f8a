// Pulumi's YAML reader changes some unquoted scalars: `007` becomes 7, `True` becomes true, and `2027-03-01` becomes
// `2027-03-01 00:00:00 +0000 UTC`. Commands such as `pulumi config set` then save the changed values to the stack file.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import * as z from "zod";
import { createError, type Diagnostic, getDiagnostics } from "../lib/diagnostics.ts";
import type { YamlOptions } from "../lib/yaml.ts";
import { clusterSchema } from "./cluster-schema.ts";
import { applyDefaults } from "./defaults.ts";
import { findProjectFile, loadProject, readStackFile } from "./project.ts";
import { getSchemaAtPath } from "./schema.ts";
import { findSection, type SectionRegistry, type SectionValues } from "./section.ts";

const NUMBER = /^[-+]?(0[box][\da-f_]+|(\d[\d_]*(\.[\d_]*)?|\.\d[\d_]*)(e[-+]?\d+)?)$/i;
/** A number that means the same in every YAML version, and that is unlikely to be an identifier. */
const DECIMAL = /^-?((0|[1-9]\d*)(\.\d*)?|\.\d+|0+[0-7])$/;
const CAPITALIZED_KEYWORD = /^(True|TRUE|False|FALSE|Null|NULL)$/;
/** The formats that go-yaml parses as a timestamp. */
const TIMESTAMP =
  /^\d{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12]\d|3[01])([Tt][\d:.,]+(Z|[-+]\d\d:\d\d)| +\d\d?:\d\d?:\d\d?([.,]\d+)?)?$/;
/** The output of Go's `Time.String`. */
const GO_TIMESTAMP = /^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)? [-+]\d{4} [-+\w]+$/;
/** Prefixes the source text of a scalar that Pulumi may change. */
const SOURCE_TEXT_PREFIX = "\0";
/** Matches the paths of string fields that no schema describes. */
const STRING_FIELD =
  /(labels|annotations|selector|triggers)\b|(name|tag|version|revision)$|\b(args|command)\W+\d+\W?$|\benv\b.*\.value$|^(set|objects)[\W\d]+(string)?data\b/i;

export interface StackFileLocation {
  cwd: string;
  stack: string;
  /** The value of `--config-file`. */
  configFile?: string;
}

interface Scalar {
  /** The last element is the scalar itself if `isKey` is set. */
  path: string[];
  value: unknown;
  isKey: boolean;
}

const buildSourceTextSchema: YamlOptions["schema"] = (yaml) =>
  yaml.CORE_SCHEMA.withTags(
    [yaml.nullCoreTag, yaml.boolCoreTag, yaml.intCoreTag, yaml.floatCoreTag].map((tag) => ({
      ...tag,
      resolve: (text: string, isExplicit: boolean, name: string) =>
        !isExplicit && mayBeChanged(text) ? SOURCE_TEXT_PREFIX + text : tag.resolve(text, isExplicit, name),
    })),
  );

/** Includes every fraction, because `1.1` may be a `1.10` that Pulumi has saved. */
function mayBeChanged(text: string): boolean {
  if (NUMBER.test(text)) return !Number.isSafeInteger(Number(text)) || text !== String(Number(text));
  return CAPITALIZED_KEYWORD.test(text) || TIMESTAMP.test(text);
}

/**
 * Reports each scalar that does not reach the program as it was typed. `received` contains the sections as Pulumi passed
 * them. No message includes a value, which could be a secret.
 */
export async function validateScalars(
  registry: SectionRegistry,
  received: SectionValues,
  location: StackFileLocation,
): Promise<Diagnostic[]> {
  const source = await readStackSource(location).catch(getDiagnostics);
  if (Array.isArray(source)) return source;
  const errorsByPath = new Map<string, Diagnostic>();
  const addError = (scalar: Scalar, reason: string | undefined): void => {
    const path = scalar.path.join(".").replaceAll(SOURCE_TEXT_PREFIX, "");
    const hint =
      "Write the intended string in double quotes, a number in plain decimal digits, or a boolean in lower case.";
    if (reason)
      errorsByPath.getOrInsert(path, createError("config/ambiguous-scalar", `${path} ${reason}.`, hint, path));
  };
  for (const scalar of listScalars(applyDefaults(registry, source.sections))) {
    const { value, path, isKey } = scalar;
    if (typeof value !== "string" || !value.startsWith(SOURCE_TEXT_PREFIX)) continue;
    addError(scalar, checkSourceText(value.slice(1), path, isKey || (await isStringField(registry, path))));
  }
  for (const scalar of listScalars(received)) addError(scalar, checkReceivedValue(scalar, source.text));
  return [...errorsByPath.values()];
}

/**
 * Reads the sections from the project file and the stack file, with the source text of each ambiguous scalar. It cannot
 * see config from ESC, from an inline program, or from `--config-file` of bare `pulumi`.
 */
export async function readStackSource(location: StackFileLocation): Promise<{ sections: SectionValues; text: string }> {
  if (!findProjectFile(resolve(location.cwd))) return { sections: {}, text: "" };
  const project = await loadProject(location.cwd, buildSourceTextSchema);
  const path = location.configFile ?? project.getStackFilePath(location.stack);
  // Pulumi never saves Pulumi.yaml, so each string in that file counts as double-quoted.
  const projectText = JSON.stringify(project.sections);
  if (!existsSync(path)) return { sections: project.sections, text: projectText };
  const { sections } = await readStackFile(project, path, buildSourceTextSchema);
  return { sections, text: projectText + (await readFile(path, "utf8")) };
}

function listScalars(value: unknown, path: string[] = []): Scalar[] {
  if (typeof value !== "object" || value === null) return [{ path, value, isKey: false }];
  return Object.entries(value).flatMap(([key, child]) => [
    { path: [...path, key], value: key, isKey: true },
    ...listScalars(child, [...path, key]),
  ]);
}

/** Returns the reason for rejecting the unquoted `text`, if there is one. */
function checkSourceText(text: string, path: string[], isString: boolean): string | undefined {
  if (TIMESTAMP.test(text))
    return "must be a string, but Pulumi reads an unquoted date as a timestamp, and reformats it";
  if (CAPITALIZED_KEYWORD.test(text))
    return isString ? "must be a string, but YAML reads True as true, and NULL as null" : undefined;
  if (isString) return "must be a string, but YAML reads it as a number: 1.10 as 1.1, and 007 as 7";
  if (!DECIMAL.test(text) && !/mode$/i.test(path.join(".")))
    return "is not a plain decimal number, and YAML reads 010 as 8, 1e3 as 1000, and +1 as 1";
}

/** Finds the changes that are evident from the value alone, and therefore also after Pulumi has saved the stack file. */
function checkReceivedValue({ value, isKey }: Scalar, sourceText: string): string | undefined {
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER)
    return `is a number above ${Number.MAX_SAFE_INTEGER}, which loses digits unless it is a string`;
  if (isKey && value === "<nil>") return "is a key that YAML read as null";
  // Pulumi saves a timestamp unquoted or in single quotes.
  if (typeof value === "string" && GO_TIMESTAMP.test(value) && !sourceText.includes(`"${value}"`))
    return "is an unquoted date that Pulumi has reformatted, as 2027-03-01 to 2027-03-01 00:00:00 +0000 UTC";
}

async function isStringField(registry: SectionRegistry, [section = "", ...keys]: string[]): Promise<boolean> {
  const metadata = findSection(registry, section);
  const path = keys.slice(metadata && !metadata.isSingleton ? 1 : 0);
  let schema = getSchemaAtPath(metadata ? (await metadata.load()).definition.schema : clusterSchema, path);
  // A list accepts a single item.
  if (schema instanceof z.ZodArray) schema = schema.element;
  if (schema && !(schema instanceof z.ZodUnknown))
    return ![z.ZodNumber, z.ZodBoolean, z.ZodEnum, z.ZodObject, z.ZodRecord].some((type) => schema instanceof type);
  // The schema of managedClusters omits its short forms, and that section has no numeric field.
  return section === "managedClusters" || STRING_FIELD.test(path.join(".").replace(/\[name=.*?\]/g, ""));
}
