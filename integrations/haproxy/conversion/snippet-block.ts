// Marks the generated lines of a config snippet, so that a later conversion replaces only those.

const BEGIN = "# BEGIN pulumi-runbooks";
const END = "# END pulumi-runbooks";
const BLOCK = new RegExp(`^${BEGIN}$[^]*?^${END}$\\n?`, "gm");

export function hasBlock(snippet = ""): boolean {
  return snippet.includes(BEGIN);
}

/** Puts `lines` first, so that no rule of the user's `snippet` can skip them. */
export function replaceBlock(snippet: string | undefined, lines: string[]): string {
  const userLines = snippet?.replace(BLOCK, "") ?? "";
  return lines.length > 0 ? `${BEGIN}\n${lines.join("\n")}\n${END}\n${userLines}` : userLines;
}
