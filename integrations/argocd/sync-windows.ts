// Evaluates the sync windows of AppProjects. A closed window blocks the run, even if the window allows manual syncs.
import { matchesGlob } from "node:path";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, getNamespacedName } from "../../kubernetes/objects.ts";
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import {
  type Application,
  getSyncError,
  hasFailedHook,
  hasValidComparison,
  isOperationRunning,
  isOperationSuperseded,
  isSynced,
} from "./application.ts";
import { isBlockedBySyncWindow } from "./messages.ts";
import { createProjectReader, getProjectName, type SyncWindow } from "./projects.ts";
import type { RootCause, SyncRepair } from "./repairs.ts";
import type { ApplicationNode, ApplicationTree } from "./tree.ts";

/** The Applications that need a sync and may not be synced now, by `namespace/name`. */
export interface SyncWindowStatus {
  /** The value explains why the window is closed. */
  closed: Map<string, string>;
  /** The value is the display name of the AppProject or ConfigMap that cannot be read. */
  unreadable: Map<string, string>;
}

/** Argo CD accepts exactly five cron fields, and Go's duration units. */
const SCHEDULE = /^\s*(\S+\s+){4}\S+\s*$/;
const DURATION = /^([\d.]+(h|m|s|ms))+$/;

export async function observeSyncWindows(cache: ObjectCache, nodes: ApplicationNode[]): Promise<SyncWindowStatus> {
  const apps = nodes.map(({ app }) => app).filter(needsSync);
  const status: SyncWindowStatus = { closed: new Map(), unreadable: new Map() };
  if (apps.length === 0) return status;
  const readProjects = await createProjectReader(cache);
  for (const app of apps) {
    const { projects, unreadableRef } = await readProjects(app);
    if (unreadableRef) status.unreadable.set(getNamespacedName(app), getDisplayName(unreadableRef));
    const windows = projects.flatMap(({ spec }) => spec?.syncWindows ?? []);
    const reason = await explainClosedWindow(windows, app, cache.now());
    const names = projects.filter(({ spec }) => spec?.syncWindows?.length).map(getDisplayName);
    if (reason) status.closed.set(getNamespacedName(app), `${reason} in ${names.join(" or ")}`);
  }
  return status;
}

/** Undefined if `windows` allow a sync of `app` at `now`. An invalid window counts as closed. */
export async function explainClosedWindow(
  windows: SyncWindow[],
  app: Application,
  now: number,
): Promise<string | undefined> {
  const matching = windows.filter((window) => matchesApplication(window, app));
  const active: SyncWindow[] = [];
  for (const window of matching) {
    const isActive = await isWindowActive(window, now);
    if (isActive === undefined) return `the sync window ${describeWindow(window)} cannot be parsed`;
    if (isActive) active.push(window);
  }
  const denyWindow = active.find(({ kind }) => kind === "deny");
  if (denyWindow) return `the deny window ${describeWindow(denyWindow)} is active`;
  const allowWindows = matching.filter(({ kind }) => kind === "allow");
  if (allowWindows.length === 0 || active.some(({ kind }) => kind === "allow")) return undefined;
  return `no allow window (${allowWindows.map(describeWindow).join("; ")}) is active`;
}

/** Undefined if the schedule, the duration or the time zone is invalid. */
async function isWindowActive(
  { schedule = "", duration = "", timeZone }: SyncWindow,
  now: number,
): Promise<boolean | undefined> {
  const durationMs = DURATION.test(duration) ? toMilliseconds(duration) : NaN;
  if (!SCHEDULE.test(schedule) || Number.isNaN(durationMs)) return undefined;
  const { CronExpressionParser } = await import("cron-parser");
  try {
    const starts = CronExpressionParser.parse(schedule, { currentDate: now - durationMs, tz: timeZone || "UTC" });
    return starts.next().getTime() < now;
  } catch {
    return undefined;
  }
}

function describeWindow({ schedule, duration, timeZone = "UTC" }: SyncWindow): string {
  return `"${schedule}" for ${duration}, ${timeZone}`;
}

export function planSyncWindows(
  windows: SyncWindowStatus | undefined,
  tree: ApplicationTree,
  { acceptUnknownSyncWindows }: { acceptUnknownSyncWindows: string[] },
): Plan & SyncRepair {
  const diagnostics: Diagnostic[] = [];
  const causes: RootCause[] = [];
  const blockers = new Map<Application, string>();
  for (const node of tree.nodes) {
    const { app } = node;
    const object = getDisplayName(app);
    const project = getProjectName(app);
    const unreadable = windows?.unreadable.get(getNamespacedName(app));
    if (unreadable && acceptUnknownSyncWindows.includes(project)) {
      const message = `${unreadable} cannot be read, so some sync windows of AppProject ${project} were not checked.`;
      diagnostics.push(createWarning("argocd/sync-window-unreadable", message, undefined, `AppProject ${project}`));
    } else if (unreadable) {
      const message = `${object} needs a sync, and its sync windows are unknown: this identity cannot read ${unreadable}.`;
      const hint = `Grant get on ${unreadable}, or list ${project} under acceptUnknownSyncWindows.`;
      diagnostics.push(createError("argocd/sync-window-unreadable", message, hint, object));
      blockers.set(app, "the sync windows cannot be read");
    }

    const reportedReason = isWaitingForWindow(app) && "Argo CD reports that a window blocks the sync";
    const reason = windows?.closed.get(getNamespacedName(app)) ?? (unreadable && reportedReason);
    if (!reason || !node.hasCurrentSpec) continue;
    const hint = "Run again when the window is open.";
    const message = `${object} needs a sync, and its sync window is closed: ${reason}.`;
    diagnostics.push(createError("argocd/sync-window-closed", message, hint, object));
    causes.push({ topic: "sync window", object: reason, blockedNode: node, text: `its sync window: ${reason}`, hint });
    blockers.set(app, "the sync window is closed");
  }
  return { ...mergePlans({ diagnostics }), getSyncBlocker: (app) => blockers.get(app), causes };
}

function isWaitingForWindow(app: Application): boolean {
  return app.operation !== undefined && isBlockedBySyncWindow(app.status?.operationState?.message);
}

/** A running sync without an error needs no new sync. Argo CD enforces the windows for the running one. */
function needsSync(app: Application): boolean {
  if (!app.operation) return (hasValidComparison(app) && !isSynced(app)) || hasFailedHook(app);
  if (!isOperationRunning(app)) return false;
  return isOperationSuperseded(app) || getSyncError(app) !== undefined || isWaitingForWindow(app);
}

function matchesApplication(window: SyncWindow, { metadata, spec }: Application): boolean {
  const { namespace, server, name } = spec.destination ?? {};
  // In Argo CD's glob patterns, `/` is not a separator.
  const matchesPattern = (value: string | undefined, pattern: string): boolean =>
    pattern === "*" || (value ? matchesGlob(value.replaceAll("/", "_"), pattern.replaceAll("/", "_")) : false);
  const selectors = [
    { patterns: window.applications, values: [metadata.name] },
    { patterns: window.namespaces, values: [namespace] },
    { patterns: window.clusters, values: [server, name] },
  ];
  const results = selectors.flatMap(({ patterns, values }) =>
    patterns?.length ? patterns.some((pattern) => values.some((value) => matchesPattern(value, pattern))) : [],
  );
  return window.andOperator ? results.length > 0 && results.every(Boolean) : results.some(Boolean);
}
