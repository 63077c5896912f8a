import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import { formatSelector } from "../../kubernetes/selector.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { namespaceSchema, targetNameSchema } from "../targets/syntax.ts";
import { type JsonPath, parseJsonPath } from "./json-path.ts";
import { parseFieldPredicate, parsePredicate } from "./predicates.ts";

const FIELD_PREDICATE_SYNTAX = "condition=TYPE[=STATUS] or jsonpath={.PATH}[=VALUE]";

/** A string that `parse` converts. The string is invalid if `parse` returns undefined. */
function buildParsedSchema<T>(parse: (text: string) => T | undefined, message: string): z.ZodType<T, string> {
  return z.string().transform((input, { issues }) => {
    const parsed = parse(input);
    if (parsed === undefined) issues.push({ code: "custom", message, input });
    return parsed ?? z.NEVER;
  });
}

function stripNamespace(namespacedName: string): string {
  return namespacedName.slice(namespacedName.indexOf("/") + 1);
}

const nameSchema = z
  .string()
  .regex(/^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\/)?[^/\s]+$/, {
    error: "expected a name, or namespace/name",
    abort: true,
  })
  .refine(
    (name) => targetNameSchema.safeParse(stripNamespace(name)).success,
    "expected an exact Kubernetes name; wildcards are not expanded, so use a selector to match several objects",
  );

const objectFieldsSchema = z.strictObject({
  kind: z
    .string()
    .regex(/^[a-z][\w.-]*$/i, "expected a kind, such as Deployment")
    .describe("Any name that kubectl accepts, such as `deploy` or `certificates.cert-manager.io`. May not exist yet."),
  apiVersion: z.string().optional().describe("Required only if several API groups have the kind."),
  namespace: namespaceSchema.optional().describe("Required for a namespaced kind, unless `allNamespaces` is set."),
  allNamespaces: booleanSchema.default(false).describe("Selects objects in every namespace."),
  name: nameSchema.optional().describe("One object, as `name` or `namespace/name`."),
  names: z.array(nameSchema).default([]).describe("Several objects, each as `name` or `namespace/name`."),
  selector: z.string().optional().describe("A label selector, as for `kubectl -l`."),
  labels: z.record(z.string(), z.string().default("")).optional().describe("Selects the objects with these labels."),
  all: booleanSchema.default(false).describe("Selects every object of the kind."),
  minCount: z.number().int().min(1).optional().describe("The minimum number of selected objects. Default: 1."),
  for: z
    .array(buildParsedSchema(parsePredicate, `expected ready, create, delete, ${FIELD_PREDICATE_SYNTAX}`))
    .prefault([])
    .describe(
      "Predicates that must all be true: `ready`, `create`, `delete`, `condition=TYPE[=STATUS]`, `jsonpath={.PATH}[=VALUE]`. Default: `ready`, the kind's built-in status rule.",
    ),
  failOn: z
    .array(buildParsedSchema(parseFieldPredicate, `expected ${FIELD_PREDICATE_SYNTAX}`))
    .prefault([])
    .describe("`condition=` or `jsonpath=` predicates. The gate fails as soon as one is true."),
  outputs: z
    .record(
      z.string().regex(/^[\w-]+$/),
      buildParsedSchema(parseJsonPath, "expected a JSONPath, such as .status.podIP"),
      "expected a map from names, made of letters, digits, - and _, to JSONPaths",
    )
    .prefault({})
    .describe("JSONPaths by output name. The gate waits for these fields. The fields of a Secret are secret outputs."),
});

export type ObjectsConfig = z.output<typeof objectFieldsSchema>;

/** Combines the keys that select objects. */
export function getSelection(config: Omit<ObjectsConfig, "outputs">): {
  names: string[];
  namespaces: string[];
  selector?: string;
} {
  const { name, names, namespace, labels = {}, selector } = config;
  const allNames = [name ?? [], names].flat();
  return {
    names: [...new Set(allNames.map(stripNamespace))],
    namespaces: [...new Set([namespace ?? [], ...allNames.map((text) => text.split("/").slice(0, -1))].flat())],
    selector: formatSelector(labels, selector) || undefined,
  };
}

