// The step `migrateStorageVersion`: rewrites the objects of a CRD, and then trims its `status.storedVersions`.
import { hash } from "node:crypto";
import { parseSection } from "../../config/schema.ts";
import type { ApiError } from "../../kubernetes/api-error.ts";
import type { Client } from "../../kubernetes/client.ts";
import { CRD } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildPatchRequest, getDisplayName, type Kind, type KubeObject } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { formatCount, formatList } from "../../lib/text.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { createDeferrableError, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { checkDryRun } from "../targets/dry-run.ts";
import { describeMissingObject } from "../targets/missing.ts";
import type { Task, TaskContext, TaskPlan } from "../task.ts";
import { buildListQuery, buildRewriteRequest, type Rewrite, rewriteObjects, type RewriteResult } from "./rewrite.ts";
import { storageVersionSchema, type StorageVersionSpec } from "./schema.ts";

interface Crd extends KubeObject {
  spec: { group: string; names: { kind: string }; versions: { name: string; served: boolean; storage: boolean }[] };
  status?: { storedVersions?: string[] };
}

interface Migration {
  client: Client;
  crd: Crd;
  /** The kind in a served version. */
  kind: Kind;
  storageVersion: string;
  /** The API server has begun to encode objects in `storageVersion`. */
  isStorageReady: boolean;
  /** Only in a preview: the number of objects, and the dry run of the first. */
  sample?: { objectCount: number; object?: KubeObject; error?: ApiError };
}

/** Both fields are undefined if the CRD needs no migration. */
interface Observation {
  error?: PlanDiagnostic;
  migration?: Migration;
}

const STORAGE_HASH_BYTE_COUNT = 8;

export const storageVersionTask: Task<StorageVersionSpec, Observation, undefined, Rewrite> = {
  resolve: (config, { entry }) => parseSection(entry, storageVersionSchema, config),
  describe: ({ crd }) => `migrate the objects of ${crd} to its storage version`,
  observe: observeMigration,

  plan({ crd }, { error, migration }, context) {
    const text = `rewrite the objects of ${crd} and trim its storedVersions, as earlier steps leave the CRD`;
    const allowances = [{ scope: getScope(crd), text, isOnlyIfDeferred: true }];
    return { allowances, diagnostics: error ? [error] : [], ...(migration && planMigration(migration, context)) };
  },

  apply: rewriteObjects,
};

async function observeMigration(
  { crd: name, version }: StorageVersionSpec,
  cache: ObjectCache,
  { entry, isPreview }: TaskContext,
): Promise<Observation> {
  const crd = await cache.get<Crd>({ ...CRD, name });
  if (!crd) {
    const message = await describeMissingObject(cache, { ...CRD, name });
    return {
      error: createDeferrableError("target/not-found", message, "Correct crd, or install the CRD first.", entry),
    };
  }
  const { group, names, versions } = crd.spec;
  const storageVersion = versions.find(({ storage }) => storage)?.name ?? "";
  const reject = (cause: string): Observation => {
    const object = getDisplayName(crd);
    return {
      error: createDeferrableError("storage-version/mismatch", `${object} ${cause}.`, "Update the CRD first.", object),
    };
  };
  if (version && version !== storageVersion) return reject(`has the storage version ${storageVersion}, not ${version}`);
  if (crd.status?.storedVersions?.every((stored) => stored === storageVersion)) return {};
  const served = versions.find(({ served, storage }) => served && storage) ?? versions.find(({ served }) => served);
  if (!served) return reject("serves no version, so its objects cannot be rewritten");

  const { client } = cache;
  const kind = { apiVersion: `${group}/${served.name}`, kind: names.kind };
  const migration = { client, crd, kind, storageVersion };
  if (isPreview) {
    const objects = await cache.list(buildListQuery(kind));
    const [object] = objects;
    const dryRun = object && (await cache.dryRun(buildRewriteRequest(object)));
    const sample = { objectCount: objects.length, object, error: dryRun?.error };
    return { migration: { ...migration, isStorageReady: true, sample } };
  }
  const digest = hash("sha256", `${group}/${storageVersion}/${names.kind}`, "buffer");
  const servedHash = await cache.poll(`storage ${name}`, (signal) => client.getStorageVersionHash(kind, signal));
  const isStorageReady = servedHash === digest.subarray(0, STORAGE_HASH_BYTE_COUNT).toString("base64");
  return { migration: { ...migration, isStorageReady } };
}

function planMigration(migration: Migration, context: TaskContext): TaskPlan<undefined, Rewrite> {
  const { client, crd, kind, storageVersion, isStorageReady, sample } = migration;
  const { name, uid, generation } = crd.metadata;
  const object = getDisplayName(crd);
  // After a change to the CRD's spec, objects may have been stored in another version again.
  const revision = `${uid} ${generation}`;
  const result = context.history.attempts
    .map((attempt) => attempt.result as RewriteResult | undefined)
    .findLast((candidate) => candidate?.revision === revision);
  if (result?.failures.length) {
    const message = `Not all objects of ${name} were rewritten, so its storedVersions is unchanged: ${formatList(result.failures, 5, "; ")}`;
    const hint = "Fix those objects, or the webhook that rejects them. Then run up again.";
    return { diagnostics: [createError("storage-version/rewrite-failed", message, hint, object)] };
  }
  const trim: Action = {
    verb: "patch",
    ...toObjectFields(crd),
    reason: `status.storedVersions: [${crd.status?.storedVersions?.join(", ")}] → [${storageVersion}], after the rewrite`,
    scope: getScope(name),
    isDue: result !== undefined,
    change: { ...buildPatchRequest(crd, { status: { storedVersions: [storageVersion] } }), subresource: "status" },
  };
  if (result) return { actions: [trim] };
  const rewrite: Action<Rewrite> = {
    verb: "patch",
    object: `all objects of ${name}`,
    reason: `store ${sample ? formatCount(sample.objectCount, "object") : "each"} as ${storageVersion}; no field changes`,
    scope: getScope(name),
    values: { storageVersion },
    requiredAccess: ["list", "patch"].map((verb) => ({ ...kind, verb })),
    isDue: isStorageReady,
    change: { client, kind, revision },
  };
  return {
    actions: [rewrite, trim],
    waits: isStorageReady ? [] : [{ object, state: `the API server does not store ${storageVersion} yet` }],
    diagnostics: sample?.object
      ? checkDryRun("storage-version/rewrite-failed", buildRewriteRequest(sample.object), sample.error, context)
      : [],
  };
}

function getScope(crd: string): string {
  return `migrate the storage version of ${crd}`;
}
