// `runbook wait` compared with `kubectl wait` and KubeOne's poll, on an API server without controllers.
import { writeFileSync } from "node:fs";
import { createServer, request } from "node:https";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { Client } from "../kubernetes/client.ts";
import { POD } from "../kubernetes/kinds.ts";
import { type Condition, findStatusCondition, type KubeObject } from "../kubernetes/objects.ts";
import { ControlPlane } from "../sandbox/control-plane.ts";
import { listenOnLoopback, LOOPBACK } from "../sandbox/processes.ts";
import { addLatency } from "./latency.ts";
import {
  compareCandidates,
  type Job,
  isSelected,
  type ProcessSample,
  timeProcess,
  timeTask,
  withTemporaryDirectory,
} from "./measure.ts";
import { createPods, markPodsReady } from "./pods.ts";
import { getPercentile } from "./report.ts";
import { settings } from "./settings.ts";
import { createEnvironment, RUNBOOK } from "./stack.ts";

/** Waits until the pods of `app` are ready. */
type Waiter = (
  app: string,
  kubeconfig: string,
  measuresMemory?: boolean,
) => Promise<Omit<ProcessSample, "output" | "startedAt">>;

const POLL = { name: "KubeOne's poll", ms: 5000 };
const SAMPLE_COUNT = 40;
const IDLE_SECONDS = 30;

const createCommandWaiter =
  (...command: string[]): Waiter =>
  (app, KUBECONFIG, measuresMemory) =>
    timeProcess([...command, "wait", "pods", `--selector=app=${app}`, "--for=condition=Ready", "--timeout=10m"], {
      env: { ...createEnvironment(join(KUBECONFIG, "..")), KUBECONFIG },
      measuresMemory,
    });

/** A port of one of KubeOne's three waits, in this process. */
const pollPods: Waiter = async (app, kubeconfig) => {
  const client = await Client.connect({ kubeconfig });
  const sample = await timeTask(async () => {
    let pods: (KubeObject & { status: { conditions?: Condition[] } })[];
    do {
      await delay(POLL.ms);
      pods = (await client.list<(typeof pods)[number]>({ ...POD, labels: { app } })).items;
    } while (pods.length === 0 || pods.some((pod) => findStatusCondition(pod, "Ready")?.status !== "True"));
  });
  return { ...sample, lastOutputAt: performance.now() };
};

const WAITERS = {
  runbook: createCommandWaiter(...RUNBOOK),
  kubectl: createCommandWaiter("kubectl"),
  [POLL.name]: pollPods,
};

export const runJob: Job = (scale) =>
  withTemporaryDirectory(async (directory) => {
    const controlPlane = await ControlPlane.create(directory);
    await using cleanup = new AsyncDisposableStack();
    cleanup.defer(() => controlPlane.processes.stop());
    controlPlane.startEtcd();
    await controlPlane.startApiServer();
    await addLatency(controlPlane, settings.latency);
    if (scale === 1) await measureEndToEnd(controlPlane, 1);
    await measureEndToEnd(controlPlane, 50 * scale);
    const measurements: Record<string, typeof measureMemory> =
      scale === 1 ? { latency: measureLatency, idle: measureIdleRequests } : { memory: measureMemory };
    for (const [name, measure] of Object.entries(measurements)) if (isSelected(name)) await measure(controlPlane);
  });

async function measureEndToEnd(controlPlane: ControlPlane, count: number): Promise<void> {
  const [title, app] = [`Waiting for ${count} ready pods`, `ready${count}`];
  if (!Object.keys(WAITERS).some((name) => isSelected(title, name))) return;
  await createPods(controlPlane.client, app, count);
  await markPodsReady(controlPlane.client, app, count);
  const kubeconfig = controlPlane.getKubeconfigPath("operator");
  await compareCandidates(
    title,
    { runbook: () => WAITERS.runbook(app, kubeconfig) },
    { kubectl: () => WAITERS.kubectl(app, kubeconfig), [POLL.name]: () => pollPods(app, kubeconfig) },
  );
}

/** Measures from just before the status update until the waiter prints its result. */
async function measureLatency(controlPlane: ControlPlane): Promise<void> {
  console.log(`\nDetection latency, ${SAMPLE_COUNT} times`);
  for (const [index, [name, wait]] of Object.entries(WAITERS).entries()) {
    const takeSample = async (sampleIndex: number): Promise<number> => {
      const app = `late${index}x${sampleIndex}`;
      await createPods(controlPlane.client, app, 1);
      const waiting = wait(app, controlPlane.getKubeconfigPath("operator"));
      // Spreads the status updates evenly over the poll interval.
      await delay(600 + (name === POLL.name ? (POLL.ms * sampleIndex) / SAMPLE_COUNT : 0));
      const readyAt = performance.now();
      await markPodsReady(controlPlane.client, app, 1);
      return (await waiting).lastOutputAt - readyAt;
    };
    const samples: Promise<number>[] = [];
    for (let sampleIndex = 0; sampleIndex < SAMPLE_COUNT; sampleIndex++) {
      samples.push(takeSample(sampleIndex));
      if (name !== POLL.name) await samples[sampleIndex];
    }
    const times = await Promise.all(samples);
    console.log(
      `  ${name}: median ${getPercentile(times).toFixed(0)} ms, p95 ${getPercentile(times, 0.95).toFixed(0)} ms`,
    );
  }
}

/** Counts requests at a proxy, from 3 s after the start. */
async function measureIdleRequests(controlPlane: ControlPlane): Promise<void> {
  console.log(`\nRequests in ${IDLE_SECONDS} s without a change`);
  await createPods(controlPlane.client, "idle", 1);
  const runs = Object.entries(WAITERS).map(async ([name, wait], index) => {
    const urls: string[] = [];
    const proxy = createServer(controlPlane.tls, (clientRequest, clientResponse) => {
      const { url: path = "", headers } = clientRequest;
      urls.push(path);
      request(
        { host: LOOPBACK, port: controlPlane.ports.api, path, headers, ca: controlPlane.tls.cert },
        (response) => {
          clientResponse.writeHead(response.statusCode ?? 502, response.headers).flushHeaders();
          response.on("error", () => clientResponse.destroy()).pipe(clientResponse);
        },
      ).end();
    });
    const kubeconfig = join(controlPlane.directory, `counted-${index}`);
    writeFileSync(kubeconfig, controlPlane.renderKubeconfig("operator", await listenOnLoopback(proxy)));
    const waiting = wait("idle", kubeconfig);
    await delay(3000);
    urls.length = 0;
    await delay(IDLE_SECONDS * 1000);
    const renewals = urls.filter((url) => url.includes("watch=true")).length;
    console.log(`  ${name}: ${urls.length - renewals} reads, ${renewals} watch renewals`);
    await waiting;
    proxy.close().closeAllConnections();
  });
  await delay(IDLE_SECONDS * 1000 + 4000);
  await Promise.all([markPodsReady(controlPlane.client, "idle", 1), ...runs]);
}

/** The worst case: every pod becomes ready during the watch. At its request rate, kubectl would take over half an hour. */
async function measureMemory(controlPlane: ControlPlane): Promise<void> {
  const count = 10_000;
  await createPods(controlPlane.client, "large", count);
  const waiting = WAITERS.runbook("large", controlPlane.getKubeconfigPath("operator"), true);
  await markPodsReady(controlPlane.client, "large", count);
  console.log(`\nPeak memory while ${count} pods become ready\n  runbook: ${(await waiting).note}`);
}
