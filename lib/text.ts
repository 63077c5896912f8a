import { stripVTControlCharacters } from "node:util";

/** Removes line breaks and terminal control sequences, and elides the middle of a text longer than `maxLength`. */
export function toSingleLine(text: string, maxLength = 400): string {
  const line = stripVTControlCharacters(text)
    .replace(/[\s\p{Cc}]+/gu, " ")
    .trim();
  const half = maxLength / 2;
  return line.length > maxLength ? `${line.slice(0, half)} … ${line.slice(-half)}` : line;
}

/** Joins the first `maxCount` items, and appends the count of the others. */
export function formatList(items: string[], maxCount = 8, separator = ", "): string {
  const remainder = items.length > maxCount ? [`and ${items.length - maxCount} more`] : [];
  return [...items.slice(0, maxCount), ...remainder].join(separator);
}

/** For a `noun` whose plural ends in "s". */
export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
