// `runbook wait` runs the steps of gates directly in the reconciler, without the Pulumi engine or a stack.
import { setFlagsFromString } from "node:v8";
import { loadStep, SECTIONS } from "../../components/registry.ts";
import type { Entry } from "../../config/entries.ts";
import { Client } from "../../kubernetes/client.ts";
import { getApiGroup, type KubeObject } from "../../kubernetes/objects.ts";
import { createError, getDiagnostics, RunbookError } from "../../lib/diagnostics.ts";
import type { WaitSpec } from "../../operations/wait/resolve.ts";
import { type WaitObservation, waitStep } from "../../operations/wait/step.ts";
import { formatProgressEvent } from "../../reconciler/format.ts";
import { RunLease } from "../../reconciler/lease.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import { reconcile } from "../../reconciler/reconciler.ts";
import type { AnyStep, Step } from "../../reconciler/step.ts";
import {
  buildGateConfig,
  COMMAND_ENTRY,
  DEFAULT_TIMEOUT,
  type Flags,
  parseTimeoutFlag,
  readGatesFile,
  translateToFlags,
} from "./wait-flags.ts";

const INTERRUPTED_EXIT_CODE = 130;

export async function runWaitCommand(targets: string[], flags: Flags): Promise<number> {
  // On a large machine, V8 would let the garbage of long lists grow to several times the live heap.
  setFlagsFromString("--heap-growing-percent=50");
  const interruption = new AbortController();
  process.once("SIGINT", () =>
    interruption.abort(new RunbookError(createError("run/interrupted", "The wait was interrupted.", "Run it again."))),
  );
  try {
    await runGates(targets, flags, interruption.signal);
    return 0;
  } catch (error) {
    const translated = new RunbookError(...getDiagnostics(error).map(translateToFlags));
    if (!interruption.signal.aborted) throw translated;
    console.error(translated.message);
    return INTERRUPTED_EXIT_CODE;
  }
}

async function runGates(targets: string[], flags: Flags, signal: AbortSignal): Promise<void> {
  const { kubeconfig, context, gates, json } = flags;
  const timeout = flags.timeout === undefined ? undefined : parseTimeoutFlag(flags.timeout);
  const sections = gates === undefined ? undefined : await readGatesFile(gates, targets, flags);
  const client = await Client.connect({ kubeconfig, context, allowCurrentContext: true });
  const entries = sections
    ? await loadEntries(sections)
    : [{ section: "gates", name: COMMAND_ENTRY, config: buildGateConfig(targets, flags, client.namespace), after: [] }];
  const resolvedEntries = await Promise.all(
    entries.map(async (entry) => {
      const { step, resolveArgs } = await loadStep(`${entry.section}.main`);
      const args = await resolveArgs(entry.name, entry.config, { isSecret: false });
      return { ...entry, step, args: { ...args, timeout: timeout || (sections ? args.timeout : DEFAULT_TIMEOUT) } };
    }),
  );

  // A gate acquires no Lease, and a user of one namespace may not read the cluster's id.
  const session = { client, lease: new RunLease(client), clusterId: "" };
  const runs = new Map<string, Promise<void>>();
  // The initial keys keep the JSON output in the order of the entries.
  const outputsByEntry = new Map<string, object>(entries.map(({ name }) => [name, {}]));
  const runEntry = async ({ name, step, args, after }: (typeof resolvedEntries)[number]): Promise<void> => {
    await Promise.all(after.flatMap((predecessor) => runs.get(predecessor) ?? []));
    let readyNames = [name];
    const gateStep = sections ? step : createKubectlStep(targets, (names) => (readyNames = names));
    const outputs = await reconcile(timeout === "" ? failOnWaits(gateStep) : gateStep, args, {
      session,
      name,
      allowedChanges: [],
      signal,
      onProgress: (event) => console.error(`${sections ? `${name}: ` : ""}${formatProgressEvent(event)}`),
    });
    outputsByEntry.set(name, { ...outputs, secrets: undefined });
    if (!json) console.log(readyNames.map((object) => `${object} condition met`).join("\n"));
  };
  for (const entry of resolvedEntries) runs.set(entry.name, runEntry(entry));

  const results = await Promise.allSettled(runs.values());
  // An entry fails with the same error as its failed predecessor.
  const errors = new Set(results.flatMap((result): unknown => (result.status === "rejected" ? result.reason : [])));
  if (errors.size > 0) throw new RunbookError(...[...errors].flatMap(getDiagnostics));
  if (json) console.log(JSON.stringify({ result: "succeeded", outputs: Object.fromEntries(outputsByEntry) }));
}

/** Returns the entries of `sections`, each after its predecessors. */
async function loadEntries(sections: Record<string, unknown>): Promise<Entry[]> {
  const { loadStackConfig } = await import("../../config/load.ts");
  const { entries, diagnostics } = await loadStackConfig(SECTIONS, { sections });
  if (diagnostics.length > 0) throw new RunbookError(...diagnostics);
  return entries;
}

/** For `--timeout=0`, which checks once. */
function failOnWaits(step: AnyStep): AnyStep {
  const error = createError("run/timeout", "The condition is not met, and --timeout is 0.", "Increase --timeout.");
  return {
    ...step,
    plan(...inputs) {
      const plan = step.plan(...inputs);
      return mergePlans(plan, { diagnostics: plan.waits.length > 0 ? [error] : [] });
    },
  };
}

/**
 * As in kubectl, a wait for deletion applies only to the objects of the first observation, and not to a replacement with
 * the same name. `onObserved` receives the names of the observed objects in kubectl's format.
 */
function createKubectlStep(targets: string[], onObserved: (names: string[]) => void): Step<WaitSpec, WaitObservation> {
  let pinnedSpec: WaitSpec | undefined;
  return {
    ...waitStep,
    async observe(spec, cache, history) {
      const observation = await waitStep.observe(pinnedSpec ?? spec, cache, history);
      const { checkResults } = observation;
      const targetUids = checkResults.flatMap(({ members }) => members.map(({ metadata }) => metadata.uid));
      pinnedSpec ??= { ...spec, checks: spec.checks.map((check) => ({ ...check, targetUids })) };
      const names = checkResults.flatMap(({ members }) => members.map(formatKubectlName));
      onObserved(names.length > 0 ? names : [targets.join(" ")]);
      return observation;
    },
  };
}

function formatKubectlName(object: KubeObject): string {
  return `${[object.kind.toLowerCase(), getApiGroup(object)].filter(Boolean).join(".")}/${object.metadata.name}`;
}
