// `runbook outputs`.
import { readOutputs } from "../engine/workspace.ts";
import { resolveStackOptions, type StackFlags } from "./stack-operation.ts";

export async function renderOutputs(flags: StackFlags): Promise<string> {
  const outputs = await readOutputs(resolveStackOptions(flags), flags.showSecrets ?? false);
  return flags.json ? `${JSON.stringify(outputs, null, 2)}\n` : (await import("js-yaml")).dump(outputs);
}