type ValidatedConfig = Omit<ObjectsConfig, "outputs"> & Partial<ObjectsConfig> & { changed?: JsonPath };

function validateObjects({ outputs = {}, changed, ...config }: ValidatedConfig, context: z.RefinementCtx): void {
  const { names, namespaces, selector } = getSelection(config);
  const hasNames = names.length > 0;
  const hasMinCount = config.minCount !== undefined;
  const predicateCount = config.for.length + config.failOn.length + Object.keys(outputs).length + (changed ? 1 : 0);
  if (hasNames === (selector !== undefined || config.all))
    context.addIssue(`expected either a name, or a selector or all${hasNames ? ", not both" : ""}`);
  if (namespaces.length > 1) context.addIssue("expected at most one namespace");
  if (config.allNamespaces && (hasNames || namespaces.length > 0))
    context.addIssue("allNamespaces cannot be combined with a name or a namespace");
  if (hasNames && hasMinCount) context.addIssue("minCount cannot be combined with a name");
  if (config.for.some(({ type }) => type === "delete") && (predicateCount > 1 || hasMinCount))
    context.addIssue("delete cannot be combined with other predicates, outputs or minCount");
}

const webhookSchema = z.strictObject({
  configuration: z.string().describe("The name of the ValidatingWebhookConfiguration or MutatingWebhookConfiguration."),
  object: z
    .record(z.string(), z.unknown())
    .describe("A valid manifest that the webhook intercepts. The gate creates it in a server-side dry run."),
  acceptDenial: booleanSchema.default(false).describe("A denial by this webhook also counts as ready."),
});

const waitFieldsSchema = z.strictObject({
  objects: z
    .array(objectFieldsSchema.superRefine(validateObjects))
    .default([])
    .describe("The objects that must all be ready at the same time."),
  webhooks: z.array(webhookSchema).default([]).describe("The admission webhooks that must admit a dry run."),
  preset: z
    .enum(["operatingSystemManager"])
    .optional()
    .describe("Adds the webhook, the controller and both CRDs of KubeOne's operating-system-manager."),
  deploy: booleanSchema
    .default(true)
    .describe("Whether the cluster deploys the preset's component. If false, the preset adds nothing."),
  stableFor: durationSchema.optional().describe("How long all checks must pass without interruption."),
  timeout: durationSchema.default("10m").describe("The maximum duration of the whole gate."),
});

export type WaitConfig = z.output<typeof waitFieldsSchema>;

function validateWait(
  config: Omit<WaitConfig, "objects"> & { objects: ValidatedConfig[] },
  context: z.RefinementCtx,
): void {
  const { objects, webhooks, preset, deploy, stableFor, timeout } = config;
  const addIssue = (message: string, ...path: string[]): void => context.addIssue({ code: "custom", message, path });
  const outputNames = objects.flatMap(({ outputs = {} }) => Object.keys(outputs));
  const duplicate = outputNames.find((name, index) => outputNames.indexOf(name) !== index);
  if (!preset && objects.length + webhooks.length === 0) addIssue("expected objects, webhooks or a preset");
  if (!preset && !deploy) addIssue("expected only together with a preset", "deploy");
  if (duplicate) addIssue(`two outputs are named ${duplicate}`);
  if (outputNames.includes("secrets")) addIssue("the output name secrets is reserved");
  if (stableFor && toMilliseconds(stableFor) >= toMilliseconds(timeout))
    addIssue("expected a duration shorter than timeout", "stableFor");
}

export const waitSchema = waitFieldsSchema.superRefine(validateWait);

const taskObjectsSchema = objectFieldsSchema.omit({ outputs: true }).extend({
  changed: buildParsedSchema(parseJsonPath, "expected a JSONPath, such as .status.nodeInfo.bootID")
    .optional()
    .describe(
      "A JSONPath. Its value must differ from the value at the start of the item, or after the previous step with `changed`.",
    ),
});

/** In a procedure, a gate has `changed` and no outputs. */
export const waitTaskSchema = waitFieldsSchema
  .extend({
    objects: z
      .array(taskObjectsSchema.superRefine(validateObjects))
      .default([])
      .describe("The objects that must all be ready at the same time."),
  })
  .superRefine(validateWait);

export type WebhookConfig = z.output<typeof webhookSchema>;
