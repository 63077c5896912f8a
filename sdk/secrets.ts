// Removes the values of a definition's `secretKeys` from text. The engine masks only the values that a stack has encrypted.
import { isPlainObject } from "../lib/plain-object.ts";
import { MIN_SECRET_LENGTH, REDACTED_SECRET } from "../lib/secret-masking.ts";
import type { Plan } from "../reconciler/plan.ts";
import { InvalidResultError } from "./invalid-result.ts";

export interface SecretOptions {
  secretKeys?: string[];
}

/** The secret strings of `args`, in each encoding. */
function listSecrets({ secretKeys = [] }: SecretOptions, args: unknown): string[] {
  return secretKeys
    .flatMap((key) => listStrings(isPlainObject(args) ? args[key] : undefined))
    .filter((text) => text.length >= MIN_SECRET_LENGTH)
    .flatMap(listEncodings);
}

/** Any string of a secret config may be the secret. The engine masks that string, but not its form in a URL. */
function listEscapedStrings(args: unknown): string[] {
  if (!isPlainObject(args)) return [];
  const { $entry, ...config } = args;
  if (!isPlainObject($entry) || !$entry.isSecret) return [];
  return listStrings(config).flatMap((text) =>
    listEncodings(text).filter((encoding) => encoding !== text && /[%+]/.test(encoding)),
  );
}

/** `text` itself, in JSON, in a Secret's `data`, and in each part of a URL, which each escape other characters. */
function listEncodings(text: string): string[] {
  const url = Object.assign(new URL("http://localhost"), { password: text, pathname: `/${text}`, search: `?${text}` });
  const encodings = new Set([
    text,
    JSON.stringify(text).slice(1, -1),
    Buffer.from(text).toString("base64"),
    encodeURIComponent(text.toWellFormed()),
    new URLSearchParams({ "": text }).toString().slice(1),
    url.password,
    url.pathname.slice(1),
    url.search.slice(1),
  ]);
  // A URL drops line breaks and `..` segments.
  return [...encodings].filter(({ length }) => length >= MIN_SECRET_LENGTH);
}

function listStrings(value: unknown): string[] {
  if (typeof value === "string" || typeof value === "number") return [String(value)];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(listStrings) : [];
}

/** Returns a function that replaces the secrets of `args`, the longest first, in the text fields of a change, a wait or a diagnostic. */
export function createFieldRedactor(options: SecretOptions, args: unknown): <T extends object>(item: T) => T {
  const secrets = [...listSecrets(options, args), ...listEscapedStrings(args)].toSorted(
    (first, second) => second.length - first.length,
  );
  const redactText = (text: string): string =>
    secrets.reduce((rest, secret) => rest.replaceAll(secret, REDACTED_SECRET), text);
  return (item) => {
    const fields = Object.entries(item).flatMap(([key, value]) =>
      typeof value === "string" && /^(object|reason|state|message|hint)$/.test(key) ? [[key, redactText(value)]] : [],
    );
    return { ...item, ...(Object.fromEntries(fields) as object) };
  };
}

export function redactPlan(plan: Plan<unknown>, options: SecretOptions, args: unknown): Plan<unknown> {
  const secrets = listSecrets(options, args);
  if (secrets.length === 0) return plan;
  const [leakedName] =
    Object.entries(plan.outputs ?? {}).find(
      ([name, value]) =>
        name !== "secrets" && listStrings(value).some((text) => secrets.some((secret) => text.includes(secret))),
    ) ?? [];
  if (leakedName !== undefined)
    throw new InvalidResultError(
      `the output ${leakedName} contains a value of secretKeys. Move it to the outputs' key secrets.`,
    );
  const redactFields = createFieldRedactor(options, args);
  return {
    ...plan,
    actions: plan.actions.map(redactFields),
    overrides: plan.overrides.map(redactFields),
    waits: plan.waits.map(redactFields),
    diagnostics: plan.diagnostics.map(redactFields),
  };
}

/** State stores the subject unencrypted. */
export function checkSubject(subject: unknown, options: SecretOptions, args: unknown): string {
  if (typeof subject !== "string" || subject === "")
    throw new InvalidResultError("the subject must be a non-empty string.");
  if (listSecrets(options, args).some((secret) => subject.includes(secret)))
    throw new InvalidResultError("the subject contains a value of secretKeys.");
  return subject;
}
