// Finds the Argo CD Application or ApplicationSet that would revert a patched field.
import type { Application } from "../../integrations/argocd/application.ts";
import {
  findSelfHealingApplication,
  getApplicationSetOwner,
  observeOwnerApplications,
} from "../../integrations/argocd/managers.ts";
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { APPLICATION, CONFIG_MAP, type DataObject } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  getApiGroup,
  getDisplayName,
  type Kind,
  type KubeObject,
  LAST_APPLIED_ANNOTATION,
} from "../../kubernetes/objects.ts";
import { type FieldPath, getFieldValue } from "../../lib/field-path.ts";
import { isPlainObject } from "../../lib/plain-object.ts";

export interface ApplicationSet extends KubeObject {
  spec?: {
    ignoreApplicationDifferences?: unknown[];
    preservedFields?: { annotations?: string[]; labels?: string[] };
    strategy?: { type?: string };
    syncPolicy?: { applicationsSync?: string };
  };
}

export interface ConflictingManagers {
  /** The self-healing Application that declares the object. */
  application?: Application;
  /** The ConfigMap `argocd-cm`, which can make Argo CD ignore a field. */
  argoConfig?: DataObject;
  applicationSet?: ApplicationSet;
}

export async function observeConflictingManagers(cache: ObjectCache, object: KubeObject): Promise<ConflictingManagers> {
  const application = findSelfHealingApplication(object, await observeOwnerApplications(cache, [object]));
  const owner = getApplicationSetOwner(object);
  const readObject = <T extends KubeObject>(kind: Kind, name: string, namespace?: string): Promise<T | undefined> =>
    cache.get<T>({ ...kind, namespace, name }).catch(ignoreForbidden);
  const [argoConfig, applicationSet] = await Promise.all([
    application && readObject<DataObject>(CONFIG_MAP, "argocd-cm", application.status?.controllerNamespace),
    owner && readObject<ApplicationSet>({ ...APPLICATION, kind: owner.kind }, owner.name, object.metadata.namespace),
  ]);
  return { application, argoConfig, applicationSet };
}

/** Describes the manager that is certain to revert `path`. In an uncertain case, the run detects a revert afterwards. */
export function findConflictingManager(
  object: KubeObject,
  path: FieldPath,
  { application, argoConfig, applicationSet }: ConflictingManagers,
): string | undefined {
  if (applicationSet && updatesField(applicationSet, path)) return getDisplayName(applicationSet);
  if (!application || !isDeclaredInGit(object, path)) return undefined;
  const groupKind = [getApiGroup(object), object.kind].filter(Boolean).join("_");
  const ignoreRules = [
    application.spec.ignoreDifferences?.filter(({ kind }) => [object.kind, "*"].includes(kind)),
    ...[groupKind, "all"].map((key) => argoConfig?.data?.[`resource.customizations.ignoreDifferences.${key}`]),
    argoConfig?.data?.["resource.customizations"],
  ];
  return mayIgnoreField(ignoreRules, path) ? undefined : `The self-healing ${getDisplayName(application)}`;
}

function updatesField({ spec = {} }: ApplicationSet, path: FieldPath): boolean {
  const policy = spec.syncPolicy?.applicationsSync;
  if (policy === "create-only" || policy === "create-delete") return false;
  return !mayIgnoreField([spec.ignoreApplicationDifferences, spec.preservedFields], path);
}

/** A rule can be a JSON pointer or a jq expression, so any mention of a key of `path` counts as a match. */
function mayIgnoreField(rules: unknown[], path: FieldPath): boolean {
  const text = JSON.stringify(rules);
  const keys = path.slice(1).flatMap((key) => (typeof key === "string" ? [key, key.replaceAll("/", "~1")] : []));
  return ["managedFieldsManagers", ...keys].some((key) => text.includes(key));
}

/** Argo CD does not revert a field that is not in the manifest that it applied. */
function isDeclaredInGit({ metadata }: KubeObject, path: FieldPath): boolean {
  const lastApplied = metadata.annotations?.[LAST_APPLIED_ANNOTATION];
  if (lastApplied) return getFieldValue(JSON.parse(lastApplied), path) !== undefined;
  const managedFieldsPath = path.map((segment) => {
    if (typeof segment !== "object") return `f:${segment}`;
    return "is" in segment ? `v:${JSON.stringify(segment.is)}` : `k:${JSON.stringify(segment)}`;
  });
  return (metadata.managedFields ?? [])
    .filter(({ manager, operation }) => manager === "argocd-controller" && operation === "Apply")
    .some(({ fieldsV1 }) => isPlainObject(getFieldValue(fieldsV1, managedFieldsPath)));
}
