/** Set in the environment of testing/step-process.ts. Its value is the path of the `StepRequest`, as JSON. */
export const REQUEST_VARIABLE = "RUNBOOKS_STEP_REQUEST";

export type Operation = "preview" | "up" | "destroy";

/** Identifies a step's module to another process. */
export interface StepSource {
  name: string;
  /** The first of these files that exports the step is its module. */
  files: string[];
}

export interface StepRequest {
  source: StepSource;
  config: unknown;
  operation: Operation;
  /** Replaces the step's timeout. */
  timeout: string;
  /** Undefined for a standalone step. */
  kubeconfig?: string;
  /** The process appends each `RunMessage` to this file, because the step may write to standard output. */
  messageFile: string;
  /** The process kills itself at the crash point with this index, among those in the step's `apply`. */
  applyPointIndex?: number;
}
