// Converts the `location` blocks of a snippet. They have no upstream, so each answers every request that it matches.
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { SnippetLocation } from "../contract.ts";
import { selectStatements, type Statement } from "./builder.ts";
import { escapeRegex } from "./escape.ts";
import { addError } from "./responses.ts";
import { addMatchCondition, checkRegex, createCaptureResolver, type RegexMatch, URI } from "./rewrite.ts";
import { addScript, type ScriptContext } from "./script.ts";

type Selector = Pick<SnippetLocation, "modifier" | "path">;

export function parseSelector([first = "", second]: string[]): Selector {
  const [, modifier = "", rest = ""] = /^(=|\^~|~\*?|)(.*)$/s.exec(first) ?? [];
  const path = second ?? rest;
  if (second !== undefined && (rest || !modifier)) throw new SnippetError("the modifier is invalid");
  if (modifier.startsWith("~")) checkRegex(path);
  else if (!path.startsWith("/")) throw new SnippetError("the path does not start with a slash");
  return { modifier: modifier as Selector["modifier"], path };
}

function toMatch({ modifier, path }: Selector): RegexMatch {
  const pattern = modifier.startsWith("~") ? path : `^${escapeRegex(path)}${modifier === "=" ? "\\z" : ""}`;
  return { subject: URI, pattern, ignoreCase: modifier === "~*" };
}

/** `context` has the enclosing blocks. The caller answers the requests that no `return` does. */
export function addLocationBlock(context: ScriptContext, selector: Selector, block: Statement[]): void {
  const { builder, headers, baseRules } = context;
  const blocks = [...context.blocks, block];
  builder.enterScope([...baseRules, ...headers.listRules(blocks)]);
  if (block.some(({ name }) => name === "internal")) addError(builder, 404);
  const captures = selector.modifier.startsWith("~") ? createCaptureResolver(toMatch(selector)) : undefined;
  addScript({ ...context, blocks, captures, exactPath: selector.modifier === "=" ? selector.path : undefined });
}

/** The locations inside the last block of `context`, in nginx's order: exact, regular expressions, longest prefix. */
export function addNestedLocations(context: ScriptContext): void {
  const { builder, blocks } = context;
  const locations = selectStatements(blocks.at(-1) ?? [], "location").flatMap((statement) => {
    const selector = builder.attempt(statement, () => {
      const result = parseSelector(statement.args);
      if (result.modifier === "^~") throw new SnippetError("the modifier is converted only in a server-snippet");
      return result;
    });
    return selector ? { statement, selector } : [];
  });
  const getRank = ({ modifier, path }: Selector): number =>
    modifier === "" ? 1 + 1 / path.length : Number(modifier !== "=");
  for (const { statement, selector } of locations.sort((a, b) => getRank(a.selector) - getRank(b.selector))) {
    const condition = addMatchCondition(builder, toMatch(selector));
    builder.withConditions([condition], () => {
      addLocationBlock(context, selector, statement.block ?? []);
      // The block inherits the controller's Lua code, which finds no upstream before `deny` applies.
      addError(builder, 503);
    });
  }
}
