// The HMAC key of a plan. The stack's secrets provider encrypts it, so a plan file alone cannot confirm a guessed secret.
import { randomBytes } from "node:crypto";
import { existsSync, mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { loadProject, readSettingsFile } from "../../config/project.ts";
import { getDiagnostics, throwError } from "../../lib/diagnostics.ts";
import {
  createStack,
  getEncryptionSettings,
  getSelectedStack,
  getStackFlags,
  runPulumi,
  type StackOptions,
} from "./workspace.ts";

export function createPlanKey(): string {
  return randomBytes(32).toString("hex");
}

/** Returns the text of a stack file that has only `key` and the settings of the secrets provider. */
export async function encryptPlanKey(key: string, options: StackOptions): Promise<string> {
  const { stack = await getSelectedStack(options), cwd, configFile } = options;
  const path = configFile ?? (await loadProject(cwd)).getStackFilePath(stack);
  const encryption = existsSync(path) ? getEncryptionSettings(await readSettingsFile(path)) : {};
  try {
    return (await runConfigCommand(["set", "--secret"], JSON.stringify(encryption), options, key)).configText;
  } catch (error) {
    throwKeyError("encrypt", error, "Check the stack's secrets provider, then run again.");
  }
}

export async function decryptPlanKey(configText: string, options: StackOptions): Promise<string> {
  const decrypt = async (): Promise<string> => (await runConfigCommand(["get"], configText, options)).stdout.trim();
  try {
    return await decrypt().catch(async (error: unknown) => {
      if (getDiagnostics(error)[0]?.code !== "engine/stack-missing") throw error;
      await createStack(options, { shouldSelect: false });
      return decrypt();
    });
  } catch (error) {
    throwKeyError("decrypt", error, "Use the stack and the secrets provider with which the plan was saved.");
  }
}

function throwKeyError(verb: string, cause: unknown, hint: string): never {
  const causes = getDiagnostics(cause).map(({ message }) => message);
  throwError("plan/key-unavailable", `Could not ${verb} the plan: ${causes.join(" ")}`, hint);
}

async function runConfigCommand(
  command: string[],
  configText: string,
  options: StackOptions,
  input?: string,
): Promise<{ stdout: string; configText: string }> {
  using directory = mkdtempDisposableSync(join(tmpdir(), "runbook-plan-"));
  const configFile = join(directory.path, "Pulumi.plan.yaml");
  writeFileSync(configFile, configText);
  const args = ["config", ...command, "runbooks:planKey", ...getStackFlags({ ...options, configFile })];
  return { stdout: await runPulumi(args, { ...options, input }), configText: readFileSync(configFile, "utf8") };
}
