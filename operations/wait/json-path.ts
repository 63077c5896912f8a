// JSONPath in kubectl's syntax, evaluated by an RFC 9535 library, which executes no code.
import { createRequire } from "node:module";
import type * as p3 from "json-p3";
import { memoizeByIdentity } from "../../lib/memoize.ts";

/** A valid path as written in the config. It is plain data, because a step's arguments reach the provider as JSON. */
export interface JsonPath {
  text: string;
}

/** A string or number literal, or a name after a dot. kubectl allows more characters in such a name than the RFC. */
const TOKEN_PATTERN = /"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|(?<=[=<>]\s*)-?\d+\.\d+|(\.)?\.((?:\\.|[\w/-])+)/g;

// The library is loaded on first use, because most gates have no path.
const compilePath = memoizeByIdentity(({ text }: JsonPath) =>
  (createRequire(import.meta.url)("json-p3") as typeof p3).compile(toStandardSyntax(text)),
);

/** Returns undefined if `text` is not a valid path. */
export function parseJsonPath(text: string): JsonPath | undefined {
  try {
    const path = { text };
    compilePath(path);
    return path;
  } catch {
    return undefined;
  }
}

/** The matches of `path` in `object`, without nulls, empty strings and empty lists, which count as not set yet. */
export function findValues(object: object, path: JsonPath): unknown[] {
  const matches = compilePath(path).query(object as p3.JSONValue);
  return matches.values().filter((value) => value != null && value !== "" && !(Array.isArray(value) && !value.length));
}

function toStandardSyntax(text: string): string {
  const segments = text
    .trim()
    .replace(/^\{\s*(.*?)\s*\}$/, "$1")
    .replace(/^\$/, "")
    .replace(/^(?![.[])/, ".")
    .replace(TOKEN_PATTERN, (token, descent?: string, name?: string) =>
      name ? `${descent ? ".." : ""}[${JSON.stringify(name.replace(/\\(.)/g, "$1"))}]` : token,
    );
  return `$${segments}`;
}

export function stringifyValue(value: unknown): string {
  return typeof value === "string" ? value : JSON.stringify(value);
}
