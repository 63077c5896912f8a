// The fields of an Argo CD Application, and pure functions that interpret its status.
import { isDeepStrictEqual } from "node:util";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import {
  type Condition,
  getApiGroup,
  getDisplayName,
  type Kind,
  type KubeObject,
  type ObjectRef,
} from "../../kubernetes/objects.ts";
import { redactObjectDumps } from "./messages.ts";

interface Source {
  repoURL?: string;
  path?: string;
  chart?: string;
  helm?: { values?: string; valuesObject?: object };
  targetRevision?: string;
}

interface SourceHydrator {
  drySource: Source;
  syncSource: { repoURL?: string; path?: string; targetBranch?: string };
}

type SourceFields = { source?: Source; sources?: Source[]; sourceHydrator?: SourceHydrator };
type RevisionFields = { revision?: string; revisions?: string[] };
export type Destination = { server?: string; name?: string; namespace?: string };

/** An item of `status.resources` or of a sync result: an object that the Application declares, or has yet to prune. */
export interface ManagedResource {
  group?: string;
  version: string;
  kind: string;
  namespace?: string;
  name: string;
  status?: string;
  message?: string;
  hook?: boolean;
  hookType?: string;
  hookPhase?: string;
  requiresPruning?: boolean;
  syncWave?: number;
  /** Argo CD 3 omits this field. */
  health?: { status?: string };
}

export interface Operation {
  initiatedBy?: { username?: string };
  info?: { name: string; value: string }[];
  retry?: object;
  sync?: RevisionFields & { prune?: boolean; syncOptions?: string[] };
}

export interface Application extends KubeObject {
  operation?: Operation;
  spec: SourceFields & {
    project?: string;
    destination?: Destination;
    ignoreDifferences?: { kind: string }[];
    syncPolicy?: {
      automated?: { prune?: boolean; selfHeal?: boolean; allowEmpty?: boolean; enabled?: boolean };
      syncOptions?: string[];
      retry?: object;
    };
  };
  status?: {
    controllerNamespace?: string;
    reconciledAt?: string;
    sync?: RevisionFields & { status?: string; comparedTo?: SourceFields & { destination?: Destination } };
    health?: { status?: string; message?: string };
    conditions?: Condition[];
    resources?: ManagedResource[];
    history?: { deployedAt: string }[];
    operationState?: {
      operation?: Operation;
      phase: string;
      message?: string;
      startedAt: string;
      finishedAt?: string;
      retryCount?: number;
      syncResult?: SourceFields & RevisionFields & { resources?: ManagedResource[] };
    };
  };
}

export const REFRESH_ANNOTATION = "argocd.argoproj.io/refresh";

/** Whether deleting an object of this kind loses data that no sync can restore. */
export function isDataKind({ kind }: { kind: string }): boolean {
  return ["PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition"].includes(kind);
}

export function isApplication(target: Kind): target is Application {
  return target.kind === APPLICATION.kind && getApiGroup(target) === getApiGroup(APPLICATION);
}

/** Whether `object` is an Application whose resources Argo CD deletes with it. */
export function isCascading(object: KubeObject): object is Application {
  return isApplication(object) && (object.metadata.finalizers?.some(isCascadeFinalizer) ?? false);
}

export function isCascadeFinalizer(finalizer: string): boolean {
  return finalizer.startsWith("resources-finalizer.argocd.argoproj.io");
}

/** Argo CD removes these finalizers after it has deleted the Application's resources and run its hooks. */
export function isApplicationFinalizer(finalizer: string): boolean {
  return finalizer.includes("-finalizer.argocd.argoproj.io");
}

export function toResourceRef({ group, version, kind, namespace, name }: ManagedResource): ObjectRef {
  return { apiVersion: group ? `${group}/${version}` : version, kind, namespace, name };
}

export function getResourceName(resource: ManagedResource): string {
  return getDisplayName(toResourceRef(resource));
}

export function getManagedResources(app: Application): ManagedResource[] {
  return app.status?.resources?.filter(({ hook }) => !hook) ?? [];
}

export function matchesResource(resource: ManagedResource, target: ObjectRef | KubeObject): boolean {
  const isSameKind = resource.kind === target.kind && (resource.group ?? "") === getApiGroup(target);
  return isSameKind && getResourceName(resource) === getDisplayName(target);
}

export function findManagedResource(app: Application, target: ObjectRef | KubeObject): ManagedResource | undefined {
  return app.status?.resources?.find((resource) => matchesResource(resource, target));
}

export function declaresObject(app: Application, target: ObjectRef | KubeObject): boolean {
  const resource = findManagedResource(app, target);
  return resource !== undefined && !resource.requiresPruning;
}

/** `app` managed `target`, and may still declare it: Argo CD cannot load the manifests. */
export function mayDeclareObject(app: Application, target: ObjectRef | KubeObject): boolean {
  return app.status?.sync?.status === "Unknown" && findManagedResource(app, target)?.requiresPruning === true;
}

