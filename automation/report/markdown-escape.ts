// Renders untrusted text as code, where Markdown, HTML, mentions and links have no effect.
import { toSingleLine } from "../../lib/text.ts";

export function toInlineCode(text: string): string {
  const line = toSingleLine(removeControlCharacters(toSingleLine(text))) || "?";
  const delimiter = getDelimiter(line, 1);
  return delimiter.length > 1 ? `${delimiter} ${line} ${delimiter}` : delimiter + line + delimiter;
}

export function toCodeBlock(lines: string[], language = "text"): string {
  // GitLab runs a line that starts with a slash as a quick action, even in a code block.
  const text = lines.map((line) => removeControlCharacters(line).replace(/^(?=[/`])/, " ")).join("\n");
  const fence = getDelimiter(text, 3);
  return `${fence}${language}\n${text}\n${fence}`;
}

export function toHtmlCode(text: string): string {
  const line = toSingleLine(removeControlCharacters(text));
  return `<code>${line.replace(/[^\w ./-]/gu, (character) => `&#${character.codePointAt(0)};`)}</code>`;
}

/** Includes line separators, zero-width characters and bidirectional overrides. */
function removeControlCharacters(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, " ");
}

/** Longer than any run of backticks in `text`, so that `text` cannot close the delimiter. */
function getDelimiter(text: string, minLength: number): string {
  return "`".repeat((text.match(/`+/g) ?? []).reduce((length, run) => Math.max(length, run.length + 1), minLength));
}
