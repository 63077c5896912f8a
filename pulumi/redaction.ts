import { parseJson } from "../lib/json.ts";
import { MIN_SECRET_LENGTH, REDACTED_SECRET } from "../lib/secret-masking.ts";
import { escapeText } from "./message-codec.ts";

/** Redacts the secrets that the engine does not mask: the outputs of other stacks, and the config of dropped entries. */
export class Redactor {
  readonly #secrets = new Set<string>();

  /** Registers every string in `value` as a secret. */
  add(value: unknown): void {
    for (const text of listStrings(value)) if (text.length >= MIN_SECRET_LENGTH) this.#secrets.add(text);
  }

  /** Registers the strings of a secret config value that `escapeText` changes, after which the engine cannot match them. */
  addEscapedSecrets(configValue = ""): void {
    this.add(listStrings([configValue, parseJson(configValue)]).filter((text) => escapeText(text) !== text));
  }

  /** Registers the strings of `json` at the `indexes` that `findSecretIndexes` returned in an earlier run. */
  addByIndex(json: string, indexes: number[] = []): void {
    const strings = listStrings(JSON.parse(json));
    this.add(indexes.map((index) => strings[index]));
  }

  /** The indexes of the secrets among all strings of `json`. */
  findSecretIndexes(json: string): number[] {
    return listStrings(JSON.parse(json)).flatMap((text, index) => (this.#secrets.has(text) ? index : []));
  }

  /** The longest first, because one secret can contain another. */
  listSecrets(): string[] {
    return [...this.#secrets].toSorted((a, b) => b.length - a.length);
  }

  redact(text: string): string {
    return this.listSecrets().reduce((redacted, secret) => redacted.replaceAll(secret, REDACTED_SECRET), text);
  }
}

export function listStrings(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(listStrings) : [];
}
