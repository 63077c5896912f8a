// The parser for all user-supplied YAML. Its errors never quote the text, which can contain a secret.
import type * as Library from "js-yaml";
import { throwError } from "./diagnostics.ts";

export interface YamlOptions {
  /** Default: 100. */
  maxDepth?: number;
  /** The limit for each document. */
  maxAliases: number;
  /** Counted with the aliases expanded. Only a caller that never traverses the whole result may omit it. */
  maxValues?: number;
  /** Default: the core schema of YAML 1.2. Merge keys are always supported. */
  schema?: (library: typeof Library) => Library.Schema;
  /** The hint of a syntax error. */
  hint?: string;
  /** Accepts continuation lines of a flow collection or quoted scalar at any indentation, as Go's parsers do. */
  allowDeficientIndentation?: boolean;
}

const MAX_REPARSED_LENGTH = 2 ** 24;

/** Returns the documents of `text`, including empty ones. `source` names the text in errors. */
export async function parseYaml(text: string, source: string, options: YamlOptions): Promise<unknown[]> {
  const { maxDepth = 100, maxAliases, maxValues, hint = "Correct the file, then run again." } = options;
  const library = await import("js-yaml");
  const schema = (options.schema?.(library) ?? library.CORE_SCHEMA).withTags(library.mergeTag);
  const throwLimitError = (cause: string): never =>
    throwError("file/too-large", `${source} ${cause}.`, "Use fewer aliases and nesting levels, or split the file.");
  const load = (yaml: string): unknown[] =>
    library.loadAll(yaml, { schema, maxDepth, maxAliases, maxTotalMergeKeys: maxValues ?? maxAliases });
  let documents: unknown[];
  try {
    documents = options.allowDeficientIndentation ? loadWithReindentation(text, load) : load(text);
  } catch (error) {
    // The parser's message quotes the text near the error, and its `reason` can too.
    const { mark, reason = "" } = error as { mark?: { line: number }; reason?: string };
    if (reason.includes("maxDepth")) throwLimitError(`is nested more than ${maxDepth} levels deep`);
    if (reason.includes("maxAliases")) throwLimitError(`has too many aliases: at most ${maxAliases}`);
    if (reason.includes("maxTotalMergeKeys")) throwLimitError("merges too many keys");
    const cause = reason.startsWith("duplicated") ? "has a key twice" : "is not valid YAML";
    throwError("file/invalid", `${source} ${cause} at line ${(mark?.line ?? 0) + 1}.`, hint);
  }
  if (maxValues !== undefined && !isWithinLimits(documents, maxValues, maxDepth))
    throwLimitError(`has more than ${maxValues} values or ${maxDepth} levels once its aliases are expanded`);
  return documents;
}

/** Indents each line that the parser rejects for its indentation, which has no meaning in such a line, and parses again. */
function loadWithReindentation(text: string, load: (text: string) => unknown[]): unknown[] {
  for (let parsedLength = 0; ; parsedLength += text.length) {
    try {
      return load(text);
    } catch (error) {
      const { mark, reason } = error as { mark?: { position: number }; reason?: string };
      if (reason !== "deficient indentation" || !mark || parsedLength > MAX_REPARSED_LENGTH) throw error;
      const lineStart = text.lastIndexOf("\n", mark.position - 1) + 1;
      text = text.slice(0, lineStart) + " ".repeat(32) + text.slice(lineStart);
    }
  }
}

/** The parser shares an alias's value, but code that traverses or copies the result visits it once for each alias. */
function isWithinLimits(documents: unknown[], maxValues: number, maxDepth: number): boolean {
  let valueCount = 0;
  const visitValue = (value: unknown, depth: number): boolean =>
    ++valueCount <= maxValues &&
    depth <= maxDepth &&
    (typeof value !== "object" || value === null || Object.values(value).every((part) => visitValue(part, depth + 1)));
  return documents.every((document) => visitValue(document, 0));
}
