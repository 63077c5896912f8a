// Plans deletions: of one object, and of everything for `enabled: false` or a destroy.
import { CERTIFICATE } from "../../kubernetes/kinds.ts";
import {
  buildDeleteRequest,
  describeTermination,
  getDisplayName,
  isTerminating,
  type KubeObject,
} from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { toObjectFields } from "../../reconciler/change.ts";
import { describeOwner } from "../../reconciler/ownership.ts";
import { createNote, getErrors, mergePlans, type Plan } from "../../reconciler/plan.ts";
import { listDependents, type ManagedObjects } from "./observe.ts";
import { checkControllers, getOwner, isOwned, OWNER_ANNOTATION } from "./ownership.ts";
import type { Settings } from "./schema.ts";

export function planUndo(settings: Settings, managed: ManagedObjects): Plan {
  const { ironic } = managed;
  const objects = [...(ironic ? [ironic] : []), ...listDependents(managed)];
  const { owned = [], kept = [] } = Object.groupBy(objects, (object) => (isOwned(settings, object) ? "owned" : "kept"));
  const diagnostics = kept.map((object) => {
    const owner = getOwner(object);
    const reason = owner ? `owned by ${describeOwner(settings, owner)}` : "not owned by this entry";
    return createNote("keep", `${getDisplayName(object)}: ${reason}`);
  });
  if (owned.length === 0) return mergePlans({ diagnostics });

  diagnostics.push(...checkControllers(settings, managed, owned), ...describeKeptSecrets(owned));
  if (ironic && kept.includes(ironic)) {
    const message = `${getDisplayName(ironic)} is not owned by this entry, and may use ${formatList(owned.map(getDisplayName))}.`;
    const hint = `Delete that Ironic first. To keep the objects instead, remove their annotation ${OWNER_ANNOTATION}.`;
    diagnostics.push(createError("ironic/objects-in-use", message, hint, getDisplayName(ironic)));
  } else if (ironic && !isTerminating(ironic)) {
    diagnostics.push(createNote("traffic", "Ironic stops serving, and ironic-operator drops its databases."));
  }
  const getReason = (object: KubeObject): string => (object === ironic ? "with its data" : "after Ironic is deleted");
  const deletions = owned.map((object) => planDeletion(object, getReason(object), !ironic || object === ironic));
  return mergePlans(...deletions, { diagnostics });
}

export function planIronicRemoval(settings: Settings, managed: ManagedObjects): Plan {
  const { ironic } = managed;
  const plan = planUndo(settings, managed);
  if (getErrors(plan).length === 0)
    plan.diagnostics.push(...checkControllers(settings, managed, ironic ? [ironic] : []));
  if (settings.protect && ironic && plan.actions.some(({ uid }) => uid === ironic.metadata.uid)) {
    const object = getDisplayName(ironic);
    const message = `${settings.entry} is protected, and enabled: false deletes ${object} with its data.`;
    plan.diagnostics.push(createError("ironic/protected", message, "To delete the data, set protect: false.", object));
  }
  return plan;
}

export function planDeletion(live: KubeObject, reason: string, isDue: boolean): Partial<Plan> {
  if (isTerminating(live)) return { waits: [{ object: getDisplayName(live), state: describeTermination(live) }] };
  return { actions: [{ verb: "delete", ...toObjectFields(live), reason, isDue, change: buildDeleteRequest(live) }] };
}

export function describeKeptSecrets(deleted: KubeObject[]): Diagnostic[] {
  const names = deleted.flatMap(({ kind, metadata }) => (kind === CERTIFICATE.kind ? `cert-${metadata.name}` : []));
  return names.length > 0 ? [createNote("keep", `The Secrets from cert-manager: ${names.join(", ")}`)] : [];
}
