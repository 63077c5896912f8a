import { isPlainObject } from "./plain-object.ts";

/** Returns undefined for invalid JSON, because the parser's error would quote the text, which can be a secret. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch {
    return undefined;
  }
}

/** JSON in which the keys of each map are sorted, so that equal values have equal digests. */
export function toCanonicalJson(value: unknown): string {
  return JSON.stringify(value, (_, child: unknown) =>
    isPlainObject(child) ? Object.fromEntries(Object.entries(child).toSorted(([a], [b]) => (a < b ? -1 : 1))) : child,
  );
}
