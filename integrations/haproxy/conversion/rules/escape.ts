// Writes text as data in HAProxy's configuration. Each function returns printable ASCII without `#`, because the
// controller splits a snippet at newlines, and its parser reads markers in comments without regard to quotes.

/** The controller's parser stops reading the configuration at a line of 64 KiB. */
export const MAX_LINE_LENGTH = 60_000;

const PLAIN_WORD = /^[\w./:@=+*,~^|?&;%()[\]-]+$/;
/** Also matches a space after a space, which a parser that splits and joins words would drop. */
const SPECIAL_CHARACTERS = /[^ -~]+|["#$'\\]|(?<= ) /g;

function encodeHex(text: string): string {
  if (text.includes("\0")) throw new RangeError("HAProxy's configuration cannot contain a NUL character.");
  if (/^[ -~]$/.test(text)) return `\\x${text.charCodeAt(0).toString(16)}`;
  return Buffer.from(text).toString("hex").replace(/../g, "\\x$&");
}

/**
 * One word of a line, which HAProxy reads as `text`. Quotes do not hide a keyword: put `--` before the patterns of an
 * ACL, and use `quotePattern` for them. Throws a RangeError if `text` contains NUL.
 */
export function quoteWord(text: string): string {
  return PLAIN_WORD.test(text) ? text : `"${text.replace(SPECIAL_CHARACTERS, encodeHex)}"`;
}

/** Literal `text` inside a log-format string. Pass the complete string to `quoteWord`. */
export function escapeFormat(text: string): string {
  return text.replaceAll("%", "%%");
}

/** Literal `text` as an argument of a sample fetch or a converter. Pass the complete expression to `quoteWord`. */
export function escapeArgument(text: string): string {
  return /^[\w./:-]+$/.test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`;
}

/** Literal `text` inside a PCRE pattern. */
export function escapeRegex(text: string): string {
  return text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
}

/**
 * The flags and the pattern of an ACL that compares a string with `text` (`str`), or searches it for the PCRE pattern
 * `text` (`reg`). HAProxy ends the pattern list at an empty word or at `}`, even in quotes.
 */
export function quotePattern(method: "str" | "reg", text: string, ignoreCase = false): string {
  if (text === "" || text === "}")
    return method === "str" ? quotePattern("reg", `\\A${escapeRegex(text)}\\z`) : quotePattern("reg", `(?:${text})`);
  return `-m ${method} ${ignoreCase ? "-i " : ""}-- ${quoteWord(text)}`;
}

/**
 * HAProxy treats a search that exceeds PCRE's stack or match limit as no match, and nginx answers 500. Returns the
 * conditions that hold for such a `subject`: neither `pattern` nor its complement matches. Returns undefined if
 * `pattern` has no repeated group and at most one unbounded quantifier, and so cannot exceed a limit.
 */
export function listRegexFailureConditions(subject: string, pattern: string, ignoreCase = false): string[] | undefined {
  if (!/\)[*+{]|(?:[*+]|,\}).*(?:[*+]|,\})/s.test(pattern)) return undefined;
  const sample = quoteWord(subject);
  const patterns = [pattern, `\\A(?!(?s:.*?)(?:${pattern}))`];
  return [
    `{ ${sample} -m found }`,
    ...patterns.map((text) => `!{ ${sample} ${quotePattern("reg", text, ignoreCase)} }`),
  ];
}
