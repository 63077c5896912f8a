// Converts the directives that set response headers, with nginx's rules for inheritance and status codes.
import { isTrue } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import { checkLineLimits, type ResponseRule, type RuleBuilder, selectStatements, type Statement } from "./builder.ts";
import { escapeRegex, quotePattern, quoteWord } from "./escape.ts";
import { inheritStatements } from "./statements.ts";
import { buildNonEmptyConditions, parseTemplate, type Resolver, type Template, toFormat } from "./variables.ts";

type Directives = ResponseRule["directives"];

/** The order in which nginx's filters change a response. */
const FILTERS = { hsts: 0, more_set_headers: 1, more_clear_headers: 1, expires: 2, add_header: 3 };
/** Without `always`, `add_header` and `expires` apply only to these. */
const SUCCESS_STATUS = "{ status 200 201 204 206 301:304 307 308 }";
const SECONDS_BY_UNIT: Record<string, number> = { y: 31_536_000, M: 2_592_000, w: 604_800, d: 86_400, h: 3600, m: 60 };

export function checkHeaderName(name: string): string {
  if (!/^\w[\w.-]*$/.test(name)) throw new SnippetError("the header name has no conversion");
  return name;
}

export function parseHeaderValue(builder: RuleBuilder, text: string, resolve?: Resolver): Template {
  // eslint-disable-next-line no-control-regex -- These characters are invalid in a header.
  if (/[\0-\x08\n-\x1f\x7f]/.test(text)) throw new SnippetError("the header value contains a control character");
  return parseTemplate(builder, text, resolve);
}

/** An empty value adds no header. `isReplacement` removes the existing headers of that name first. */
export function buildHeaderDirectives(name: string, value: Template, isReplacement: boolean): Directives {
  const conditions = buildNonEmptyConditions(value);
  const assignment = `${checkHeaderName(name)} ${toFormat(value)}`;
  if (isReplacement && conditions?.length === 0) return [{ action: `set-header ${assignment}` }];
  return [
    ...(isReplacement ? [{ action: `del-header ${name}` }] : []),
    ...(conditions ? [{ action: `add-header ${assignment}`, conditions }] : []),
  ];
}

function buildResponseHeader(builder: RuleBuilder, name: string, text: string, isReplacement: boolean): Directives {
  // Preflight snippets set this header for an empty response, which HAProxy frames itself.
  if (/^content-length$/i.test(name) && text === "0") return [];
  if (/^(content-length|transfer-encoding)$/i.test(name)) throw new SnippetError("HAProxy frames the response itself");
  return buildHeaderDirectives(name, parseHeaderValue(builder, text), isReplacement);
}

function addConditions(directives: Directives, ...added: string[]): Directives {
  return directives.map(({ action, conditions = [] }) => ({ action, conditions: [...added, ...conditions] }));
}

function convertAddHeader(builder: RuleBuilder, [name = "", value = "", flag]: string[]): Directives {
  if (flag !== undefined && flag !== "always") throw new SnippetError('the third argument must be "always"');
  const directives = buildResponseHeader(builder, name, value, /^(etag|last-modified)$/i.test(name));
  return flag ? directives : addConditions(directives, SUCCESS_STATUS);
}

/** Splits `Name: value`. A name that ends with `*` is a prefix, which only removes headers. */
export function parseHeaderArgument(argument: string, isRemoval: boolean): { name: string; value: string } {
  const [, name = "", value = ""] = /^\s*([^:\s]*)\s*:?\s*(.*)$/s.exec(argument) ?? [];
  return { name, value: isRemoval ? "" : value };
}

export function buildPrefixRemoval(name: string): string {
  return `del-header ${checkHeaderName(name.slice(0, -1))} -m beg`;
}

function convertHeaderOption(option: string, list = ""): string {
  const items = list.split(/\s+/).filter(Boolean);
  if (option === "-s" && items.length > 0 && items.every((item) => /^\d{3}$/.test(item)))
    return `{ status ${items.join(" ")} }`;
  if (option !== "-t" || items.length === 0) throw new SnippetError("the option has no conversion");
  return `{ res.fhdr(content-type) ${quotePattern("reg", `^(${items.map(escapeRegex).join("|")})(;|$)`, true)} }`;
}

