// Converts nginx's `rewrite` directive, and the regular expressions and captures that it shares with `if`.
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import { URI_VARIABLE } from "../contract.ts";
import type { RuleBuilder } from "./builder.ts";
import { listRegexFailureConditions, quotePattern, quoteWord } from "./escape.ts";
import { addError, addRedirect } from "./responses.ts";
import {
  buildGroupExtractor,
  ENCODE_PATH,
  ENCODE_QUERY_VALUE,
  getVariableName,
  parseTemplate,
  type Resolver,
  resolveVariable,
  type Template,
  toExpression,
  toFormat,
} from "./variables.ts";

/** Set once a `break` has ended the rewrite phase. */
export const BREAK_VARIABLE = "txn.rb_break";
export const URI = `var(${URI_VARIABLE})`;
const NEW_URI_VARIABLE = getVariableName("uri");

export interface RegexMatch {
  /** A sample expression. */
  subject: string;
  pattern: string;
  ignoreCase: boolean;
}

/** Finds the common errors. HAProxy rejects any other, and the guard then denies the requests. */
export function checkRegex(pattern: string): void {
  const groups = pattern.replace(/\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*(?:\]|$)/gs, (token) =>
    /^\\|.\]$/s.test(token) ? "" : "[",
  );
  let depth = 0;
  for (const character of groups) if (depth >= 0) depth += Number(character === "(") - Number(character === ")");
  if (depth !== 0 || /[[\\]/.test(groups) || /\0|^[*+?]/.test(pattern))
    throw new SnippetError("the regular expression is invalid");
}

/** Returns the condition, and adds the rule that answers 500 if PCRE cannot evaluate it. */
export function addMatchCondition(builder: RuleBuilder, { subject, pattern, ignoreCase }: RegexMatch): string {
  checkRegex(pattern);
  const failureConditions = listRegexFailureConditions(subject, pattern, ignoreCase);
  if (failureConditions) addError(builder, 500, ...failureConditions);
  return `{ ${quoteWord(subject)} ${quotePattern("reg", pattern, ignoreCase)} }`;
}

/** Resolves `$1` to `$9`. `encoder` is a converter for the captured text. */
export function createCaptureResolver({ subject, pattern, ignoreCase }: RegexMatch, encoder?: string): Resolver {
  return (name) => {
    if (!/^[1-9]$/.test(name)) return undefined;
    const extractor = buildGroupExtractor(ignoreCase ? `(?i)${pattern}` : pattern, Number(name));
    return { expression: [subject, extractor, encoder].filter(Boolean).join() };
  };
}

/** The query of the result: the replacement's own, and then the request's unless the replacement ends with `?`. */
function buildQuery(builder: RuleBuilder, match: RegexMatch, query: string | undefined, keepsArgs: boolean): Template {
  const own = parseTemplate(builder, query ?? "", createCaptureResolver(match, ENCODE_QUERY_VALUE));
  const args = toExpression([resolveVariable(builder, "args")]);
  if (!keepsArgs) return own;
  return query === undefined ? [{ expression: args }] : [...own, { expression: `${args},regsub("(.+)",&\\1)` }];
}

export function addRewrite(
  builder: RuleBuilder,
  [pattern = "", replacement = "", flag]: string[],
  isServer = false,
): void {
  const match = { subject: URI, pattern, ignoreCase: false };
  const keepsArgs = !replacement.endsWith("?");
  const [, path = "", query] = /^([^?]*)(?:\?(.*))?$/s.exec(keepsArgs ? replacement : replacement.slice(0, -1)) ?? [];
  if (flag !== undefined && !/^(last|break|redirect|permanent)$/.test(flag))
    throw new SnippetError("the flag is invalid");
  const queryTemplate = buildQuery(builder, match, query, keepsArgs);

  if (flag === "redirect" || flag === "permanent" || /^(https?:\/\/|\$scheme)/.test(replacement)) {
    const suffix =
      query === undefined
        ? queryTemplate.map((args) => ({ expression: `${toExpression([args])},regsub("(.+)",?\\1)` }))
        : ["?", ...queryTemplate];
    const target = [...parseTemplate(builder, path, createCaptureResolver(match, ENCODE_PATH)), ...suffix];
    return addRedirect(builder, flag === "permanent" ? 301 : 302, target, addMatchCondition(builder, match));
  }
  if (flag !== "break" || isServer)
    throw new SnippetError(
      'only a redirect, or "break" in a location, is converted: nginx would select another location',
    );

  resolveVariable(builder, "uri");
  const newUri = `var(${NEW_URI_VARIABLE})`;
  const uriFormat = toFormat(parseTemplate(builder, path, createCaptureResolver(match)));
  builder.withConditions([addMatchCondition(builder, match)], () => {
    builder.addRequestRule(`set-var-fmt(${NEW_URI_VARIABLE}) ${uriFormat}`);
    if (!path.startsWith("/")) {
      addError(builder, 500, `{ ${newUri} -m len 0 }`);
      addError(builder, 400, `!{ ${newUri} -m beg / }`);
    }
    const args = getVariableName("args");
    if (query !== undefined || !keepsArgs) builder.addRequestRule(`set-var-fmt(${args}) ${toFormat(queryTemplate)}`);
    const encodedPath = { expression: `${newUri},${ENCODE_PATH}` };
    builder.addRequestRule(`set-pathq ${toFormat([encodedPath, { expression: `var(${args}),regsub("(.+)",?\\1)` }])}`);
    builder.addRequestRule(`set-var(${BREAK_VARIABLE}) bool(true)`);
  });
}
