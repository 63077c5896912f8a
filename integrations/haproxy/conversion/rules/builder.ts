// Collects the directives of one location in the order of nginx's phases, with the findings about them.
import type { KubeObject } from "../../../../kubernetes/objects.ts";
import { type Directive as NginxDirective, SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { Directive, LocationContext, LocationRules } from "../contract.ts";
import type { ConversionFinding, Risk } from "../findings.ts";
import { MAX_LINE_LENGTH } from "./escape.ts";

/** A directive of nginx, and the annotation that it came from. */
export interface Statement extends NginxDirective {
  key: string;
  block?: Statement[];
}

/** A rule for the responses of a scope, including those that the proxy generates. */
export interface ResponseRule {
  /** The position in nginx's chain of header filters. */
  filter: number;
  directives: Omit<Directive, "keyword">[];
}

/** A server, a location or an `if` block. The last scope that a request entered determines its response headers. */
const SCOPE_VARIABLE = "txn.rb_scope";
/** HAProxy reads 64 words of a line, and the routing appends a condition. */
const MAX_CONDITION_WORDS = 48;

export class RuleBuilder {
  readonly context: LocationContext;
  readonly findings: ConversionFinding[] = [];
  /** HAProxy annotations, without their prefix. Like the next two fields, these are the same for all locations. */
  readonly annotations: Record<string, string> = {};
  readonly backendLines: string[] = [];
  readonly generatedObjects: KubeObject[] = [];
  /** The names that a `set` or an `auth_request_set` directive assigns. */
  readonly userVariables = new Set<string>();
  guard: LocationRules["guard"];
  isTerminal = false;

  readonly #declarations = new Map<string, Directive>();
  readonly #directives: Directive[] = [];
  readonly #scopeAssignments = new Set<Directive>();
  readonly #scopesByRule = new Map<ResponseRule, number[]>();
  #conditions: string[] = [];
  #nextScope: number;
  #prologueLength = 0;

  /** The scope of a server is 0. The scopes of a location start at 1000, above those of the server's `if` blocks. */
  constructor(context: LocationContext, level: "server" | "location") {
    this.context = context;
    this.#nextScope = level === "server" ? 0 : 1000;
  }

  report(key: string, risk: Risk, reason: string): void {
    this.findings.push({ key, risk, reason });
  }

  /** Runs `convert`. If that throws a SnippetError, discards its directives and reports the error under `key`. */
  attempt<T>(source: string | Statement, convert: () => T, risk: Risk = "unprotected"): T | undefined {
    const [directiveCount, conditions, { isTerminal }] = [this.#directives.length, this.#conditions, this];
    try {
      return convert();
    } catch (error) {
      if (!(error instanceof SnippetError)) throw error;
      [this.#directives.length, this.#conditions, this.isTerminal] = [directiveCount, conditions, isTerminal];
      const { key, line, name } = typeof source === "string" ? { key: source, line: 0, name: "" } : source;
      const position = line > 0 ? `line ${line}, ${name.replace(/[^\w-].*/s, "...")}: ` : "";
      this.report(key, risk, position + error.message);
      return undefined;
    }
  }

  /** Assigns the log-format word `format` to `variable` once, at the start of the location. */
  declare(variable: string, format: string): string {
    // The server's directives run first, and may have assigned the variable.
    const condition = this.context.serverSnippet === undefined ? "" : ",ifnotset";
    this.#declarations.getOrInsert(variable, {
      keyword: "http-request",
      action: `set-var-fmt(${variable}${condition}) ${format}`,
    });
    return `var(${variable})`;
  }

  isDeclared(variable: string): boolean {
    return this.#declarations.has(variable);
  }

  /** The directives so far prepare the request, and run before the declarations. */
  endPrologue(): void {
    this.#prologueLength = this.#directives.length;
  }

  /** The directives that `build` adds apply only if `conditions` hold. */
  withConditions(conditions: string[], build: () => void): void {
    const outer = this.#conditions;
    this.#conditions = [...outer, ...conditions];
    build();
    this.#conditions = outer;
  }

  addRequestRule(action: string, ...conditions: string[]): void {
    if (!this.isTerminal) this.#add("http-request", action, [...this.#conditions, ...conditions]);
  }

  /** For the responses of the upstream only. */
  addUpstreamResponseRule(action: string, ...conditions: string[]): void {
    if (!this.isTerminal) this.#add("http-response", action, conditions);
  }

  /** For all responses, before the rules of the scopes. */
  addResponseRule(action: string, ...conditions: string[]): void {
    this.#add("http-after-response", action, conditions);
  }

  /** `action` answers the request. */
  addFinalRule(action: string, ...conditions: string[]): void {
    this.addRequestRule(action, ...conditions);
    this.isTerminal ||= this.#conditions.length + conditions.length === 0;
  }

  /** Returns the condition that holds until the request enters another scope. */
  enterScope(rules: ResponseRule[], ...conditions: string[]): string {
    const scope = this.#nextScope++;
    const directiveCount = this.#directives.length;
    this.addRequestRule(`set-var(${SCOPE_VARIABLE}) int(${scope})`, ...conditions);
    const assignment = this.#directives[directiveCount];
    if (assignment) {
      this.#scopeAssignments.add(assignment);
      for (const rule of rules) this.#scopesByRule.getOrInsert(rule, []).push(scope);
    }
    return `{ var(${SCOPE_VARIABLE}) -m int ${scope} }`;
  }

  build(): LocationRules {
    const scopeCount = this.#scopeAssignments.size;
    // A server's directives answer some requests before their location's directives run.
    const isScopeChecked = scopeCount > 1 || this.context.serverSnippet !== undefined;
    const responseDirectives = [...this.#scopesByRule]
      .sort(([a], [b]) => a.filter - b.filter)
      .flatMap(([{ directives }, scopes]) => {
        const scopeConditions = isScopeChecked ? [`{ var(${SCOPE_VARIABLE}) -m int ${formatRanges(scopes)} }`] : [];
        return directives.map(({ action, conditions = [] }): Directive => ({
          keyword: "http-after-response",
          action,
          conditions: [...scopeConditions, ...conditions],
        }));
      });
    const directives = this.#directives.filter((item) => isScopeChecked || !this.#scopeAssignments.has(item));
    return {
      directives: [
        ...directives.toSpliced(this.#prologueLength, 0, ...this.#declarations.values()),
        ...responseDirectives,
      ],
      guard: this.guard,
      isTerminal: this.isTerminal,
    };
  }

  #add(keyword: Directive["keyword"], action: string, conditions: string[]): void {
    checkLineLimits(action, conditions);
    this.#directives.push({ keyword, action, conditions });
  }
}

export function checkLineLimits(action: string, conditions: string[]): void {
  const condition = conditions.join(" ");
  if (action.length + condition.length > MAX_LINE_LENGTH)
    throw new SnippetError(`the converted line exceeds ${MAX_LINE_LENGTH} bytes`);
  if (
    condition.length > 2 * MAX_CONDITION_WORDS &&
    condition.replace(/"[^"]*"/g, "").split(" ").length > MAX_CONDITION_WORDS
  )
    throw new SnippetError(`the converted condition exceeds ${MAX_CONDITION_WORDS} words`);
}

/** `[1, 2, 3, 5]` becomes `1:3 5`. */
function formatRanges(numbers: number[]): string {
  const ranges: { first: number; last: number }[] = [];
  for (const number of numbers) {
    const range = ranges.at(-1);
    if (range?.last === number - 1) range.last = number;
    else ranges.push({ first: number, last: number });
  }
  return ranges.map(({ first, last }) => (first === last ? first : `${first}:${last}`)).join(" ");
}

/** A directive that ingress-nginx writes for the annotation `key`. */
export function createStatement(key: string, name: string, args: string[], block?: Statement[]): Statement {
  return { key, name, args, line: 0, block };
}

export function selectStatements(statements: Statement[], ...names: string[]): Statement[] {
  return statements.filter(({ name }) => names.includes(name));
}
