// Derives request paths from the path of an Ingress rule, which may be a regular expression.
import { type AST, RegExpParser } from "@eslint-community/regexpp";

const REGEX_SYNTAX = /[()[\]{}*+?|^$\\]/;
/** The characters that can stand for a character class, in order of preference. */
const CANDIDATES = [..."abcdefghijklmnopqrstuvwxyz1234567890ABCDEFGHIJKLMNOPQRSTUVWXYZ-_./~"];
const POSIX_CLASSES: Record<string, string> = { digit: "0-9", upper: "A-Z", xdigit: "0-9a-f" };
const MAX_VARIANTS = 16;
const MAX_PATH_LENGTH = 1024;

/**
 * Returns paths that `path` matches: for a regular expression, the shortest match and a longer one for each
 * alternative. Returns undefined if the expression cannot be parsed.
 */
export function listSamplePaths(path: string, pathType?: string): string[] | undefined {
  if (pathType === "Exact" || !REGEX_SYNTAX.test(path)) return [toRequestPath(path)];
  const pattern = parsePattern(path);
  if (!pattern) return undefined;
  const variantCount = Math.min(countVariants(pattern), MAX_VARIANTS);
  const variants = Array.from({ length: variantCount }, (_, variant) => generateText(pattern, variant, true));
  return [...new Set([generateText(pattern, 0, false), ...variants].map(toRequestPath))];
}

/** Percent-encodes the characters that cannot be in the path of a request line. */
export function toRequestPath(path: string): string {
  const encoded = path.toWellFormed().replace(/[^!-~]|[?#]/gu, (character) => encodeURIComponent(character));
  return encoded.startsWith("/") ? encoded : `/${encoded}`;
}

/** Replaces the PCRE syntax that JavaScript lacks with syntax that has the same sample. */
function parsePattern(path: string): AST.Pattern | undefined {
  const source = path
    .replace(/\(\?[imsx]+\)|\\[AZz]/g, "")
    .replaceAll("(?P<", "(?<")
    .replaceAll("(?>", "(?:")
    .replace(/(?<!\\)([*+?])\+/g, "$1")
    .replace(/\[:(\w+):\]/g, (_, name: string) => POSIX_CLASSES[name] ?? "a-z");
  try {
    return source.length > MAX_PATH_LENGTH ? undefined : new RegExpParser().parsePattern(source);
  } catch {
    return undefined;
  }
}

function countVariants(node: AST.Node): number {
  if (node.type === "Quantifier") return countVariants(node.element);
  if (node.type === "Alternative") return Math.max(1, ...node.elements.map(countVariants));
  if (node.type !== "Pattern" && node.type !== "Group" && node.type !== "CapturingGroup") return 1;
  return node.alternatives.reduce((count, alternative) => count + countVariants(alternative), 0);
}

/** `variant` selects the alternatives. Assertions and backreferences are ignored. */
function generateText(node: AST.Node, variant: number, hasOptionalParts: boolean): string {
  switch (node.type) {
    case "Pattern":
    case "Group":
    case "CapturingGroup": {
      let index = variant % countVariants(node);
      for (const alternative of node.alternatives) {
        if (index < countVariants(alternative)) return generateText(alternative, index, hasOptionalParts);
        index -= countVariants(alternative);
      }
      return "";
    }
    case "Alternative": {
      let text = "";
      for (const element of node.elements) {
        text += generateText(element, variant, hasOptionalParts);
        // In `/app(/|$)(.*)`, nothing may follow the alternative `$`.
        if (variant % countVariants(element) === findEndAlternative(element)) break;
      }
      return text.slice(0, MAX_PATH_LENGTH);
    }
    case "Quantifier": {
      const count = Math.min(Math.max(node.min, hasOptionalParts ? 1 : 0), node.max, MAX_PATH_LENGTH);
      return generateText(node.element, variant, hasOptionalParts).repeat(count).slice(0, MAX_PATH_LENGTH);
    }
    case "Character":
      return String.fromCodePoint(node.value);
    case "CharacterClass":
    case "CharacterSet": {
      const characterClass = new RegExp(node.raw);
      return CANDIDATES.find((candidate) => characterClass.test(candidate)) ?? "";
    }
    default:
      return "";
  }
}

/** The variant of `element` that is the alternative `$`, or -1. */
function findEndAlternative(element: AST.Element): number {
  if (element.type !== "Group" && element.type !== "CapturingGroup") return -1;
  const variants = element.alternatives.flatMap((alternative) =>
    Array<string>(countVariants(alternative)).fill(alternative.raw),
  );
  return variants.indexOf("$");
}
