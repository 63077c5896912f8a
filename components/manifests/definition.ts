import { parseSection } from "../../config/schema.ts";
import { isDataKind } from "../../integrations/argocd/application.ts";
import { getApiGroup, getDisplayName } from "../../kubernetes/objects.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { resolveUpstreamPackage } from "../../pulumi/upstream-packages.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import type { EntryContext, Step } from "../../reconciler/step.ts";
import { defineSection } from "../../sdk/define.ts";
import { readObjects } from "./objects.ts";
import { type CheckArgs, findProtectedDeletions, isProtected } from "./protection.ts";
import { type ManifestsOutputs, manifestsSchema } from "./schema.ts";

/** Validates the entry and claims its objects. The resources in resources.ts make all writes. */
const check: Step<CheckArgs> = {
  checkDeletions: findProtectedDeletions,
  isAnchor: true,
  isReadOnly: true,
  observe: () => Promise.resolve(),
  plan: ({ refs, protectedObjects }) =>
    mergePlans({
      claims: refs.map((ref) => [getDisplayName(ref), getApiGroup(ref)].filter(Boolean).join(" of ")),
      outputs: {
        objects: refs.map(getDisplayName),
        ...(refs.some(isDataKind) && { protectedObjects }),
      } satisfies ManifestsOutputs,
    }),
};

export const definition = defineSection({
  name: "manifests",
  schema: manifestsSchema,
  steps: { check },
  async resolveArgs(entry: string, config: unknown, context: EntryContext) {
    const settings = parseSection(entry, manifestsSchema, config);
    const objects = await readObjects(entry, settings);
    resolveUpstreamPackage("@pulumi/kubernetes");
    const { allowDataLoss, timeout } = settings;
    const isRetained = context.isRetained;
    const refs = objects.map(({ ref }) => ref);
    const protectedObjects = refs.filter((ref) => isProtected(ref, settings, isRetained)).map(getDisplayName);
    const inputDigest = computeDigest(objects.map(({ manifest }) => manifest));
    return { entry, refs, protectedObjects, allowDataLoss, isRetained, timeout, inputDigest };
  },
  containsSecret: (config) =>
    isPlainObject(config) &&
    [config.objects].flat().some((object) => isPlainObject(object) && object.kind === "Secret"),
});
