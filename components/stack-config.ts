// Loads the config that the Pulumi engine passes to the program.
import { loadStackConfig, type StackConfig } from "../config/load.ts";
import type { OutputReader } from "../config/references.ts";
import { readStackSource } from "../config/scalars.ts";
import { extractSections, listSectionNames, type SectionRegistry } from "../config/section.ts";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { getProjectDirectory } from "../lib/process-scope.ts";
import * as pulumi from "../pulumi/sdk.ts";
import type { CustomRegistry } from "./custom-steps.ts";
import type { Section } from "./registry.ts";
import { RunbookStack } from "./stack-reference.ts";

export interface ProgramConfig extends StackConfig<Section> {
  /** Values to redact. The engine stops masking a secret when its entry is removed, but the entry's undo may print it. */
  secretValues: unknown[];
}

type ReadOptions = { configFile?: string; isDestroyPreview?: boolean };

export async function readStackConfig(
  { registry, diagnostics }: CustomRegistry,
  options: ReadOptions,
): Promise<ProgramConfig> {
  const pulumiConfig = pulumi.allConfig();
  const sectionTexts = Object.entries(extractSections(pulumiConfig));
  const sections = Object.fromEntries(sectionTexts.map(([name, text]) => [name, parseSectionText(name, text)]));
  const secretKeys = pulumi.getSecretConfigKeys();
  const secretSections = Object.keys(sections).filter((name) => secretKeys.includes(`runbooks:${name}`));
  const stackFile = { cwd: getProjectDirectory(), stack: pulumi.getStack(), configFile: options.configFile };

  const secretValues: unknown[] = [];
  if (secretSections.some((name) => name !== "cluster")) {
    const source = await readStackSource(stackFile).catch(() => undefined);
    secretValues.push(...listSecureValues({ ...source?.sections, cluster: undefined }, sections));
  }
  const stacks = new Map<string, RunbookStack>();
  const readOutput: OutputReader = async ({ fromStack, output }, path) => {
    const stack = stacks.getOrInsertComputed(RunbookStack.qualifyName(fromStack), (name) => new RunbookStack(name));
    const result = await stack.read(output, path);
    if (result.isSecret) secretValues.push(result.value);
    return result;
  };
  const config = await loadStackConfig(registry, {
    sections,
    secretSections,
    diagnostics: [
      ...diagnostics,
      ...Object.entries(pulumiConfig).flatMap(([key, text]) => validateConfigKey(registry, key, text) ?? []),
    ],
    // A destroy uses the stored values, and its checks need the entries even if a scalar is ambiguous.
    stackFile: options.isDestroyPreview ? undefined : stackFile,
    readOutput,
  });
  return { ...config, secretValues };
}

function parseSectionText(name: string, text: string): unknown {
  try {
    // An empty `cluster` must not select the ambient cluster, not even to restore an override.
    return JSON.parse(name === "cluster" ? text : text || "{}");
  } catch {
    // The section's schema reports the expected type.
    return text;
  }
}

function validateConfigKey(registry: SectionRegistry, key: string, text: string): Diagnostic | undefined {
  if (key === "runbooks:cluster" && !text.trim()) {
    const hint = "Set cluster.kubeconfig. For the cluster of $KUBECONFIG, write runbooks:cluster: {}.";
    return createError("config/invalid", `${key} is empty, possibly because of an unset variable.`, hint, key);
  }
  // The entries of a section with a misspelled prefix would count as removed.
  const section = /^(?:pulumi-)?runbooks?:(.*)/i.exec(key)?.[1];
  if (section && !key.startsWith("runbooks:") && listSectionNames(registry).includes(section))
    return createError("config/unknown-key", `${key} is not a known key.`, `Did you mean runbooks:${section}?`, key);
}

/** The strings in `decrypted` that are ciphertexts at the same path in `source`. */
function listSecureValues(source: unknown, decrypted: unknown): string[] {
  if (typeof source !== "object" || source === null) return [];
  if ("secure" in source) return typeof decrypted === "string" ? [decrypted] : [];
  return Object.entries(source).flatMap(([key, child]) => listSecureValues(child, Reflect.get(Object(decrypted), key)));
}
