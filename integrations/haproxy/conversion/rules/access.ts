// nginx's access phase: address rules, basic authentication and external authentication, combined by `satisfy`.
import { splitList } from "../../../ingress-nginx/annotations.ts";
import { buildAddressConditions } from "./addresses.ts";
import { createStatement, type RuleBuilder, type Statement } from "./builder.ts";
import { addError } from "./responses.ts";
import { inheritStatements } from "./statements.ts";

/** The result of an access check, as conditions. If none of them holds, the check has no opinion. */
interface AccessResult {
  isAllowed: string;
  isForbidden?: string;
  isUnauthorized?: string;
  /** Answers with 401 if `conditions` hold. */
  addChallenge?: (...conditions: string[]) => void;
}
/** Adds the directives of a check. Returns undefined if it has no conversion. */
export type AccessCheck = () => AccessResult | undefined;

const ADDRESS_VARIABLE = "txn.rb_address_rule";
const SATISFIED_VARIABLE = "txn.rb_satisfied";

export function buildAddressStatements(nginx: Record<string, string>): Statement[] {
  const allowKey = nginx["allowlist-source-range"] ? "allowlist-source-range" : "whitelist-source-range";
  const build = (key: string, name: string): Statement[] =>
    nginx[key] ? [createStatement(key, name, splitList(nginx[key]))] : [];
  const allowed = build(allowKey, "allow");
  const denyAll = allowed.map(() => createStatement(allowKey, "deny", ["all"]));
  return [...build("denylist-source-range", "deny"), ...allowed, ...denyAll];
}

/** The first `allow` or `deny` that matches the client's address decides. */
export function createAddressCheck(builder: RuleBuilder, blocks: Statement[][]): AccessCheck | undefined {
  const statements = inheritStatements(blocks, "allow", "deny");
  if (statements.length === 0) return undefined;
  return () => {
    // The snippet of another Ingress in this backend may have left a value.
    builder.addRequestRule(`unset-var(${ADDRESS_VARIABLE})`);
    for (const statement of statements) {
      const assignment = `set-var(${ADDRESS_VARIABLE},ifnotset) str(${statement.name})`;
      builder.attempt(statement, () => {
        if (statement.args[0] === "all") return builder.addRequestRule(assignment);
        for (const condition of buildAddressConditions(statement.args)) builder.addRequestRule(assignment, condition);
      });
    }
    const matchRule = (name: string): string => `{ var(${ADDRESS_VARIABLE}) -m str ${name} }`;
    return { isAllowed: matchRule("allow"), isForbidden: matchRule("deny") };
  };
}

function addDenials(builder: RuleBuilder, results: AccessResult[]): void {
  for (const { isUnauthorized, addChallenge } of results) if (isUnauthorized) addChallenge?.(isUnauthorized);
  for (const { isForbidden } of results) if (isForbidden) addError(builder, 403, isForbidden);
}

export function addAccessChecks(builder: RuleBuilder, candidates: (AccessCheck | undefined)[], satisfy = "all"): void {
  const checks = candidates.filter((check) => check !== undefined);
  if (checks.length > 0) builder.guard = "always";
  if (satisfy !== "any") {
    for (const check of checks) addDenials(builder, [check() ?? []].flat());
    return;
  }
  builder.addRequestRule(`unset-var(${SATISFIED_VARIABLE})`);
  builder.withConditions([`!{ var(${SATISFIED_VARIABLE}) -m found }`], () => {
    const results = checks.flatMap((check) => {
      const result = check();
      if (result) builder.addRequestRule(`set-var(${SATISFIED_VARIABLE}) bool(true)`, result.isAllowed);
      return result ?? [];
    });
    addDenials(builder, results);
  });
}
