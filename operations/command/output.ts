// The last lines of a process's output, for an error message.
import { stripVTControlCharacters } from "node:util";

export const OUTPUT_LINE_COUNT = 20;
const MAX_OUTPUT_BYTES = 16_384;

/** Keeps the end of a stream in constant memory. */
export class OutputTail {
  #buffer = Buffer.alloc(0);
  #isTruncated = false;

  append(chunk: Buffer): void {
    const joined = Buffer.concat([this.#buffer, chunk]);
    this.#isTruncated ||= joined.length > MAX_OUTPUT_BYTES;
    this.#buffer = joined.subarray(-MAX_OUTPUT_BYTES);
  }

  /** Omits a truncated first line, because the engine cannot mask a part of a secret. */
  getText(): string {
    const text = this.#buffer.toString();
    return this.#isTruncated ? text.replace(/^.*\n?/, "[earlier output omitted]\n") : text;
  }
}

/** The end of an error message. Each line of `secrets` is redacted, because the output may have only some of the lines. */
export function formatOutput(output: string, isVisible: boolean, secrets: string[] = []): string {
  if (!isVisible) return " The output is hidden, because it may contain a secret. To see it, set showOutput.";
  const redacted = secrets
    .flatMap((secret) => secret.split(/\r?\n/))
    .filter((line) => line.length > 2)
    .toSorted((first, second) => second.length - first.length)
    .reduce((text, line) => text.replaceAll(line, "[secret]"), stripVTControlCharacters(output));
  if (redacted.trim() === "") return " It wrote no output.";
  const lines = redacted.trimEnd().split(/\r?\n/).slice(-OUTPUT_LINE_COUNT);
  return ` Its last output:${lines.map((line) => `\n    | ${line}`).join("")}`;
}
