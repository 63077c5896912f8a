// Converts a definition of the step API to the steps that the reconciler runs.
import { getCallSites } from "node:util";
import * as z from "zod";
import { booleanSchema, durationSchema, parseSection } from "../config/schema.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import type { AnyStep, EntryContext, SectionDefinition } from "../reconciler/step.ts";
import { adaptStep, ANCHOR_STEP, type EntryArgs } from "./adapter.ts";
import { validateSection } from "./definition-checks.ts";
import { assertJson, getTypeName, InvalidResultError } from "./invalid-result.ts";
import type { CommonConfig, PlanResult, SectionOptions, StepDefinition, StepFunctions } from "./types.ts";
import { toStepError } from "./user-errors.ts";

type AnySectionOptions = SectionOptions<string, z.ZodObject, object>;

const DEFAULT_TIMEOUT = "5m";
/** `Symbol.for`, because a step from another npm package may use another copy of this package. */
const BRAND = Symbol.for("pulumi-runbooks.step");

/**
 * Defines a step, which a stack can use as a section, as a component and in a procedure.
 *
 * @example
 * ```ts
 * export default defineStep({
 *   name: "cordons",
 *   schema: z.object({ node: z.string() }),
 *   observe: ({ node }, cluster) => cluster.get({ apiVersion: "v1", kind: "Node", name: node }),
 *   plan: (_args, node) => planPatch(node, { spec: { unschedulable: true } }),
 *   undo: (_args, node) => planPatch(node, { spec: { unschedulable: null } }),
 *   getSubject: ({ node }) => node,
 * });
 * ```
 */
export function defineStep<
  const Name extends string,
  Schema extends z.ZodObject,
  Observation,
  Result extends PlanResult,
  UndoResult extends PlanResult = never,
  Args extends object = z.output<Schema>,
  const IsStandalone extends boolean = false,
>(
  options: SectionOptions<Name, Schema, Args, IsStandalone> & StepFunctions<Args, Observation, Result, UndoResult>,
): StepDefinition<
  Name,
  z.input<Schema> & Omit<CommonConfig, keyof z.input<Schema>>,
  NoInfer<IsStandalone>,
  Observation
>;
export function defineStep(options: AnySectionOptions & StepFunctions<object>): StepDefinition {
  validateSection(options, "defineStep");
  const { schema, isStandalone, undo, overrideKinds } = options;
  // Otherwise the undo of a renamed entry would delete each object whose builder the new entry's plan omits.
  const { hasExclusiveSubject = Boolean(options.getSubject && (undo ?? options.apply !== undefined)) } = options;
  // The undo restores the overrides that a killed run has left.
  const defaultUndo = overrideKinds && ((): PlanResult => []);
  const main = adaptStep({ ...options, hasExclusiveSubject, undo: undo ?? defaultUndo }, options);
  // State must contain the undo even if the first run of `main` fails.
  const anchor = { ...ANCHOR_STEP, undo: main.undo, getSubject: main.getSubject?.bind(main), hasExclusiveSubject };
  const commonShape = {
    timeout: durationSchema.default(DEFAULT_TIMEOUT).describe("The maximum duration of the step."),
    ...(undo && { protect: booleanSchema.default(false).describe("Destroying or removing the entry fails.") }),
    ...(!isStandalone &&
      !options.resolveArgs && { takeOver: booleanSchema.optional().describe("Take over what another stack owns.") }),
  };
  const addedShape = Object.fromEntries(Object.entries(commonShape).filter(([key]) => !(key in schema.shape)));
  const stepKeys = main.undo ? ["anchor", "main"] : ["main"];
  return buildDefinition(options, addedShape, { anchor, main }, stepKeys);
}

/**
 * Defines a section whose entries each run several steps, in order. State stores the keys of `steps`. The last step
 * provides the outputs. Unlike `defineStep`, it adds no key to `schema` and no step.
 *
 * @example
 * ```ts
 * export default defineSection({ name: "migrations", schema, steps: { backup, main } });
 * ```
 */
export function defineSection<
  const Name extends string,
  Schema extends z.ZodObject,
  Args extends object = z.output<Schema>,
  const IsStandalone extends boolean = false,
>(
  options: SectionOptions<Name, Schema, Args, IsStandalone> & { steps: Record<string, StepFunctions<NoInfer<Args>>> },
): StepDefinition<Name, z.input<Schema>, NoInfer<IsStandalone>>;
export function defineSection(
  options: AnySectionOptions & { steps: Record<string, StepFunctions<object>> },
): StepDefinition {
  validateSection(options, "defineSection");
  const steps = Object.entries(options.steps).map(([key, step]) => [key, adaptStep(step, options)] as const);
  return buildDefinition(options, {}, Object.fromEntries(steps), Object.keys(options.steps));
}

/** Whether `value` is a result of `defineStep` or `defineSection`. */
export function isStepDefinition(value: unknown): value is StepDefinition {
  return typeof value === "object" && value !== null && BRAND in value;
}

function buildDefinition(
  options: AnySectionOptions,
  addedShape: z.ZodRawShape,
  steps: Record<string, AnyStep>,
  stepKeys: string[],
): StepDefinition {
  const { name, isStandalone = false, secretKeys = [], getSecretNames } = options;
  const addedKeys = Object.keys(addedShape);
  const extended = addedKeys.length > 0 ? options.schema.safeExtend(addedShape as never) : options.schema;
  const schema = extended.def.catchall ? extended : extended.strict();

  const parseArgs = (entry: string, config: unknown, context: EntryContext): object | Promise<object> => {
    if (!options.resolveArgs) return parseSection(entry, schema, config);
    const ownKeys = isPlainObject(config) && Object.entries(config).filter(([key]) => !addedKeys.includes(key));
    return options.resolveArgs(entry, ownKeys ? Object.fromEntries(ownKeys) : config, context);
  };
  const resolveArgs: SectionDefinition["resolveArgs"] = (entry, config, context) => {
    const completeArgs = (ownArgs: unknown): EntryArgs => {
      if (!isPlainObject(ownArgs))
        throw new InvalidResultError(`expected an object, received ${getTypeName(ownArgs)}.`);
      assertJson(ownArgs, "args");
      const addedArgs =
        options.resolveArgs && addedKeys.length > 0 && parseSection(entry, z.object(addedShape), config);
      const { stack, stackId, isSecret } = { ...context };
      const $entry = { entry, stack, stackId, isSecret, takeOver: ownArgs.takeOver === true };
      return { timeout: DEFAULT_TIMEOUT, ...addedArgs, ...ownArgs, $entry };
    };
    const rethrow = (error: unknown): never => {
      throw toStepError(error, options, options.resolveArgs ? "resolveArgs" : "schema", entry, config);
    };
    try {
      const args = parseArgs(entry, config, context);
      return args instanceof Promise ? args.then(completeArgs).catch(rethrow) : completeArgs(args);
    } catch (error) {
      return rethrow(error);
    }
  };
  const containsSecret = (config: unknown): boolean =>
    (isPlainObject(config) && secretKeys.some((key) => config[key] != null)) ||
    Boolean(options.containsSecret?.(config));
  const definition = { name, isStandalone, schema, steps, stepKeys, resolveArgs, containsSecret, getSecretNames };
  const sourceFiles = getCallSites(12, { sourceMap: false }).map(({ scriptName }) => scriptName);
  return Object.assign(definition, { sourceFiles, [BRAND]: true });
}
