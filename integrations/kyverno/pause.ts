// Scales the admission controller to zero, and keeps Argo CD from scaling it up again.
import type { Deployment } from "../../kubernetes/kinds.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { type TemporaryOverride, toObjectFields } from "../../reconciler/change.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import { type Application, getSyncResults, hasAutoSync, isRefreshing, matchesResource } from "../argocd/application.ts";
import { AUTO_SYNC_OVERRIDE, buildAutoSyncOverride, buildStopOverride, SYNC_OVERRIDE } from "../argocd/operations.ts";
import { type ApplicationTree, findDeclaringApplications } from "../argocd/tree.ts";

export const PAUSE_SCOPE = "pause-admission";

const REPLICAS_OVERRIDE = "replica count";

interface OwnerLink {
  app: Application;
  /** The next Application of the chain, or the object at its end. */
  declared: KubeObject;
}

export function isPaused(controller: Deployment | undefined): boolean {
  return controller !== undefined && hasOverride(controller, REPLICAS_OVERRIDE);
}

/** The Applications that could revert a change to `object`, from the root down. */
export function getOwnerChain(object: KubeObject, tree: ApplicationTree, chain: OwnerLink[] = []): OwnerLink[] {
  const app = findDeclaringApplications(tree, object).find((owner) => chain.every((link) => link.app !== owner));
  return app ? getOwnerChain(app, tree, [{ app, declared: object }, ...chain]) : chain;
}

/** Each override is due only when no ancestor can revert it. */
export function buildPauseOverrides(controller: Deployment, tree: ApplicationTree, cause: string): TemporaryOverride[] {
  const risk = `could scale ${controller.metadata.name} up again`;
  const overrides: TemporaryOverride[] = [];
  let areAncestorsPaused = true;
  const addOverride = (override: TemporaryOverride): void => {
    const isDue = hasOverride(override.target, override.name) || (override.isDue && areAncestorsPaused);
    overrides.push({ ...override, scope: PAUSE_SCOPE, isDue });
  };
  for (const link of getOwnerChain(controller, tree)) {
    const { app } = link;
    if (hasAutoSync(app) || hasOverride(app, AUTO_SYNC_OVERRIDE))
      addOverride(buildAutoSyncOverride(app, `auto-sync ${risk}`));
    // The same operation resumes afterwards. The verb is not `stop`, which an approved plan binds to a revision.
    if (mayStillApply(link) || hasOverride(app, SYNC_OVERRIDE))
      addOverride({ ...buildStopOverride(app, `the running sync ${risk}`, app.operation), verb: "hold" });
    areAncestorsPaused &&= !hasAutoSync(app) && !isRefreshing(app) && !mayStillApply(link);
  }
  const { replicas } = controller.spec;
  addOverride({
    verb: "suspend",
    ...toObjectFields(controller),
    reason: `${replicas} -> 0 -> ${replicas} replicas, and no policy is enforced meanwhile; ${cause}`,
    target: controller,
    name: REPLICAS_OVERRIDE,
    isDue: true,
    patch: { spec: { replicas: 0 } },
    expectedFields: [[["spec", "replicas"], 0]],
    restore: { spec: { replicas } },
  });
  return overrides;
}

/** A sync applies each object once, so a sync that has applied `declared` may continue. A retry applies it again. */
function mayStillApply({ app, declared }: OwnerLink): boolean {
  const isInRetryBackoff = app.status?.operationState?.finishedAt !== undefined;
  const wasApplied = getSyncResults(app).some((resource) => matchesResource(resource, declared));
  return app.operation !== undefined && (isInRetryBackoff || !wasApplied);
}
