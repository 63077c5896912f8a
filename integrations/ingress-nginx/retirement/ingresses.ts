// Finds the Ingresses that would go offline with a retired controller.
import type { Ingress } from "../../../kubernetes/kinds.ts";
import { getDisplayName, getNamespacedName, isTerminating, type KubeObject } from "../../../kubernetes/objects.ts";
import { createError } from "../../../lib/diagnostics.ts";
import { createNote, mergePlans, type Plan } from "../../../reconciler/plan.ts";
import type { History } from "../../../reconciler/step.ts";
import { findManagedResource, hasOlderRevision } from "../../argocd/application.ts";
import { planStatusRefresh } from "../../argocd/operations.ts";
import { getTrackedOwner } from "../../argocd/tracking.ts";
import { type ApplicationTree, hasCurrentRelease } from "../../argocd/tree.ts";
import { isDefaultClass, isInScope } from "../classes.ts";
import { watchesIngressWithoutClass } from "../controllers.ts";
import type { RemainingResources } from "./observe.ts";

export interface IngressInventory {
  ingresses: Ingress[];
  classes: KubeObject[];
}

/** `ingressClass` is served by the controller even if it has no IngressClass. `acceptOffline` has `namespace/name`. */
export function planUnservedIngresses(
  { ingressClass, acceptOffline }: { ingressClass: string; acceptOffline: string[] },
  { ingresses, classes }: IngressInventory,
  remaining: RemainingResources,
  tree: ApplicationTree,
  history: History,
): Plan {
  const retiredNames = new Set(remaining.objects.map(getDisplayName));
  const isRetired = (object: KubeObject): boolean => retiredNames.has(getDisplayName(object));
  const namedClass = classes.find(({ metadata }) => metadata.name === ingressClass);
  const isNamedClassUntracked = !namedClass || getTrackedOwner(namedClass) === undefined;
  const retiredClasses = classes.filter((other) => isRetired(other) || (isNamedClassUntracked && other === namedClass));
  const scope = {
    classNames: retiredClasses.map(({ metadata }) => metadata.name).concat(isNamedClassUntracked ? ingressClass : []),
    aliases: [],
    servesIngressWithoutClass:
      retiredClasses.some(isDefaultClass) || remaining.objects.some(watchesIngressWithoutClass),
  };
  const plans = ingresses
    .filter((ingress) => isInScope(ingress, scope) && !isRetired(ingress) && !isTerminating(ingress))
    .map((ingress) => planIngress(ingress, acceptOffline.includes(getNamespacedName(ingress)), tree, history));
  return mergePlans(...plans);
}

function planIngress(ingress: Ingress, isAccepted: boolean, tree: ApplicationTree, history: History): Partial<Plan> {
  const object = getDisplayName(ingress);
  if (isAccepted)
    return { diagnostics: [createNote("traffic", `${object} goes offline permanently (accepted)`, object)] };

  const owner = tree.nodes.find(({ app }) => findManagedResource(app, ingress))?.app;
  const mayBeStale = owner && !hasCurrentRelease(tree, owner);
  if (owner && !mayBeStale && findManagedResource(owner, ingress)?.status === "OutOfSync") {
    const message = `${object} is offline from nginx's removal until ${owner.metadata.name} has synced its change`;
    return { diagnostics: [createNote("traffic", message, object)] };
  }
  const reason = mayBeStale
    ? `the status of ${owner.metadata.name} does not reflect the release yet`
    : "the release does not migrate the Ingress";
  const message = `${object} would lose its controller, and ${reason}.`;
  const hint = `Move the Ingress to another class, or list ${getNamespacedName(ingress)} under acceptOffline.`;
  return {
    diagnostics: [{ ...createError("nginx/unserved-ingress", message, hint, object), mayBeStale }],
    statusRefresh: owner && planStatusRefresh(owner, hasOlderRevision(owner, tree.root.app), history),
  };
}
