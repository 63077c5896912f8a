// `runbook sandbox up` and `runbook sandbox down`.
import { resolve } from "node:path";
import { startInBackground, stopInBackground } from "../../sandbox/background.ts";

export async function runSandboxUp({ dir }: { dir: string }): Promise<string> {
  await startInBackground(resolve(dir));
  return `The sandbox is running, with a stuck upgrade. To use it in this shell:\n  . ${resolve(dir, "activate")}\n`;
}

export function runSandboxDown({ dir }: { dir: string }): Promise<void> {
  return stopInBackground(resolve(dir));
}
