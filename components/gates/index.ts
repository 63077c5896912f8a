import { defineClusterComponent } from "../runbook.ts";
import type { ReadyArgs } from "./args.ts";

export type { ReadyArgs };

/** The values that the `outputs` of `objects` select, by output name. */
export type ReadyOutputs = Record<string, unknown>;

/** Waits until objects and webhooks are ready at the same time, and outputs selected fields. */
export class Ready extends defineClusterComponent<ReadyArgs, ReadyOutputs>("gates") {}