function convertMoreHeaders(builder: RuleBuilder, { name: directiveName, args }: Statement): Directives {
  const conditions: string[] = [];
  const directives: Directives = [];
  const remaining = args.values();
  for (const argument of remaining) {
    if (argument.startsWith("-")) conditions.push(convertHeaderOption(argument, remaining.next().value));
    else {
      const { name, value } = parseHeaderArgument(argument, directiveName === "more_clear_headers");
      if (name.endsWith("*") && !value) directives.push({ action: buildPrefixRemoval(name) });
      else directives.push(...buildResponseHeader(builder, name, value, true));
    }
  }
  if (conditions.length > 1 && new Set(conditions.map((condition) => condition[2])).size < conditions.length)
    throw new SnippetError("a repeated option has no conversion");
  return addConditions(directives, ...conditions);
}

function convertExpires([time = ""]: string[]): Directives {
  const build = (date: string, cacheControl: string): Directives =>
    addConditions(
      [{ action: `set-header Expires ${quoteWord(date)}` }, { action: `set-header Cache-Control ${cacheControl}` }],
      SUCCESS_STATUS,
    );
  if (time === "off") return [];
  if (time === "epoch") return build("Thu, 01 Jan 1970 00:00:01 GMT", "no-cache");
  if (time === "max") return build("Thu, 31 Dec 2037 23:55:55 GMT", "max-age=315360000");
  if (!/^[+-]?(\d{1,9}[yMwdhms]){0,7}\d{0,9}$/.test(time) || !/\d/.test(time))
    throw new SnippetError("the time has no conversion");
  const parts = Array.from(
    time.matchAll(/(\d+)(\D?)/g),
    ([, count, unit = ""]) => Number(count) * (SECONDS_BY_UNIT[unit] ?? 1),
  );
  const seconds = parts.reduce((sum, part) => sum + part) * (time.startsWith("-") ? -1 : 1);
  return build(`%[date(${seconds}),http_date]`, seconds < 0 ? "no-cache" : `max-age=${seconds}`);
}

function buildHstsRule(settings: Record<string, string>): ResponseRule {
  const value = [
    `max-age=${/^\d+$/.exec(settings["hsts-max-age"] ?? "")?.[0] ?? 31_536_000}`,
    ...(isTrue(settings["hsts-include-subdomains"] ?? "true") ? ["includeSubDomains"] : []),
    ...(isTrue(settings["hsts-preload"]) ? ["preload"] : []),
  ];
  const directive = {
    action: `set-header Strict-Transport-Security "${value.join("; ")}"`,
    conditions: ["{ ssl_fc }"],
  };
  return { filter: FILTERS.hsts, directives: isTrue(settings.hsts ?? "true") ? [directive] : [] };
}

/** Converts each directive once, so that the scopes that inherit it share its rule. */
export class ResponseHeaders {
  readonly #builder: RuleBuilder;
  readonly #rules = new Map<Statement, ResponseRule>();
  readonly hsts: ResponseRule;

  constructor(builder: RuleBuilder) {
    this.#builder = builder;
    this.hsts = buildHstsRule(builder.context.settings);
  }

  /** The rules of the last of `blocks`, each of which encloses the next. */
  listRules(blocks: Statement[][]): ResponseRule[] {
    return [
      ...selectStatements(blocks.flat(), "more_set_headers", "more_clear_headers"),
      ...inheritStatements(blocks, "expires"),
      ...inheritStatements(blocks, "add_header"),
    ].map((statement) => this.#rules.getOrInsertComputed(statement, () => this.#convert(statement)));
  }

  #convert(statement: Statement): ResponseRule {
    const { name, args } = statement;
    const directives = this.#builder.attempt(statement, () => {
      const result =
        (name === "add_header" && convertAddHeader(this.#builder, args)) ||
        (name === "expires" && convertExpires(args)) ||
        convertMoreHeaders(this.#builder, statement);
      for (const { action, conditions = [] } of result) checkLineLimits(action, conditions);
      return result;
    });
    return { filter: FILTERS[name as keyof typeof FILTERS], directives: directives ?? [] };
  }
}