/** `localDestination` is another name of this cluster, if one is known. */
export function targetsLocalCluster(app: Application, cluster: { localDestination?: Destination }): boolean {
  const { name, server } = app.spec.destination ?? {};
  if (name) return name === "in-cluster" || name === cluster.localDestination?.name;
  if (server === undefined) return false;
  return server === cluster.localDestination?.server || /^https:\/\/kubernetes\.default\.svc\b/.test(server);
}

export function hasAutoSync({ spec }: Application): boolean {
  return Boolean(spec.syncPolicy?.automated) && spec.syncPolicy?.automated?.enabled !== false;
}

export function hasAutoPrune(app: Application): boolean {
  return hasAutoSync(app) && app.spec.syncPolicy?.automated?.prune === true && !isEmptyReleaseBlocked(app);
}

/** Without `allowEmpty`, auto-sync never prunes all resources, because a wrong path or value can render nothing. */
export function isEmptyReleaseBlocked(app: Application): boolean {
  const { prune, allowEmpty } = app.spec.syncPolicy?.automated ?? {};
  if (!prune || allowEmpty || !hasValidComparison(app)) return false;
  const resources = getManagedResources(app);
  return resources.length > 0 && resources.every(({ requiresPruning }) => requiresPruning);
}

/** Whether the sync option `name` is `false` or `confirm`. The annotation of `object` overrides the option of `app`. */
export function isDisabledBySyncOption(name: "Prune" | "Delete", app?: Application, object?: KubeObject): boolean {
  const objectOptions = object?.metadata.annotations?.["argocd.argoproj.io/sync-options"]?.split(",") ?? [];
  const options = [...objectOptions, ...(app?.spec.syncPolicy?.syncOptions ?? [])].map((option) => option.trim());
  return /=(false|confirm)$/.test(options.find((option) => option.startsWith(`${name}=`)) ?? "");
}

export function isSynced(app: Application): boolean {
  return app.status?.sync?.status === "Synced";
}

export function isHealthy(app: Application): boolean {
  return app.status?.health?.status === "Healthy";
}

export function isRefreshing(app: Application): boolean {
  return app.metadata.annotations?.[REFRESH_ANNOTATION] !== undefined;
}

/** The status refers to the current spec. The comparison itself may have failed. */
export function hasObservedSpec({ spec, status }: Application): boolean {
  const comparedTo = status?.sync?.comparedTo;
  if (!comparedTo) return false;
  return hasSameSources(comparedTo, spec) && comparedTo.destination?.namespace === spec.destination?.namespace;
}

/** `status.resources` is reliable. If Argo CD cannot load the manifests, every resource has `requiresPruning`. */
export function hasValidComparison(app: Application): boolean {
  return hasObservedSpec(app) && app.status?.sync?.status !== "Unknown";
}

/** The controller has started the operation, so the operation can be terminated. */
export function isOperationRunning(app: Application): boolean {
  return app.operation !== undefined && app.status?.operationState?.phase === "Running";
}

export function isOperationStartingOrStopping(app: Application): boolean {
  return app.operation !== undefined && !isOperationRunning(app);
}

/** While a retry runs, the status omits the error of the previous attempt. */
export function isOperationRetrying(app: Application): boolean {
  return isOperationRunning(app) && Boolean(app.status?.operationState?.retryCount) && getSyncError(app) === undefined;
}

/** The last operation is for other sources or revisions than the last comparison. */
export function isOperationSuperseded({ spec, status }: Application): boolean {
  const result = status?.operationState?.syncResult;
  const [attempted, desired] = [getRevisions(result), getRevisions(status?.sync)];
  if (!result || attempted.length === 0) return false;
  return !hasSameSources(result, spec) || (desired.length > 0 && !isDeepStrictEqual(attempted, desired));
}

export function getSyncResults(app: Application): ManagedResource[] {
  return app.status?.operationState?.syncResult?.resources ?? [];
}

export function findRunningHook(app: Application): ManagedResource | undefined {
  return getSyncResults(app).find(({ hookType, hookPhase }) => hookType && hookPhase === "Running");
}

export function getFailedResources(app: Application): ManagedResource[] {
  return getSyncResults(app).filter(
    ({ status, hookPhase }) => status === "SyncFailed" || hookPhase === "Failed" || hookPhase === "Error",
  );
}

/** No operation or refresh is pending, and Argo CD has compared the current spec since the last operation. */
export function isApplicationIdle(app: Application): boolean {
  const { operationState, reconciledAt = "" } = app.status ?? {};
  const isReconciled = reconciledAt >= (operationState?.finishedAt ?? "");
  return !app.operation && !isRefreshing(app) && hasObservedSpec(app) && isReconciled;
}

