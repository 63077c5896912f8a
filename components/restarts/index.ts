import { defineClusterComponent } from "../runbook.ts";
import type { RestartArgs } from "./args.ts";

export type { RestartArgs };

/** `Restart` has no outputs. */
export type RestartOutputs = Record<string, never>;

/** Restarts workloads once for each value of a token, or of the contents of Secrets and ConfigMaps. */
export class Restart extends defineClusterComponent<RestartArgs, RestartOutputs>("restarts") {}
