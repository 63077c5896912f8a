import { defineClusterComponent } from "../runbook.ts";
import type { ApplicationPatchArgs } from "./args.ts";

export type { ApplicationPatchArgs };

/** `ApplicationPatch` has no outputs. */
export type ApplicationPatchOutputs = Record<string, never>;

/** A `Patch` for an Argo CD Application. */
export class ApplicationPatch extends defineClusterComponent<ApplicationPatchArgs, ApplicationPatchOutputs>(
  "applicationPatches",
) {}
