// Resolves the kind in an entry's config against API discovery.
import * as z from "zod";
import { booleanSchema } from "../../config/schema.ts";
import { parseKind, type ServedKind } from "../../kubernetes/discovery.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getApiGroup } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { findNearMatch } from "../../lib/near-match.ts";
import type { PlanDiagnostic } from "../../reconciler/plan.ts";
import { namespaceSchema } from "./syntax.ts";

export const kindSchemaFields = {
  kind: z
    .string("expected a kind, such as Deployment")
    .regex(/^[\w.-]+$/, "expected one kind, such as Deployment")
    .describe("The kind of the target, by any name that kubectl accepts."),
  apiVersion: z.string().optional().describe("Required only if several API groups have the kind."),
  namespace: namespaceSchema.optional().describe("The namespace of the target. Required for a namespaced kind."),
  allowSimilarKind: booleanSchema
    .optional()
    .describe("Confirms the spelling of `kind` if the cluster serves only a kind with a similar name."),
};

/** `entry` is the entry's name in the stack. */
export type TargetKind = z.output<z.ZodObject<typeof kindSchemaFields>> & { entry: string };

export interface KindResolution {
  servedKind?: ServedKind;
  /** Set if the kind is not served and is probably a misspelling of this served kind. */
  similarKind?: ServedKind;
}

export async function resolveKind(cache: ObjectCache, target: TargetKind): Promise<KindResolution> {
  const servedKind = await cache.findKind(target.kind, target.apiVersion);
  if (servedKind || target.allowSimilarKind) return { servedKind };
  const kinds = await cache.poll("served kinds", (signal) => cache.client.listKinds(signal));
  return { similarKind: findSimilarKind(kinds, target) };
}

/** Searches the target's own group and similar groups, so a kind of an unrelated group is never a misspelling. */
function findSimilarKind(kinds: ServedKind[], target: TargetKind): ServedKind | undefined {
  const { name, group } = parseKind(target.kind, target.apiVersion);
  // The group of a CRD always contains a dot, so any other group may be a misspelling of any served group.
  const candidates = group?.includes(".") ? kinds.filter((kind) => findNearMatch(group, [getApiGroup(kind)])) : kinds;
  // Short names are too short to compare by edit distance.
  const spellings = candidates.flatMap(({ kind, resource }) => [kind.toLowerCase(), resource]);
  const match = findNearMatch(name, spellings) ?? name;
  return candidates.find(({ names }) => names.includes(match));
}

export function describeUnservedKind({ kind, apiVersion }: TargetKind, similarKind?: ServedKind): string {
  const suggestion = similarKind ? ` Did you mean ${similarKind.kind} (${similarKind.apiVersion})?` : "";
  return `The cluster does not serve the kind ${kind}${apiVersion ? ` in ${apiVersion}` : ""}.${suggestion}`;
}

/** A predecessor may install the kind, unless the kind is probably a misspelling of `similarKind`. */
export function buildUnservedKindError(target: TargetKind, similarKind?: ServedKind): PlanDiagnostic {
  const message = `${target.entry}: ${describeUnservedKind(target, similarKind)}`;
  const hint = similarKind
    ? "Correct kind or apiVersion. For a CRD that is not installed, set its apiVersion and allowSimilarKind: true."
    : "Correct kind or apiVersion. kubectl api-resources lists the served kinds.";
  const warningIf = similarKind ? undefined : "deferred";
  return { ...createError("target/unknown-kind", message, hint, target.entry), warningIf };
}

/** `namespace` has no default, because a default could select another object with the same name. */
export function validateScope({ entry, namespace }: TargetKind, servedKind: ServedKind): Diagnostic | undefined {
  if (servedKind.isNamespaced === (namespace !== undefined)) return undefined;
  const [scope, hint] = servedKind.isNamespaced ? ["namespaced", "Set"] : ["cluster-scoped", "Remove"];
  return createError("target/wrong-scope", `${entry}: ${servedKind.kind} is ${scope}.`, `${hint} namespace.`, entry);
}

/** Decides by spelling, because a config is marked as secret before discovery runs. */
export function isSecretKind(kind: unknown): boolean {
  return typeof kind === "string" && /^secrets?(\.|$)/i.test(kind);
}
