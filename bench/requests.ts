// What a run costs on a distant or a large cluster: serial round trips, requests for each entry, and downloaded bytes.
import { randomBytes } from "node:crypto";
import { NAMESPACE, SECRET } from "../kubernetes/kinds.ts";
import { buildManifest, createObjects, type Manifest } from "../sandbox/manifests.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample } from "./measure.ts";
import { describeRoundTrips, describeVolume, findSerialExchanges, startRequestTrace } from "./request-trace.ts";
import { buildSectionCases, waitForRollouts } from "./section-cases.ts";
import { settings } from "./settings.ts";
import { type Sections, Stack } from "./stack.ts";

const LATENCY_MS = 100;
/** 535 kB in base64. */
const RELEASE_BYTES = 400_000;

export const runJob: Job = (scale) =>
  withSandbox({}, async ({ client, controlPlane }, directory) => {
    async function traceRun(verb: "preview" | "up", sections: Sections, latencyMs: number): Promise<Sample> {
      const stack = await Stack.create(directory, "runbook", sections);
      using trace = await startRequestTrace(controlPlane, latencyMs);
      const sample = await stack.run(verb, { measuresMemory: verb === "preview" });
      const exchanges = trace.takeExchanges();
      const serial = new Set(findSerialExchanges(exchanges));
      for (const exchange of settings.verbose ? exchanges : []) {
        const offsetMs = (exchange.startedAt - (exchanges[0]?.startedAt ?? 0)).toFixed(0);
        console.log(`    ${serial.has(exchange) ? "*" : " "} ${offsetMs} ms ${exchange.description}`);
      }
      const notes = [describeVolume(exchanges), latencyMs > 0 && describeRoundTrips(exchanges), sample.note];
      return { ...sample, note: notes.filter(Boolean).join("; ") };
    }

    let runCount = 0;
    async function tracePatches(entryCount: number, latencyMs: number): Promise<Sample> {
      const namespace = `run-${runCount++}`;
      const { objects, entries } = buildSectionCases(namespace, entryCount).patches;
      await createObjects(client, buildManifest(NAMESPACE, namespace), ...objects);
      await waitForRollouts(client);
      return traceRun("up", { patches: entries }, latencyMs);
    }

    await compareCandidates(`up of ${3 * scale} patches, ${LATENCY_MS} ms of latency`, {
      runbook: () => tracePatches(3 * scale, LATENCY_MS),
    });
    await compareCandidates(`up of ${30 * scale} patches`, { runbook: () => tracePatches(30 * scale, 0) });
    if (scale > 1) return;

    const namespace = "releases";
    let creation: Promise<unknown> | undefined;
    await compareCandidates("preview of absent, 200 Helm release Secrets", {
      async runbook() {
        const buildSecrets = (): Manifest[] =>
          generateNames(`${namespace}/sh.helm.release.v1.shop`, 200).map(buildReleaseSecret);
        await (creation ??= createObjects(client, buildManifest(NAMESPACE, namespace), ...buildSecrets()));
        return traceRun("preview", { absent: { releases: { kind: "Secret", namespace, selector: "owner=helm" } } }, 0);
      },
    });
  });

function buildReleaseSecret(path: string): Manifest {
  const data = { release: randomBytes(RELEASE_BYTES).toString("base64") };
  return buildManifest(SECRET, path, { metadata: { labels: { owner: "helm" } }, type: "helm.sh/release.v1", data });
}
