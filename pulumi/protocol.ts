// The data that the CLI, the program and the provider exchange. Each receiver validates it with these schemas.
//
//   CLI      -> program and provider: a RunRequest, in the file that RUNBOOKS_REQUEST_FILE names
//   program  -> provider:             StepInstructions, in a resource input that is never stored
//   program and provider -> CLI:      Messages, in the engine's log (see message-codec.ts)
import * as z from "zod";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import type { AllowedChanges } from "../reconciler/approval.ts";
import { type Verb, VERBS } from "../reconciler/change.ts";
import type { ProgressEvent } from "../reconciler/progress.ts";
import type { StepArgs } from "../reconciler/step.ts";

export const REQUEST_FILE_VARIABLE = "RUNBOOKS_REQUEST_FILE";

/** The code of a warning about a check that a preview could not make. */
export const UNCHECKED_CODE = "plan/unchecked";

export const PROTOCOL_MISMATCH_ERROR = createError(
  "engine/protocol-mismatch",
  "The runbook CLI and the project's program use different versions of pulumi-runbooks.",
  "Use the CLI that is installed in the project: npx runbook.",
);

const strings = z.array(z.string());
const allowedChangesShape = { keys: strings, scopes: strings };
/** Keeps the additional fields of an `Approval`. */
const allowedChangesSchema: z.ZodType<AllowedChanges> = z.looseObject(allowedChangesShape);

/** The `ApprovedChanges` of one step. */
export const approvedStepSchema = z.object({
  clusterId: z.string(),
  ...allowedChangesShape,
  values: strings.optional(),
  config: z.string().optional(),
});
const approvedStepsSchema = z.record(z.string(), approvedStepSchema);

const savedPlanSchema = z.object({
  format: z.literal([1, 2]),
  steps: approvedStepsSchema,
  /** The engine's own operations as `op urn`, and the digests of their values. Format 1 has only the destructive ones. */
  operations: strings.optional(),
  /** If set, each key, scope, digest and operation is an HMAC with this key. */
  hmacKey: z.string().optional(),
});

/** Bare Pulumi sends no request, so no check of a default run may depend on these fields. */
export const requestSchema = z.strictObject({
  isDestroyPreview: z.boolean().optional(),
  /** The value of `--config-file`, which the engine does not pass on. */
  configFile: z.string().optional(),
  approvedPlan: savedPlanSchema.optional(),
  /** If set, the program reports `approvals` as HMACs with this key, because a name or a value can be a secret. */
  hmacKey: z.string().optional(),
  /** The engine saves the state only at the end of the run. */
  defersCheckpoints: z.boolean().optional(),
});

/**
 * - `stored`: the state has everything that an undo needs, so the steps run.
 * - `recordOnly`: the run only stores its steps, and a second run must apply them.
 * - `checkpointsRequired`: the run fails before any step, and must be repeated with checkpoints.
 */
const writeAheadStatusSchema = z.enum(["stored", "recordOnly", "checkpointsRequired"]);

/** The state of the run history after the program's preflight. */
const runProgressSchema = z.object({
  id: z.string(),
  /** The count of the steps with work that the program has planned so far. */
  workStepCount: z.number(),
  /** The clusters on which the preflight has started the run's record, by restoring overrides. */
  recordedClusterIds: strings,
});

export const instructionsSchema = z.object({
  run: runProgressSchema.optional(),
  /** The entry's config may contain a secret. */
  isSecret: z.boolean().optional(),
  hasWork: z.boolean(),
  /** A step of the entry has work and may write `stackId` to an object, so the step with the undo must store that id. */
  hasEntryWork: z.boolean().optional(),
  expectsWrites: z.boolean().optional(),
  /** The provider stores the step without running it. */
  isRecordOnly: z.boolean().optional(),
  allowedChanges: z.array(allowedChangesSchema),
  /** The result of the section's `resolveArgs`. */
  resolvedArgs: z.custom<StepArgs>().optional(),
  outputs: z.record(z.string(), z.unknown()).optional(),
  stackId: z.string().optional(),
  /** The secrets that the engine does not mask. */
  secretValues: strings.optional(),
  /** The step runs again after the undos `undoNames` have finished. */
  rerun: z.object({ undoNames: strings, allowedChanges: z.array(allowedChangesSchema) }).optional(),
});

const diagnosticSchema: z.ZodType<Diagnostic> = z.object({
  code: z.templateLiteral([z.string(), "/", z.string()]),
  severity: z.enum(["error", "warning", "info"]),
  object: z.string().optional(),
  message: z.string(),
  hint: z.string().optional(),
});

const changeSchema = z.object({ verb: z.enum(Object.keys(VERBS) as Verb[]), object: z.string(), reason: z.string() });

const progressEventSchema: z.ZodType<ProgressEvent> = z.discriminatedUnion("type", [
  changeSchema.extend({ type: z.literal("applied") }),
  z.object({ type: z.literal("waiting"), waits: z.array(z.object({ object: z.string(), state: z.string() })) }),
  z.object({ type: z.literal("summary"), message: z.string() }),
]);

const stepReportSchema = z.object({
  name: z.string(),
  /** Empty for a step without a cluster. */
  clusterId: z.string(),
  hasWork: z.boolean(),
  actions: z.array(changeSchema),
  allowances: strings,
  /** The messages of the warnings about interrupted traffic. */
  traffic: strings,
  /** The plan's errors and warnings. A non-blocking error is reported as a warning. */
  diagnostics: z.array(diagnosticSchema),
});

export const messageSchema = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("plan"),
    /** The formatted plans. Empty if there is no plan to print. */
    text: z.string(),
    steps: z.array(stepReportSchema),
    approvals: approvedStepsSchema,
  }),
  z.object({ type: z.literal("progress"), step: z.string(), event: progressEventSchema }),
  z.object({ type: z.literal("diagnostics"), diagnostics: z.array(diagnosticSchema) }),
  z.object({ type: z.literal("writeAhead"), code: writeAheadStatusSchema }),
]);

export type SavedPlan = z.infer<typeof savedPlanSchema>;
export type RunRequest = z.infer<typeof requestSchema>;
export type RunProgress = z.infer<typeof runProgressSchema>;
export type StepInstructions = z.infer<typeof instructionsSchema>;
export type StepReport = z.infer<typeof stepReportSchema>;
export type WriteAheadStatus = z.infer<typeof writeAheadStatusSchema>;
export type Message = z.infer<typeof messageSchema>;
