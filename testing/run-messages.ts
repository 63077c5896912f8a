// The JSON messages by which a process that runs steps reports to the test that started it.
import type { WriteRequest } from "../kubernetes/objects.ts";
import type { Diagnostic } from "../lib/diagnostics.ts";
import type { AllowedChanges } from "../reconciler/approval.ts";
import type { PlannedChange } from "../reconciler/change.ts";
import type { Plan } from "../reconciler/plan.ts";
import type { ProgressEvent } from "../reconciler/progress.ts";

export interface ReportedAttempt extends PlannedChange {
  /** Undefined for an action of the preflight. */
  step?: string;
  /** Undefined if the change goes to the step's `apply`. */
  write?: Omit<WriteRequest, "body">;
}

export interface ReportedPlan extends Pick<Plan, "outputs"> {
  step: string;
  hasWork: boolean;
  diagnostics: Diagnostic[];
  allowedChanges: AllowedChanges;
  changes: Pick<PlannedChange, "verb" | "object" | "reason">[];
}

export interface RunMessage {
  /** Text as the CLI prints it. */
  line?: string;
  errors?: Diagnostic[];
  event?: ProgressEvent & { step: string };
  attempt?: ReportedAttempt;
  plan?: ReportedPlan;
  finished?: { step: string; outputs: Plan["outputs"] };
  /** The name of a crash point that the process has reached in a step's `apply`. */
  applyPoint?: string;
}

export interface RunReport {
  output: string;
  errors: Diagnostic[];
  events: NonNullable<RunMessage["event"]>[];
  attempts: ReportedAttempt[];
  plans: ReportedPlan[];
  /** By step name. */
  outputs: Record<string, Plan["outputs"]>;
  applyPoints: string[];
}

/** `jsonLines` has one message on each line. `stderr` is appended to the report's `output`. */
export function parseRunReport(jsonLines: string, stderr: string): RunReport {
  // A killed process can leave an incomplete last line.
  const lines = jsonLines.split("\n").slice(0, -1);
  const messages = lines.map((line) => JSON.parse(line) as RunMessage);
  const collectField = <Field extends keyof RunMessage>(field: Field): NonNullable<RunMessage[Field]>[] =>
    messages.map((message) => message[field]).filter((value) => value !== undefined);
  return {
    output: [...collectField("line"), stderr].join("\n"),
    errors: collectField("errors").flat(),
    events: collectField("event"),
    attempts: collectField("attempt"),
    plans: collectField("plan"),
    outputs: Object.fromEntries(collectField("finished").map(({ step, outputs }) => [step, outputs])),
    applyPoints: collectField("applyPoint"),
  };
}
