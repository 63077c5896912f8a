import { parseSection } from "../../config/schema.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { resolveUpstreamPackage } from "../../pulumi/upstream-packages.ts";
import { ANCHOR_STEP } from "../../sdk/adapter.ts";
import { defineSection } from "../../sdk/define.ts";
import { commandSchema, type CommandSettings } from "./schema.ts";

const MAX_KEY_MIB = 1;

/** The step only validates the entry. The resource in resources.ts runs the command. */
export const definition = defineSection({
  name: "commands",
  schema: commandSchema,
  steps: { check: ANCHOR_STEP },
  async resolveArgs(entry: string, config: unknown) {
    const settings = parseSection(entry, commandSchema, config);
    await readPrivateKey(entry, settings);
    resolveUpstreamPackage("@pulumi/command");
    return { timeout: "2m" };
  },
  containsSecret: (config) => /"(privateKey|passphrase)":/.test(JSON.stringify(config ?? {})),
  getSecretNames: () => ["stdout"],
});

export async function readPrivateKey(entry: string, { ssh }: CommandSettings): Promise<string | undefined> {
  if (!ssh?.identityFile) return ssh?.privateKey;
  return readTextFile(ssh.identityFile, MAX_KEY_MIB, "The SSH key", `Correct ${entry}.ssh.identityFile.`);
}
