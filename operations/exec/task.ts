// The step `exec`: a command in each selected pod, one pod at a time.
import { parseSection } from "../../config/schema.ts";
import { ApiError } from "../../kubernetes/api-error.ts";
import type { Client } from "../../kubernetes/client.ts";
import { isPodFinished, POD } from "../../kubernetes/kinds.ts";
import { getDisplayName, getObjectRef, isTerminating } from "../../kubernetes/objects.ts";
import { formatSelector } from "../../kubernetes/selector.ts";
import { createError } from "../../lib/diagnostics.ts";
import type { Action } from "../../reconciler/change.ts";
import { createDeferrableError, type PlanDiagnostic } from "../../reconciler/plan.ts";
import {
  applyInvocation,
  type Invocation,
  type InvocationState,
  isStartState,
  planInvocations,
} from "../command/invocations.ts";
import { buildScript } from "../command/script.ts";
import { formatCommand } from "../command/task.ts";
import { listStatuses, type Pod } from "../job/pods.ts";
import type { Task, TaskContext, TaskPlan } from "../task.ts";
import { execSchema, type ExecSpec } from "./schema.ts";

interface ExecState extends InvocationState {
  /** The run ignores pods that are newer than its first selection, such as the replacement of a pod that it ended. */
  selection?: { runId: string; newestTimestamp: string };
}

interface ExecObservation {
  client: Client;
  /** Sorted by name, without finished and terminating pods. */
  pods: Pod[];
}

type Context = TaskContext<ExecState>;

const DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container";
/** Keeps the state below 6 kB. */
const MAX_POD_COUNT = 500;
const KEY_LENGTH = 8;

export const execTask: Task<ExecSpec, ExecObservation, ExecState, Invocation> = {
  resolve: (config, { entry }) => parseSection(entry, execSchema, config),
  describe: (spec) => `run a command in ${describeSelection(spec)}`,

  async observe({ namespace, name, selector, node }, cache) {
    const labelQuery = typeof selector === "string" ? { selector } : { labels: selector };
    const pods = (await cache.list<Pod>({ ...POD, namespace, name, ...labelQuery }))
      .filter((pod) => !isPodFinished(pod) && !isTerminating(pod) && (!node || pod.spec.nodeName === node))
      .toSorted((first, second) => first.metadata.name.localeCompare(second.metadata.name, "en", { numeric: true }));
    return { client: cache.client, pods };
  },

  plan(spec, observation, context) {
    const text = `run the command of ${context.entry} in ${describeSelection(spec)}, as earlier steps leave them`;
    const allowance = { scope: getScope(context), text, isOnlyIfDeferred: true };
    return { ...planExec(spec, observation, context), allowances: [allowance] };
  },

  apply: applyInvocation,
  isStartState,
};

function planExec(
  spec: ExecSpec,
  { client, pods }: ExecObservation,
  context: Context,
): TaskPlan<ExecState, Invocation> {
  const { state, history } = context;
  const timestamps = pods.map(({ metadata }) => metadata.creationTimestamp);
  const selection =
    state?.selection?.runId === history.runId
      ? state.selection
      : { runId: history.runId, newestTimestamp: timestamps.toSorted().at(-1) ?? "" };
  const succeeded = new Set(state?.succeeded);
  const candidates = pods.filter(
    (pod) => pod.metadata.creationTimestamp <= selection.newestTimestamp && !succeeded.has(getKey(pod)),
  );
  const getPriority = (pod: Pod): number => (getKey(pod) === state?.started?.key ? 2 : Number(isRunning(spec, pod)));
  const targets = candidates
    .toSorted((first, second) => getPriority(second) - getPriority(first))
    .slice(0, Math.max((spec.maxPods ?? Infinity) - succeeded.size, 0));
  const actions = targets.map((pod) => buildAction(spec, pod, client, context));
  const plan = planInvocations(actions, spec, "exec/failed", context);
  if (plan.diagnostics) return plan;

  const diagnostics = checkTargets(spec, targets, plan.state, context);
  if (diagnostics.length > 0) return { actions: actions.map((action) => ({ ...action, isDue: false })), diagnostics };
  const waits = targets
    .filter((pod) => !isRunning(spec, pod) && !plan.state.succeeded.includes(getKey(pod)))
    .map((pod) => ({ object: getDisplayName(pod), state: `container ${getContainer(spec, pod)} is not running` }));
  return { ...plan, state: { ...plan.state, selection }, waits };
}

