import { createInterface } from "node:readline/promises";
import { throwError } from "../../lib/diagnostics.ts";

export interface PromptFlags {
  yes?: boolean;
  nonInteractive?: boolean;
}

export function assertCanConfirm({ yes, nonInteractive }: PromptFlags): void {
  if (yes || (process.stdin.isTTY && !nonInteractive)) return;
  throwError("cli/confirmation-required", "The command needs confirmation, but is not interactive.", "Pass --yes.");
}

/** Ctrl-C and the end of input count as "no". */
export async function askYesNo(question: string): Promise<boolean> {
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await prompt.question(`${question}? [y/N] `).catch(() => "");
  prompt.close();
  return /^y(es)?$/i.test(answer.trim());
}
