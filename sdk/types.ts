// The types of the step API. docs/sdk.md is their reference.
import type * as z from "zod";
import type { ObjectQuery } from "../kubernetes/client.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import type { KubeObject, ObjectRef, WriteRequest } from "../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../kubernetes/status/compute.ts";
import type { Action } from "../reconciler/change.ts";
import type { Plan } from "../reconciler/plan.ts";
import type { EntryContext, History, SectionDefinition, Step } from "../reconciler/step.ts";

/** An object of any kind. Pass a type argument to `cluster.get` for typed fields. */
export type LiveObject = ObjectWithStatus<Record<string, unknown>, Record<string, unknown>> & {
  data?: Record<string, string>;
};

/** Read access to the stack's cluster. While a step waits, each read becomes a watch. */
export interface ClusterReader extends Pick<ObjectCache, "findKind" | "isServed" | "poll" | "dryRun" | "now"> {
  /** Returns undefined if the object does not exist. */
  get<T extends KubeObject = LiveObject>(ref: ObjectRef): Promise<NoInfer<T> | undefined>;
  list<T extends KubeObject = LiveObject>(query: ObjectQuery): Promise<NoInfer<T>[]>;
  /** Returns the objects that exist. Many objects of one kind share a request. */
  getAll<T extends KubeObject = LiveObject>(refs: ObjectRef[]): Promise<NoInfer<T>[]>;
}

/** The entry that is planned, and the actions that this run has attempted for it. */
export interface PlanContext extends Omit<History, "mayChangeKind"> {
  /** Such as `dnsRecords.shop`. */
  entry: string;
  /** `ENTRY in PROJECT/STACK`. Store it with an external resource, and let `undo` remove only what has this owner. */
  owner: string;
}

export interface ObserveContext extends PlanContext {
  /** Aborts on Ctrl-C and on the step's timeout. */
  signal: AbortSignal;
}

/** The entry's identity and options, which are added to its arguments under the key `$entry`. */
export interface EntryIdentity extends Pick<EntryContext, "stack" | "stackId" | "isSecret"> {
  entry: string;
  takeOver?: boolean;
}

/** The input of a builder's result. The SDK supplies it. */
export interface BuildContext {
  args: object;
  identity: EntryIdentity;
  history: History;
  isUndo: boolean;
  hasUndo: boolean;
}

/** The result of a builder such as `planPatch`. It has no effect until `plan` returns it. */
export interface PlanPart<Change = never> {
  build(context: BuildContext): Partial<Plan<WriteRequest | Change>>;
}

export type Falsy = false | 0 | "" | null | undefined;
type PlanItem<Change> = PlanPart<Change> | Partial<Plan<WriteRequest | Change>>;
type OptionalPlanItem<Change> = PlanItem<Change> | Falsy;

/** The remaining work: one part, or a list of parts in which falsy items are ignored. `[]` is none. */
export type PlanResult<Change = unknown> =
  PlanItem<Change> | readonly (OptionalPlanItem<Change> | readonly OptionalPlanItem<Change>[])[];

type ChangeOfItem<Item> =
  Item extends PlanPart<infer Change>
    ? Change
    : Item extends { actions?: Action<infer Change>[] }
      ? Exclude<Change, WriteRequest>
      : never;
type Flatten<List> = List extends readonly (infer Item)[] ? Item : List;

/** The union of the `change` values that a plan passes to `planChange`. */
export type ChangeOf<Result> = ChangeOfItem<Flatten<Flatten<Result>>>;

type StepOptions<Args, Observation> = Omit<
  Step<Args, Observation>,
  "observe" | "plan" | "apply" | "undo" | "preview" | "cleanup"
>;

/** The functions of one step. Declare them in this order, because each type is inferred from the earlier ones. */
export interface StepFunctions<
  Args,
  Observation = unknown,
  Result = PlanResult,
  UndoResult = PlanResult,
> extends StepOptions<NoInfer<Args>, NoInfer<Observation>> {
  /** Reads the live system, and changes nothing. It runs in a preview too. */
  observe(args: NoInfer<Args>, cluster: ClusterReader, context: ObserveContext): Observation | Promise<Observation>;
  /** A pure, synchronous function that returns all remaining work. It is called until no work remains. */
  plan(args: NoInfer<Args>, observation: Observation, context: PlanContext): Result;
  /** Plans the removal of the entry: a function like `plan`, or a step with its own `observe`. */
  undo?:
    | ((args: NoInfer<Args>, observation: Observation, context: PlanContext) => UndoResult)
    | StepFunctions<NoInfer<Args>>;
  /** Makes one change that `planChange` has planned. Pass `signal` to each request. */
  apply?(change: NoInfer<ChangeOf<Result | UndoResult>>, signal: AbortSignal, args: NoInfer<Args>): unknown;
  /** Replaces `observe` and `plan` in a preview, for a step whose `plan` returns only its next changes. */
  preview?: Pick<StepFunctions<NoInfer<Args>>, "observe" | "plan">;
  /** Runs after a step that writes to the cluster has failed, while its overrides are restored. */
  cleanup?: StepFunctions<NoInfer<Args>>;
}

/** What `defineStep` and `defineSection` have in common. */
export interface SectionOptions<
  Name extends string,
  Schema extends z.ZodObject,
  Args,
  IsStandalone extends boolean = boolean,
> extends Pick<SectionDefinition, "containsSecret" | "getSecretNames"> {
  /** The section's key in a stack file, without `runbooks:`, in camel case. State stores it, so it must not change. */
  name: Name;
  /** The config of one entry. An unknown key is an error. The result must be JSON. */
  schema: Schema;
  /** The step uses no cluster, so a stack needs no kubeconfig for it. */
  isStandalone?: IsStandalone;
  /** The keys of `schema` whose values are secret: state encrypts the entry's config, and messages omit the values. */
  secretKeys?: (keyof z.input<Schema> & string)[];
  /** Replaces the validation of `config`, to derive other arguments. Call `parseConfig` first. The result must be JSON. */
  resolveArgs?(entry: string, config: unknown, context: EntryContext): Args | Promise<Args>;
}

/** The keys that `defineStep` adds to a schema that lacks them. */
export interface CommonConfig {
  /** The maximum duration of the step. Default: `5m`. */
  timeout?: string;
  /** For a step with an `undo`: destroying or removing the entry fails. */
  protect?: boolean;
  /** For a step with a cluster: take over objects and fields that another stack owns. */
  takeOver?: boolean;
}

/** The result of `defineStep` and `defineSection`. `Config` is the config of one entry. */
export interface StepDefinition<
  Name extends string = string,
  Config = unknown,
  IsStandalone extends boolean = boolean,
  Observation = unknown,
> extends SectionDefinition {
  readonly name: Name;
  readonly isStandalone: IsStandalone;
  /** The files on the call stack of the definition, the innermost first. One of them exports it. */
  readonly sourceFiles: string[];
  /** The keys of the `steps` that an entry runs, in order. */
  readonly stepKeys: string[];
  /** Exists only in types. */
  readonly $types?: { config: Config; observation: Observation };
}
