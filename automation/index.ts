// The entry point `pulumi-runbooks/automation`. docs/automation.md is its manual.
export type { Diagnostic } from "../lib/diagnostics.ts";
export type { FieldChange, ResourceChange } from "./engine/resource-changes.ts";
export type { Phase } from "./engine/workflow.ts";
export { destroyStack, previewStack, updateStack } from "./library/operations.ts";
export type { DestroyOptions, PreviewOptions, RunOptions, StackEvent, UpdateOptions } from "./library/options.ts";
export { type PlannedStep, type Secret, StackError, type StackPlan, type StackResult } from "./library/result.ts";
