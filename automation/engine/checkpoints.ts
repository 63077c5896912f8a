// On a self-managed backend the engine rewrites the whole checkpoint five times for each new entry, and four times for
// each deleted one, so the time of a run is quadratic. For a large stack, the engine therefore saves the state only at
// its end. That is crash-safe if the state already has every step with an undo: a record-only run stores those steps
// first. The program verifies the condition, in pulumi/write-ahead.ts.
import { statSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { SECTIONS } from "../../components/registry.ts";
import type { Entry } from "../../config/entries.ts";
import { loadProject, readStackFile } from "../../config/project.ts";
import { RunbookError } from "../../lib/diagnostics.ts";
import { parseJson } from "../../lib/json.ts";
import { isOwnResourceType, STEP_TYPE } from "../../pulumi/stored-properties.ts";
import { getEntryName } from "../../reconciler/step.ts";
import type { EventCollector } from "./event-collector.ts";
import type { EngineResult, EngineRun, EngineVerb } from "./event-stream.ts";
import type { OperationEvent } from "./result.ts";
import { findStackFile, hasDefaultProgram } from "./stack-file.ts";
import { getBackendUrl, getStackFlags, runPulumi, type StackOptions } from "./workspace.ts";

/** Below this count of entries, and of changed entries, the checkpoints cost less than a second run of the engine. */
export const MIN_ENTRY_COUNT = 100;
const MIN_ENTRY_BYTES = 50;

export interface ExportedResource {
  type: string;
  retainOnDelete?: boolean;
  /** A replaced resource that is not deleted yet. */
  delete?: boolean;
  /** A secret `args` is an object. */
  outputs?: { name?: string; step?: string; args?: unknown };
}

export interface Attempt extends EngineResult {
  collector: EventCollector;
}

type EventListener = (event: OperationEvent) => void;

/** Reads the stack file and, only for a large stack, the state. A failed read is left for the engine to report. */
export async function shouldDeferCheckpoints(
  { verb, flags = [], hostProgram }: { verb: EngineVerb } & Pick<EngineRun, "flags" | "hostProgram">,
  options: StackOptions,
): Promise<boolean> {
  // A flag such as --target or --replace changes which resources the engine stores.
  if (verb === "preview" || hostProgram || flags.some((flag) => !/^--(message|parallel)=/.test(flag))) return false;
  try {
    const entries = await listDeferrableEntries(options);
    // Pulumi Cloud receives only the changes of each step.
    if (entries.length < MIN_ENTRY_COUNT || /^https?:/.test(await getBackendUrl(options))) return false;
    return isDeferralUseful(verb, entries, await exportResources(options));
  } catch (error) {
    if (error instanceof RunbookError) return false;
    throw error;
  }
}

/** Empty if the program may declare a resource of another provider, or create its cluster. */
async function listDeferrableEntries(options: StackOptions): Promise<Entry[]> {
  if (!options.stack && !(await hasLargeStackFile(options))) return [];
  const file = await findStackFile(options);
  if (!file || !hasDefaultProgram(file.project)) return [];
  const { sections, environment } = await readStackFile(file.project, file.path);
  const { loadStackConfig } = await import("../../config/load.ts");
  const { entries, clusterFrom } = await loadStackConfig(SECTIONS, { sections });
  return environment || clusterFrom || entries.some(({ metadata }) => "loadUpstream" in metadata) ? [] : entries;
}

/** Saves the start of a `pulumi` process that would report the selected stack. */
async function hasLargeStackFile({ cwd, configFile }: StackOptions): Promise<boolean> {
  const project = await loadProject(cwd);
  const paths = configFile ? [configFile] : project.stacks.map((stack) => project.getStackFilePath(stack));
  const minSize = MIN_ENTRY_COUNT * MIN_ENTRY_BYTES - JSON.stringify(project.sections).length;
  return paths.some((path) => (statSync(path, { throwIfNoEntry: false })?.size ?? 0) >= minSize);
}

async function exportResources({ stack, cwd, env }: StackOptions): Promise<ExportedResource[]> {
  const state = await runPulumi(["stack", "export", ...getStackFlags({ stack })], { cwd, env }).catch((error) => {
    // The operation creates a missing stack.
    if (error instanceof RunbookError && error.diagnostics[0]?.code === "engine/stack-missing") return "{}";
    throw error;
  });
  return (JSON.parse(state) as { deployment?: { resources?: ExportedResource[] } }).deployment?.resources ?? [];
}

/** A killed destroy leaves undone entries in state. That is harmless, because each undo is idempotent. */
export function isDeferralUseful(
  verb: EngineVerb,
  entries: Pick<Entry, "name" | "config" | "retain">[],
  resources: ExportedResource[],
): boolean {
  if (resources.some((resource) => resource.delete || !isOwnResourceType(resource.type))) return false;
  if (verb === "destroy") return true;
  const storedEntries = new Map(
    resources
      .filter(({ type }) => type === STEP_TYPE)
      .map((step) => [getEntryName(step.outputs?.name ?? "", step.outputs?.step ?? ""), step]),
  );
  let changedCount = 0;
  for (const { name, config, retain } of entries) {
    const stored = storedEntries.get(name);
    storedEntries.delete(name);
    // The program cannot read the stored value of `retain`.
    if (stored && Boolean(stored.retainOnDelete) !== retain) return false;
    const args = stored?.outputs?.args;
    if (!stored || (typeof args === "string" && !isDeepStrictEqual(parseJson(args), config))) changedCount++;
  }
  // A record-only run cannot keep a dropped entry.
  return changedCount === 0 || (changedCount >= MIN_ENTRY_COUNT && storedEntries.size === 0);
}

/** Repeats the operation until its steps have run, and reports the runs as one. */
export async function runWithDeferredCheckpoints(
  runAttempt: (defersCheckpoints: boolean, onEvent: EventListener) => Promise<Attempt>,
  onEvent: EventListener,
): Promise<Attempt> {
  const reportedEvents = new Set<string>();
  const forwardEvent: EventListener = (event) => {
    const isRepeatable = event.type === "plan" || event.type === "diagnostic";
    const key = isRepeatable ? JSON.stringify(event) : undefined;
    if (key === undefined || !reportedEvents.has(key)) onEvent(event);
    if (key !== undefined) reportedEvents.add(key);
  };
  const isUnfinished = ({ status, collector }: Attempt): boolean =>
    collector.writeAheadStatus === "recordOnly"
      ? status === "succeeded"
      : collector.writeAheadStatus === "checkpointsRequired" && status === "failed";

  const first = await runAttempt(true, forwardEvent);
  if (!isUnfinished(first)) return first;
  if (first.collector.writeAheadStatus === "checkpointsRequired") return runAttempt(false, forwardEvent);
  let last = await runAttempt(true, forwardEvent);
  // Another run has changed the state meanwhile.
  if (isUnfinished(last)) last = await runAttempt(false, forwardEvent);

  // Only the first run has compared the config with the previous state. The last run sees each recorded step as stored.
  const [recorded, applied] = [first.collector.result, last.collector.result];
  const recordedChanges = new Map(recorded.resources.map((change) => [change.urn, change]));
  const changes = last.status === "succeeded" ? [...recorded.resources, ...applied.resources] : applied.resources;
  const changesByUrn = new Map(changes.map((change) => [change.urn, recordedChanges.get(change.urn) ?? change]));
  applied.resources = [...changesByUrn.values()];
  if (last.status === "succeeded") applied.changes = recorded.changes;
  return last;
}
