// `pulumi-runbooks/testing`: tests for a custom step, with any test framework. docs/testing-steps.md is its guide.
export type { Manifest } from "../sandbox/manifests.ts";
export { type ClusterContents, startTestCluster, type TestCluster } from "./cluster.ts";
export { type StepCheck, StepTestError } from "./errors.ts";
export { applyPlan, buildObject, planStep, planUndo, type TestPlan } from "./plan.ts";
export { previewStep, runStep, type StepRunOptions, type StepRunResult, undoStep } from "./run.ts";
export { type FaultTestOptions, type FaultTestReport, verifyStep } from "./verify.ts";
