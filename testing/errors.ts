import type { Diagnostic } from "../lib/diagnostics.ts";

/** The property of a step that a test has found violated. `setup` is an error in the test itself. */
export type StepCheck = "setup" | "run" | "preview" | "convergence" | "idempotence" | "crash-safety" | "undo";

/** A failed test of a step. */
export class StepTestError extends Error {
  override readonly name = "StepTestError";
  readonly check: StepCheck;
  /** The errors of the step's run, if that run failed. */
  readonly diagnostics: Diagnostic[];

  constructor(check: StepCheck, message: string, diagnostics: Diagnostic[] = []) {
    super(message);
    this.check = check;
    this.diagnostics = diagnostics;
  }
}

/** A message of three parts: the finding, the indented evidence, and the next step. */
export function formatFinding(finding: string, evidence: string[], hint?: string): string {
  const lines = evidence.flatMap((text) => text.split("\n")).filter((line) => line.trim() !== "");
  return [finding, ...lines.map((line) => `    ${line}`), ...(hint ? [`  Next: ${hint}`] : [])].join("\n");
}
