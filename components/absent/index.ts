import { defineClusterComponent } from "../runbook.ts";
import type { AbsentArgs } from "./args.ts";

export type { AbsentArgs };

/** `Absent` has no outputs. */
export type AbsentOutputs = Record<string, never>;

/** Deletes objects, and keeps them deleted. */
export class Absent extends defineClusterComponent<AbsentArgs, AbsentOutputs>("absent") {}
