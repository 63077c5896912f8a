import type { Settings } from "./settings.ts";
import type { ObjectStore } from "./store.ts";

export interface RenderContext {
  store: ObjectStore;
  settings: Settings;
  /** Returns the path of a file that holds `content`. */
  writeFile(content: string): string;
}

/** Nested lists of configuration lines. A falsy item is left out. */
export type Lines = string | false | undefined | 0 | Lines[];

export function joinLines(lines: Lines): string {
  return Array.isArray(lines) ? lines.map(joinLines).filter(Boolean).join("\n") : lines || "";
}

export function renderBlock(header: string, ...body: Lines[]): Lines {
  return [`${header} {`, body, "}"];
}

/** Variables in `text` are still expanded. */
export function quoteString(text: string): string {
  return JSON.stringify(text);
}

export function quoteLiteral(text: string): string {
  return quoteString(text.replaceAll("$", "${literal_dollar}"));
}
