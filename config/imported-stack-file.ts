import { dump } from "js-yaml";
import { toSingleLine } from "../lib/text.ts";

/**
 * Formats the output of `runbook import`: comments, then a stack file with one section. `notes` maps a heading to its
 * comment lines. `flowLevel` is js-yaml's option: the depth at which flow style starts, or -1 for block style only.
 */
export function formatImportedStackFile(
  section: string,
  value: unknown,
  notes: Record<string, string[]>,
  flowLevel = -1,
): string {
  const comments = Object.entries(notes).flatMap(([heading, items]) =>
    items.length > 0 ? [`# ${heading}:`, ...items.map((item) => `# - ${toSingleLine(item)}`)] : [],
  );
  return [...comments, dump({ config: { [`runbooks:${section}`]: value } }, { flowLevel, lineWidth: -1 })].join("\n");
}
