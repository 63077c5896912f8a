// Converts a `server-snippet`: its rewrite phase, which runs for every request of the host, and its locations.
import type { LocationContext, RuleSet, ServerRules, SnippetLocation } from "../contract.ts";
import type { ConversionFinding } from "../findings.ts";
import { addAccessChecks, createAddressCheck } from "./access.ts";
import { addClientAddress } from "./addresses.ts";
import { RuleBuilder, selectStatements, type Statement } from "./builder.ts";
import { addInvalidHeaderRemoval } from "./request-headers.ts";
import { ResponseHeaders } from "./response-headers.ts";
import { addError } from "./responses.ts";
import { addScript } from "./script.ts";
import { addLocationBlock, parseSelector } from "./snippet-locations.ts";
import { readSnippet } from "./statements.ts";

export function readServerSnippet(builder: RuleBuilder): Statement[] {
  return readSnippet(builder, "server-snippet", builder.context.serverSnippet, "server");
}

/** What nginx does with a request before any directive of a snippet. */
export function addPrologue(builder: RuleBuilder, blocks: Statement[][]): void {
  addError(builder, 405, "METH_TRACE");
  addInvalidHeaderRemoval(builder);
  builder.attempt("server-snippet", () => addClientAddress(builder, blocks));
  builder.endPrologue();
}

function convertSnippetLocation(
  serverBuilder: RuleBuilder,
  server: Statement[],
  { args, block = [] }: Statement,
): SnippetLocation {
  const selector = parseSelector(args);
  const builder = new RuleBuilder(serverBuilder.context, "location");
  for (const name of serverBuilder.userVariables) builder.userVariables.add(name);
  addLocationBlock(
    { builder, headers: new ResponseHeaders(builder), blocks: [server], baseRules: [] },
    selector,
    block,
  );
  addAccessChecks(builder, [createAddressCheck(builder, [server, block])]);
  // nginx looks for a file, and finds none.
  addError(builder, 404);
  serverBuilder.findings.push(...builder.findings);
  return { ...selector, ...toRuleSet(builder) };
}

function toRuleSet(builder: RuleBuilder): RuleSet {
  return { directives: builder.build().directives, guard: "always" };
}

export function buildServerRules(context: LocationContext): { rules: ServerRules; findings: ConversionFinding[] } {
  const builder = new RuleBuilder(context, "server");
  const server = readServerSnippet(builder);
  const locations = selectStatements(server, "location").flatMap(
    (statement) => builder.attempt(statement, () => convertSnippetLocation(builder, server, statement)) ?? [],
  );
  const hasScript = selectStatements(server, "if", "set", "return", "rewrite").length > 0;
  if (!hasScript && locations.length === 0) return { rules: { directives: [], locations }, findings: builder.findings };
  addPrologue(builder, [server]);
  const headers = new ResponseHeaders(builder);
  builder.enterScope(headers.listRules([server]));
  addScript({ builder, headers, blocks: [server], baseRules: [], isServer: true });
  return { rules: { ...toRuleSet(builder), locations }, findings: builder.findings };
}
