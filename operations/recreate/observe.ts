// Reads the target and its saved copy, and validates the new object with a dry run.
import type { Application } from "../../integrations/argocd/application.ts";
import { observeOwnerApplications } from "../../integrations/argocd/managers.ts";
import type { ApiError } from "../../kubernetes/api-error.ts";
import { type DataObject, hasKind, type Service, SERVICE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  getDisplayName,
  isTerminating,
  type KubeObject,
  type ObjectRef,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { formatFieldPath, removeField, setFieldValue } from "../../lib/field-path.ts";
import { createDeferrableError, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { checkItemNames, checkSchema, PATH_HINT } from "../patch/path-validation.ts";
import { buildUnservedKindError, resolveKind, validateScope } from "../targets/kind.ts";
import { describeMissingObject } from "../targets/missing.ts";
import type { TaskContext } from "../task.ts";
import { decodeBackup, getBackupRef, ORIGINAL_UID_ANNOTATION, toManifest } from "./backup.ts";
import type { RecreateSpec } from "./schema.ts";

export interface RecreateObservation {
  diagnostics: PlanDiagnostic[];
  /** Undefined if neither the object nor its copy exists. */
  target?: ObservedTarget;
}

export interface ObservedTarget {
  live?: KubeObject;
  /** `live` exists, and is not the object that `backup` has. */
  isReplaced: boolean;
  backupRef: ObjectRef;
  backup?: DataObject;
  /** From `live` until its deletion starts, and from `backup` afterwards. */
  original: KubeObject;
  creation: WriteRequest;
  /** A valid object gets the status 409 while the original exists. */
  dryRunError?: ApiError;
  applications: Application[];
}

export async function observeRecreate(
  spec: RecreateSpec,
  cache: ObjectCache,
  { id }: TaskContext,
): Promise<RecreateObservation> {
  const { namespace, name, fields, assignments } = spec;
  const { servedKind, similarKind } = await resolveKind(cache, spec);
  if (!servedKind) return { diagnostics: [buildUnservedKindError(spec, similarKind)] };
  const scopeError = validateScope(spec, servedKind);
  if (scopeError) return { diagnostics: [scopeError] };

  const ref = { apiVersion: servedKind.apiVersion, kind: servedKind.kind, namespace, name };
  const backupRef = getBackupRef(namespace ?? cache.client.stateNamespace, id);
  const [live, backup] = await Promise.all([cache.get(ref), cache.get<DataObject>(backupRef)]);
  const saved = backup && decodeBackup(backup);
  const isReplaced = Boolean(
    live && saved && saved.metadata.annotations?.[ORIGINAL_UID_ANNOTATION] !== live.metadata.uid,
  );
  const original = live && !isReplaced && !(saved && isTerminating(live)) ? toManifest(live) : saved;
  if (!original) {
    const hint = "Correct the name, or create the object first.";
    return {
      diagnostics: [
        createDeferrableError("target/not-found", await describeMissingObject(cache, ref), hint, spec.entry),
      ],
    };
  }
  if (getDisplayName(original) !== getDisplayName(ref)) {
    const message = `${spec.entry} has not finished recreating ${getDisplayName(original)}, and now names another object.`;
    return {
      diagnostics: [createError("recreate/conflict", message, "Restore the step's kind and name.", spec.entry)],
    };
  }

  const [manifest, pathErrors] = applyFields(spec, original);
  const creation = { ...buildCreateRequest(ref, { ...manifest }), isStrict: true };
  const [schemaErrors, { error: dryRunError }, applications] = await Promise.all([
    checkSchema(cache, servedKind, fields),
    cache.dryRun(omitNodePorts(creation)),
    observeOwnerApplications(cache, live ? [live] : []),
  ]);
  return {
    diagnostics: [...schemaErrors, ...pathErrors, ...checkItemNames(original, fields, assignments)],
    target: { live, isReplaced, backupRef, backup, original, creation, dryRunError, applications },
  };
}

function applyFields({ fields, entry }: RecreateSpec, original: KubeObject): [KubeObject, PlanDiagnostic[]] {
  const manifest = structuredClone(original);
  // The API server derives a Service's `clusterIPs` from `clusterIP`, and rejects a mismatch.
  const changesClusterIp = fields.some(({ path }) => formatFieldPath(path) === "spec.clusterIP");
  if (original.kind === SERVICE.kind && changesClusterIp) removeField(manifest, ["spec", "clusterIPs"]);
  const errors = fields.flatMap(({ path, value }) => {
    if (value === undefined) removeField(manifest, path);
    if (value === undefined || setFieldValue(manifest, path, value)) return [];
    const message = `${entry}: ${formatFieldPath(path)} leads through a scalar, or past the end of a list.`;
    return createError("patch/invalid-path", message, PATH_HINT, entry);
  });
  return [manifest, errors];
}

/** The original Service still has its node ports, so a dry run with the same ports would fail. */
function omitNodePorts(creation: WriteRequest): WriteRequest {
  if (!hasKind(creation.ref, SERVICE)) return creation;
  const service = creation.body as Service;
  const ports = service.spec?.ports?.map((port) => ({ ...port, nodePort: undefined }));
  return { ...creation, body: { ...service, spec: { ...service.spec, ports, healthCheckNodePort: undefined } } };
}
