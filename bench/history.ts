// `runbook history` compared with a kubectl command that prints the same records without formatting them.
import { SYSTEM_NAMESPACE } from "../kubernetes/client.ts";
import { formatSelector } from "../kubernetes/selector.ts";
import { HISTORY_LABELS, MAX_RUN_COUNT, type RunRecord } from "../reconciler/history/record.ts";
import { HistorySlot } from "../reconciler/history/slot.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { createEnvironment, RUNBOOK } from "./stack.ts";

export const runJob: Job = (scale) =>
  withSandbox({}, async ({ client }, directory) => {
    const [runIds, changeCount] = [generateNames("run", Math.min(10 * scale, MAX_RUN_COUNT)), 10 * scale];
    const { signal } = new AbortController();
    for (const id of runIds) {
      const slot = new HistorySlot(client, id);
      await slot.open(signal);
      await slot.write(buildRecord(id, changeCount), signal);
    }
    async function timeListing(...command: string[]): Promise<Sample> {
      const sample = await timeProcess(command, { cwd: directory, env: createEnvironment(directory) });
      if (!runIds.every((id) => sample.output.includes(`bench/${id}`))) throw new Error(sample.output);
      return sample;
    }
    const selection = ["-n", SYSTEM_NAMESPACE, "-l", formatSelector(HISTORY_LABELS)];
    await compareCandidates(
      `history, ${runIds.length} runs of ${changeCount} changes`,
      {
        runbook: () => timeListing(...RUNBOOK, "history"),
        "runbook --json": () => timeListing(...RUNBOOK, "history", "--json"),
      },
      { kubectl: () => timeListing("kubectl", "get", "configmaps", ...selection, "-o", "jsonpath={..data.record}") },
    );
  });

function buildRecord(id: string, changeCount: number): RunRecord {
  const time = new Date().toISOString();
  const changes = generateNames("web", changeCount).map((name) => ({
    time,
    step: `patches.${name}`,
    verb: "patch",
    object: `Deployment shop/${name}`,
    reason: "set spec.replicas",
    fields: [{ path: "spec.replicas", old: "1", new: "2" }],
  }));
  const outcome = { finishedAt: time, result: "succeeded" as const, errorCodes: [], omittedChangeCount: 0 };
  return { id, operation: "up", stack: `bench/${id}`, startedAt: time, changes, ...outcome };
}
