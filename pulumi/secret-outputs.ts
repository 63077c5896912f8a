// A user's step may copy a secret argument to its outputs or its subject, which state would then have in plaintext.
import { listStrings, type Redactor } from "./redaction.ts";
import type { StepProperties } from "./stored-properties.ts";

/** Marks a secret in the engine's protocol. The engine encrypts its `value`, and passes only that value to the provider. */
const SECRET_SIGNATURE = { "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270" };

/** Returns the properties for the engine, in which `result` and `subject` are secrets if they contain one. */
export function markSecretOutputs(properties: StepProperties, redactor: Redactor): StepProperties {
  const knownSecrets = redactor.listSecrets();
  // Pulumi does not report which value of a section is secret, and Pulumi ESC has no stack file that would show it.
  const mayHaveUnknownSecret = knownSecrets.length === 0 && !properties.hasNoSecrets;
  const secrets = mayHaveUnknownSecret ? listStrings(JSON.parse(properties.args)).filter(Boolean) : knownSecrets;
  const markedEntries = (["result", "subject"] as const).flatMap((key) => {
    const hasSecret = listStrings(properties[key]).some((text) => secrets.some((secret) => text.includes(secret)));
    return hasSecret ? [[key, { ...SECRET_SIGNATURE, value: properties[key] }]] : [];
  });
  return { ...properties, ...(Object.fromEntries(markedEntries) as object) };
}