/** Hooks affect neither the sync status nor the health, so an Application with a failed migration can be Healthy. */
export function hasFailedHook(app: Application): boolean {
  return !isOperationSuperseded(app) && getFailedResources(app).some(({ hookType }) => hookType);
}

export function isApplicationReady(app: Application): boolean {
  return isApplicationIdle(app) && isSynced(app) && isHealthy(app) && !hasFailedHook(app);
}

/** A refresh of such an Application cannot find a new revision. */
export function isPinnedToCommit(app: Application): boolean {
  return getSources(app.spec).every(({ targetRevision = "" }) => /^[0-9a-f]{40}$/.test(targetRevision));
}

/** With a source hydrator, Argo CD syncs from the hydrated branch, and reports that branch as the source. */
export function getSources({ source, sources, sourceHydrator }: SourceFields): Source[] {
  if (sourceHydrator) {
    const { repoURL, path, targetBranch } = sourceHydrator.syncSource;
    return [{ repoURL: repoURL || sourceHydrator.drySource.repoURL, path, targetRevision: targetBranch }];
  }
  return sources?.length ? sources : source ? [source] : [];
}

export function getRevisions(fields: RevisionFields | undefined): string[] {
  return fields?.revisions ?? (fields?.revision ? [fields.revision] : []);
}

/** A source of `app` tracks the same branch as a source of `other`, and was compared earlier at another revision. */
export function hasOlderRevision(app: Application, other: Application): boolean {
  if ((app.status?.reconciledAt ?? "") > (other.status?.reconciledAt ?? "")) return false;
  const listRevisions = ({ spec, status }: Application): [branch: string, revision: string | undefined][] =>
    getSources(spec).map(({ repoURL, chart, targetRevision }, index) => [
      [repoURL, chart, targetRevision].join(" "),
      getRevisions(status?.sync)[index],
    ]);
  const latest = new Map(listRevisions(other));
  return listRevisions(app).some(([branch, revision]) => latest.has(branch) && latest.get(branch) !== revision);
}

/** For example `main (1a2b3c4)`. */
export function describeTargetRevision(app: Application): string {
  const targets = getSources(app.spec).map(({ targetRevision }) => targetRevision || "HEAD");
  const commits = getRevisions(app.status?.sync).map((revision) => revision.slice(0, 7));
  return `${[...new Set(targets)].join(", ")} (${[...new Set(commits)].join(", ")})`;
}

/** The redacted error of the last sync attempt, whether or not Argo CD will retry. */
export function getSyncError(app: Application): string | undefined {
  const state = app.status?.operationState;
  if (!state) return undefined;
  const hasFailed = app.operation
    ? state.phase === "Running" && state.finishedAt !== undefined
    : ["Failed", "Error"].includes(state.phase);
  if (!hasFailed) return undefined;
  const messages = getFailedResources(app).map(({ kind, name, message }) => `${kind} ${name}: ${message}`);
  return redactObjectDumps(messages.length > 0 ? messages.join("; ") : (state.message ?? state.phase));
}

/** Like `getSyncError`, but ignores the error of a superseded operation. */
export function getCurrentSyncError(app: Application): string | undefined {
  return isOperationSuperseded(app) ? undefined : getSyncError(app);
}

export function getComparisonError({ status }: Application): string | undefined {
  const condition = status?.conditions?.find(({ type }) => type === "ComparisonError" || type === "InvalidSpecError");
  return condition?.message && redactObjectDumps(condition.message);
}

export function describeApplicationStatus(app: Application): string {
  const { sync, health, operationState } = app.status ?? {};
  const detail = getComparisonError(app) ?? (app.operation ? operationState?.message : health?.message);
  const summary = `${sync?.status ?? "not compared yet"}, ${health?.status ?? "health unknown"}`;
  return detail ? `${summary}; ${redactObjectDumps(detail)}` : summary;
}

/** Memoizes `hasSameSources`. Each plan calls it several times for every Application, and most are unchanged. */
const comparisonCache = new WeakMap<SourceFields, WeakMap<SourceFields, boolean>>();

function hasSameSources(copy: SourceFields, spec: SourceFields): boolean {
  return comparisonCache
    .getOrInsertComputed(copy, () => new WeakMap())
    .getOrInsertComputed(spec, () =>
      isDeepStrictEqual(omitEmptyValues(getSources(copy)), omitEmptyValues(getSources(spec))),
    );
}

/** Argo CD omits empty values when it copies a spec to the status. In Helm values it keeps `false`, 0 and "". */
function omitEmptyValues(value: unknown, isHelmValue = false): unknown {
  if (typeof value !== "object" || value === null) return isHelmValue ? (value ?? undefined) : value || undefined;
  const entries = Object.entries(value)
    .map(([key, field]) => [key, omitEmptyValues(field, isHelmValue || key === "valuesObject")])
    .filter(([, field]) => field !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}
