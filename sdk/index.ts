// `pulumi-runbooks/sdk`: the step API. It does not load Pulumi. docs/sdk.md is its reference.
export { z } from "zod/v4";
export { durationSchema, objectNameSchema, parseSection as parseConfig } from "../config/schema.ts";
export type { KubeObject, MergePatch, ObjectRef } from "../kubernetes/objects.ts";
export { findUnmetCondition, type NotReadyStatus } from "../kubernetes/status/compute.ts";
export { type Diagnostic, throwError } from "../lib/diagnostics.ts";
export { evaluateReadiness } from "../operations/wait/readiness.ts";
export type { Plan } from "../reconciler/plan.ts";
export type { EntryContext } from "../reconciler/step.ts";
export { ANCHOR_STEP } from "./adapter.ts";
export {
  type ExternalChange,
  planChange,
  planClaim,
  planError,
  planInOrder,
  planOutputs,
  planReady,
  planWait,
  planWarning,
} from "./builders.ts";
export { defineSection, defineStep } from "./define.ts";
export { type DeleteOptions, planDelete } from "./delete-builder.ts";
export { planObject, planOverride, planPatch } from "./object-builders.ts";
export type {
  ClusterReader,
  CommonConfig,
  LiveObject,
  ObserveContext,
  PlanContext,
  PlanPart,
  PlanResult,
  StepDefinition,
  StepFunctions,
} from "./types.ts";
