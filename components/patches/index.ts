import { defineClusterComponent } from "../runbook.ts";
import type { PatchArgs } from "./args.ts";

export type { PatchArgs };

/** `Patch` has no outputs. */
export type PatchOutputs = Record<string, never>;

/** Sets or removes fields of an object that another tool manages, and restores the fields on destroy. */
export class Patch extends defineClusterComponent<PatchArgs, PatchOutputs>("patches") {}
