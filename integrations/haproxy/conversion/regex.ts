// Translates PCRE patterns for `request-set-header`, whose value cannot hold a backslash, `$`, `#` or a quote.
// An invalid pattern there stops every update of the controller, so only a known subset of PCRE is accepted.

/** Matches at the end of the subject. */
export const END = "(?!(?s:.))";
/** `$` also matches before a final newline. */
const DOLLAR = "(?!.|(?s:..))";
const MAX_PATTERN_LENGTH = 1000;
/** PCRE copies a group for each repetition, and limits the size of the result. */
const MAX_EXPANDED_LENGTH = 8000;
// eslint-disable-next-line no-control-regex -- HAProxy's configuration cannot hold these characters.
const RESERVED_CHARACTER = /["#$'\\\0-\x1f\x7f]| {2}/;
const SHORTHAND_CLASSES: Record<string, string> = { d: "0-9", w: "A-Za-z0-9_", s: "[:space:]" };
const TOKEN =
  /(?<escape>\\.)|\[(?<members>\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*)\]|(?<flags>\(\?i\))|(?<group>\((?:\?(?:i?:|[=!>]|P?<[A-Za-z_]\w{0,30}>))?)|(?<quantifier>(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})[?+]?)|./gs;
const CLASS_MEMBER = /\[:(?:alpha|digit|alnum|lower|upper|xdigit|space|punct|word):\]|\\[dws]|\w-\w|\\[^A-Za-z0-9]|./gs;

/** A pattern that matches the literal `text`. Undefined if `text` has a reserved character. */
export function translateLiteral(text: string): string | undefined {
  if (RESERVED_CHARACTER.test(text)) return undefined;
  return text.replace(/[()*+.?[\]{|}^]/g, (character) => (character === "^" ? "(?:(?!~)[~^])" : `[${character}]`));
}

/** Undefined if `pattern` is invalid, or outside the supported subset. The result has no capture groups. */
export function translateRegex(pattern: string): string | undefined {
  if (pattern.length > MAX_PATTERN_LENGTH) return undefined;
  const state = { depth: 0, expandedLength: pattern.length, previous: "" };
  let result = "";
  for (const match of pattern.matchAll(TOKEN)) {
    const translated = match.groups?.quantifier ? translateQuantifier(match[0], state) : translateToken(match);
    state.depth += match.groups?.group ? 1 : match[0] === ")" ? -1 : 0;
    if (translated === undefined || state.depth < 0) return undefined;
    // From 3.2.20 the controller rejects a value with `map(` or `env(`, also where that is the text of a path.
    if (match.groups?.group && /^\w$/.test(state.previous)) result = `${result.slice(0, -1)}[${state.previous}]`;
    const isRepeatable = !match.groups?.quantifier && !/^[(|^$]/.test(match[0]);
    state.previous = isRepeatable ? match[0] : "";
    result += translated;
  }
  return state.depth === 0 ? result : undefined;
}

function translateQuantifier(token: string, state: { expandedLength: number; previous: string }): string | undefined {
  const [min = 1, max = min] = token.match(/\d+/g)?.map(Number) ?? [];
  if (state.previous === ")") state.expandedLength *= Math.max(max, 1);
  return state.previous && min <= max && state.expandedLength <= MAX_EXPANDED_LENGTH ? token : undefined;
}

function translateToken({ 0: token, groups = {} }: RegExpExecArray): string | undefined {
  if (groups.members !== undefined) return translateClass(groups.members);
  if (groups.group) return /^\(($|\?P?<)/.test(token) ? "(?:" : token;
  if (groups.flags || /^[.|)^]$/.test(token)) return token;
  if (token === "$") return DOLLAR;
  // PCRE versions disagree on whether `{,2}` is a quantifier.
  if (!groups.escape) return token === "[" || token === "{" ? undefined : translateLiteral(token);
  const character = token.slice(1);
  const members = SHORTHAND_CLASSES[character.toLowerCase()];
  if (members) return /[a-z]/.test(character) ? `[${members}]` : `[^${members}]`;
  return /[A-Za-z0-9]/.test(character) ? undefined : translateLiteral(character);
}

function translateClass(text: string): string | undefined {
  const negation = text.startsWith("^") ? "^" : "";
  const tokens: string[] = text.slice(negation.length).match(CLASS_MEMBER) ?? [];
  const hasInvalidRange = tokens.some(
    (token, index) =>
      (token === "-" && index > 0 && index < tokens.length - 1) ||
      (/^\w-\w$/.test(token) && token.charAt(0) > token.charAt(2)),
  );
  if (hasInvalidRange || tokens.includes("\\") || /^([.:=]).*\1$/.test(text)) return undefined;
  const members = new Set(
    tokens.map((token) => (token.startsWith("\\") ? (SHORTHAND_CLASSES[token.slice(1)] ?? token.slice(1)) : token)),
  );
  // Without escapes, the position of these members makes them literal.
  const [first, last] = [["]"], ["[", "^", "-"]].map((list) => list.filter((item) => members.delete(item)).join(""));
  const body = `${first}${[...members].join("")}${last}`;
  const isAmbiguous = /^(\^|$)|^([.:=]).*\2$/.test(body);
  return isAmbiguous || RESERVED_CHARACTER.test(body) ? undefined : `[${negation}${body}]`;
}

/** The text that each match of `^pattern` starts with, except for case and for a top-level alternative. */
export function getLiteralPrefix(pattern: string): string {
  return /^(?:(?:[\w~-]|(?<!\/)\/)(?![?*{]))*/.exec(pattern)?.[0] || "/";
}