function checkTargets(spec: ExecSpec, pods: Pod[], { succeeded }: InvocationState, context: Context): PlanDiagnostic[] {
  const { entry, isSecret } = context;
  if (spec.command && isSecret) {
    const message = `${entry}.command would be written to the API server's audit log, and the entry has a secret.`;
    return [createError("exec/secret-in-arguments", message, "Use run, which is sent on standard input.", entry)];
  }
  if (pods.length + succeeded.length === 0) {
    const message = `${entry} selects no active pod: ${describeSelection(spec)}.`;
    return [createDeferrableError("target/not-found", message, "Correct the selection, or start the pods.", entry)];
  }
  if (pods.length > MAX_POD_COUNT) {
    const message = `${entry} selects ${pods.length} pods, and the limit is ${MAX_POD_COUNT}.`;
    return [createError("exec/too-many-pods", message, "Narrow the selector, or use forEach.", entry)];
  }
  return pods.flatMap((pod) => {
    const names = [...pod.spec.containers, ...(pod.spec.initContainers ?? [])].map(({ name }) => name);
    if (names.includes(getContainer(spec, pod))) return [];
    const message = `${getDisplayName(pod)} has no container ${getContainer(spec, pod)}.`;
    const hint = `Set ${entry}.container to one of: ${names.join(", ")}.`;
    return createDeferrableError("target/not-found", message, hint, getDisplayName(pod));
  });
}

function buildAction(spec: ExecSpec, pod: Pod, client: Client, context: Context): Action<Invocation> {
  const { run = "", command } = spec;
  const container = getContainer(spec, pod);
  const env = { ...spec.env, ...context.environment };
  const start: Invocation["start"] = (onOutput, signal) => {
    // Standard input keeps the script and its variables out of the URL, and so out of the audit log.
    const stdin = command ? undefined : `${buildScript({ run, env }, undefined, true)}exit\n`;
    return client
      .exec(getObjectRef(pod), { container, command: command ?? ["sh", "-s"], stdin, onOutput }, signal)
      .catch((error: unknown) => {
        if (!(error instanceof ApiError)) throw error;
        return { hasNotStarted: true, error: error.reason };
      });
  };
  const description = `The command of ${context.displayName} in ${getDisplayName(pod)}`;
  return {
    verb: "run",
    // The commands of several steps and items in one pod are distinct changes.
    object: `${context.displayName} in ${getDisplayName(pod)}`,
    uid: pod.metadata.uid,
    reason: `command ${formatCommand(command ?? run, context.isSecret)} in container ${container}`,
    scope: getScope(context),
    values: { run, command, env, container },
    // A WebSocket handshake is a GET request. Newer API servers also require `create`.
    requiredAccess: ["get", "create"].map((verb) => ({ ...getObjectRef(pod), verb, subresource: "exec" })),
    isDue: isRunning(spec, pod),
    change: { key: getKey(pod), description, start },
  };
}

function describeSelection({ namespace, name, selector, node, maxPods }: ExecSpec): string {
  const pods = name ? `Pod ${namespace}/${name}` : `the pods ${formatSelector(selector)} in ${namespace}`;
  return `${maxPods ? `${maxPods} of ` : ""}${pods}${node ? ` on ${node}` : ""}`;
}

function getContainer({ container }: ExecSpec, { metadata, spec }: Pod): string {
  const annotated = spec.containers.find(({ name }) => name === metadata.annotations?.[DEFAULT_CONTAINER_ANNOTATION]);
  return container ?? (annotated ?? spec.containers[0])?.name ?? "";
}

function isRunning(spec: ExecSpec, pod: Pod): boolean {
  return listStatuses(pod).some(({ name, state }) => name === getContainer(spec, pod) && state?.running);
}

function getKey({ metadata }: Pod): string {
  return metadata.uid.slice(0, KEY_LENGTH);
}

function getScope({ entry }: Context): string {
  return `run the command of ${entry}`;
}
