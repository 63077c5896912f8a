// Converts the config of a procedure to the arguments of its step.
import * as z from "zod";
import { parseSection, throwIfInvalid } from "../../config/schema.ts";
import { getDiagnostics } from "../../lib/diagnostics.ts";
import { toCanonicalJson } from "../../lib/json.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { computeSlowHash } from "../../lib/slow-hash.ts";
import { isSecretKind } from "../../operations/targets/kind.ts";
import { containsSecret as containsWaitSecret } from "../../operations/wait/resolve.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { interpolate, validatePlaceholders } from "./interpolation.ts";
import { BUILT_IN_VALUES, buildProcedureSchema, type ProcedureConfig } from "./schema.ts";
import { type CustomTasks, getTask } from "./tasks.ts";

export interface TaskConfig {
  /** The config path in the entry, such as `steps.1.job`. */
  key: string;
  /** As written, with each `${item.*}`. */
  config: unknown;
}

export interface ProcedureSettings extends Omit<ProcedureConfig, "token" | "overrides" | "steps"> {
  entry: string;
  context: Pick<EntryContext, "isSecret" | "stack" | "stackId">;
  overrides: TaskConfig[];
  steps: TaskConfig[];
  digests: Digests;
  /** Added in each process, because the other fields reach the provider as JSON. */
  customTasks?: CustomTasks;
}

/** Slow hashes, because the config may contain secrets. They ignore timeouts and `maxUnavailable`. */
export interface Digests {
  token: string;
  forEach: string;
  overrides: string;
  steps: string[];
  /** Combines `forEach`, `overrides` and `steps`. */
  config: string;
}

/** Replaces each `${item.*}` during validation. It is valid as a name, a namespace and a label value. */
const SAMPLE_VALUE = "item";

export function resolveProcedure(
  entry: string,
  config: unknown,
  entryContext: EntryContext,
  customTasks: CustomTasks = {},
): ProcedureSettings {
  const { isSecret, stack, stackId } = entryContext;
  const context = { isSecret, stack, stackId };
  // The preflight validates the arguments of a custom step for each item: `z.ipv4()` would reject the sample value.
  const customSchemas = Object.keys(customTasks).map((name) => [name, { schema: z.unknown() }] as const);
  const { token, ...parsed } = parseSection(
    entry,
    buildProcedureSchema(Object.fromEntries(customSchemas)),
    interpolate(config, () => SAMPLE_VALUE),
  );
  const { forEach } = parsed;
  const [overrides, steps] = [listTaskConfigs(config, "overrides"), listTaskConfigs(config, "steps")];
  const valueNames = forEach && [...BUILT_IN_VALUES, ...Object.keys(forEach.values)];
  const tasks = [...overrides, ...steps];
  const otherKeys = Object.entries(isPlainObject(config) ? config : {}).filter(
    ([key]) => !/^(overrides|steps)$/.test(key),
  );
  const taskErrors = tasks.flatMap(({ key, config }) => {
    try {
      getTask(key, customTasks).resolve(
        interpolate(config, () => SAMPLE_VALUE),
        { ...context, entry: `${entry}.${key}` },
      );
      return [];
    } catch (error) {
      return getDiagnostics(error);
    }
  });
  const violations = [
    tasks.length === 0 && "expected steps or overrides",
    ...otherKeys.map(
      ([key, value]) =>
        validatePlaceholders(value, undefined, key).some(Boolean) &&
        `.${key}: \${item.*} is replaced only in overrides and steps`,
    ),
    ...tasks.flatMap(({ key, config }) => validatePlaceholders(config, valueNames, `.${key}`)),
  ];
  throwIfInvalid(entry, violations, taskErrors);

  const computeDigest = (value: unknown): string => computeSlowHash(toCanonicalJson(value), entry, 8);
  const omitTimeout = ({ key, config }: TaskConfig): unknown => [key, { ...(config as object), timeout: undefined }];
  const partDigests = {
    forEach: forEach ? computeDigest({ ...forEach, maxUnavailable: undefined }) : "",
    overrides: computeDigest(overrides.map(omitTimeout)),
    steps: steps.map(omitTimeout).map(computeDigest),
  };
  const digests = { ...partDigests, token: computeDigest(token), config: computeDigest(partDigests) };
  return { ...parsed, entry, context, overrides, steps, digests };
}

/** `config` may be invalid. */
function listTaskConfigs(config: unknown, listKey: "overrides" | "steps"): TaskConfig[] {
  const items = isPlainObject(config) ? [config[listKey]].flat().filter(isPlainObject) : [];
  return items.flatMap((item, index) =>
    Object.entries(item).map(([kind, config]) => ({ key: `${listKey}.${index}.${kind}`, config })),
  );
}

/** The kind and the config of each step in `config`, which may be invalid. */
export function listSteps(config: unknown): { kind: string; config: unknown }[] {
  return listTaskConfigs(config, "steps").map((step) => ({ kind: step.key.split(".")[2] ?? "", config: step.config }));
}

export function containsSecret(config: unknown): boolean {
  return [...listTaskConfigs(config, "overrides"), ...listTaskConfigs(config, "steps")].some(({ key, config }) =>
    key.endsWith(".wait")
      ? containsWaitSecret(config)
      : isPlainObject(config) && "set" in config && isSecretKind(config.kind),
  );
}
