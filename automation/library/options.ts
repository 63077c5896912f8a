import type { OperationEvent } from "../engine/result.ts";
import type { Phase } from "../engine/workflow.ts";
import type { StackPlan } from "./result.ts";

/** All texts are masked. A `repair` reports a recovery from a killed run, such as the release of its lock. */
export type StackEvent = { stack: string; phase: Phase } & (OperationEvent | { type: "repair"; text: string });

export interface RunOptions {
  /** Receives each event when it occurs, and is not awaited. An exception interrupts the run, as `signal` does. */
  onEvent?: (event: StackEvent) => unknown;
  /** Interrupts the run. The call rejects after the temporary overrides are restored and the stack is unlocked. */
  signal?: AbortSignal;
}

export interface PreviewOptions extends RunOptions {
  /** Previews a destroy instead of an update. */
  destroy?: boolean;
  /** The path of a file to write, for the `plan` of `updateStack` or for `runbook up --plan`. */
  savePlan?: string;
}

export interface DestroyOptions extends RunOptions {
  /** Called before the first change. Any result but `true` declines. The run makes no change outside of `plan`. */
  approve?: (plan: StackPlan) => boolean | Promise<boolean>;
}

export interface UpdateOptions extends DestroyOptions {
  /** The `plan` of an earlier `previewStack`, or the path of a saved plan. The run makes no change outside of it. */
  plan?: StackPlan | string;
  /** Decrypts the secret outputs into the result's `secrets`. */
  showSecrets?: boolean;
}
