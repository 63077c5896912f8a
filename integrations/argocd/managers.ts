// Identifies the controller that would revert a change to an object, so that a plan can report the conflict.
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getControllerRef, getDisplayName, type KubeObject, type OwnerReference } from "../../kubernetes/objects.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { type Application, declaresObject, hasAutoSync } from "./application.ts";
import { getTrackedApplicationName, getTrackedOwner, isTrackedBy } from "./tracking.ts";

/** For more names than this, one list of all Applications replaces the list of each name. */
const MAX_LISTS_BY_NAME = 8;

/** The Applications that may own `objects`. If the list is forbidden, a conflict shows only after a write. */
export async function observeOwnerApplications(cache: ObjectCache, objects: KubeObject[]): Promise<Application[]> {
  const names = [...new Set(objects.flatMap((object) => getTrackedApplicationName(object) ?? []))];
  const queries = names.length > MAX_LISTS_BY_NAME ? [APPLICATION] : names.map((name) => ({ ...APPLICATION, name }));
  return (
    (await Promise.all(queries.map((query) => cache.list<Application>(query))).catch(ignoreForbidden))?.flat() ?? []
  );
}

export function findSelfHealingApplication(object: KubeObject, apps: Application[]): Application | undefined {
  const owner = apps.find((app) => isTrackedBy(object, app.metadata) && declaresObject(app, object));
  return owner && hasAutoSync(owner) && owner.spec.syncPolicy?.automated?.selfHeal ? owner : undefined;
}

export function getApplicationSetOwner({ metadata }: KubeObject): OwnerReference | undefined {
  return metadata.ownerReferences?.find(({ kind }) => kind === "ApplicationSet");
}

/** The controller of `object`, or else its most recent field manager other than this program. */
export function describeLastWriter(object: KubeObject): string {
  const { managedFields = [], namespace } = object.metadata;
  const controller = getControllerRef(object);
  if (controller) return getDisplayName({ ...controller, namespace });
  const manager = managedFields
    .filter((entry) => entry.manager !== "pulumi-runbooks" && !entry.subresource && isPlainObject(entry.fieldsV1))
    .toSorted((a, b) => (a.time ?? "").localeCompare(b.time ?? ""))
    .at(-1)?.manager;
  const owner = getTrackedOwner(object);
  return `${manager ? `the client "${manager}"` : "an unknown client"}${owner ? ` (for ${owner})` : ""}`;
}
