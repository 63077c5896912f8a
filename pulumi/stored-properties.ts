// The type tokens and the properties of the dynamic resources. They are stored in state, so they never change.
import * as z from "zod";
import type { StepModules } from "../config/section.ts";
import type { Connection } from "../kubernetes/kubeconfig.ts";
import type { Plan } from "../reconciler/plan.ts";

export const DYNAMIC_TYPE_PREFIX = "pulumi-nodejs:dynamic/runbooks:";
export const STEP_TYPE = `${DYNAMIC_TYPE_PREFIX}Step`;
export const CLUSTER_TYPE = `${DYNAMIC_TYPE_PREFIX}Cluster`;
/** The suffix of the name of an entry's deletion guard, which is a resource of type Cluster. */
export const GUARD_SUFFIX = ".guard";

/** The engine's placeholder for a string that a preview does not know. */
export const UNKNOWN_VALUE = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

/** The properties of a Cluster resource. A Step resource has them too. */
interface ClusterProperties {
  format: number;
  name: string;
  connection: Connection;
  /** Undefined for a standalone step, and for a stack that is not bound to a cluster yet. */
  clusterId?: string;
  /** `project/stack`. */
  stack?: string;
  /** Distinguishes stacks with the same name. It is an output only. */
  stackId?: string;
}

export interface StepProperties extends ClusterProperties {
  /** The step's id, such as `edgeUpgrade.cutover`. */
  step: string;
  /** Undefined unless the entry uses a custom step. */
  modules?: StepModules;
  /** With `modules`: the step's fields, for the CLI, which imports no custom step to describe a deletion. */
  hasUndo?: boolean;
  onDestroy?: string;
  /** The entry's config as JSON. */
  args: string;
  /** The indexes of the secrets among the strings of `args`, for a later run whose config no longer has them. */
  secretIndexes?: number[];
  /** `args` has no secret, so the history may show the values of the undo. The provider cannot otherwise tell. */
  hasNoSecrets?: boolean;
  result?: Plan["outputs"];
  secrets?: unknown;
  /** The value of `Step.getSubject`. */
  subject?: string;
  /** Changes when a preceding resource of an upstream provider changes. */
  follows?: string;
}

export type StoredProperties = ClusterProperties | StepProperties;

/** The inputs that apply to one run. The provider's `check` removes them, so that they never reach state. */
export interface TransientInputs {
  isPreview?: boolean;
  /** For a Step: its `StepInstructions` as JSON. */
  instructions?: string;
  /** For a Cluster: the id of the connected cluster, if the stack may be bound to it. */
  observedClusterId?: string;
  /** For a Cluster: the stack id to store, if the state has none. */
  newStackId?: string;
}

/** Whether `type` is a resource of this package, the stack's root resource, or the engine's record of either provider. */
export function isOwnResourceType(type: string): boolean {
  const engineTypes = [
    "pulumi:pulumi:Stack",
    "pulumi:pulumi:StackReference",
    "pulumi:providers:pulumi",
    "pulumi:providers:pulumi-nodejs",
  ];
  return type.startsWith(DYNAMIC_TYPE_PREFIX) || type.startsWith("runbooks:index:") || engineTypes.includes(type);
}

export function isStep(properties: StoredProperties): properties is StepProperties {
  return "step" in properties;
}

/** Whether an entry's unvalidated `config` has `protect: true`, which is the default. */
export function isProtected(config: unknown): boolean {
  const { protect = true } = Object(config) as { protect?: unknown };
  // Pulumi may pass a boolean as a string.
  return protect === true || z.stringbool().safeParse(protect).data === true;
}
