import { setTimeout as delay } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { createObjects } from "../../sandbox/manifests.ts";
import { deleteObject } from "../support/sandbox.ts";
import { expectErrors } from "../support/steps.ts";
import {
  expectEndState,
  expectRecovery,
  IS_EXHAUSTIVE,
  isSuiteEnabled,
  runPreviewAndUp,
  sampleBySeed,
  SEED,
} from "./fault-case.ts";

/** Injects a fault into every other attempt at each write, beginning with the first. */
const injectIntoWrites = (injectFault) => () => (exchange) =>
  exchange.isWrite && Number(exchange.id.split("#")[1]) % 2 === 1 ? injectFault(exchange) : false;

/** Injects a fault into the first two watches of each query. `injectFault` gets the exchange and the watch's number, 1 or 2. */
const injectIntoWatches = (injectFault) => () => {
  const counts = new Map();
  return (exchange) => {
    const { pathname, searchParams } = exchange.url;
    const query = [pathname, searchParams.get("fieldSelector"), searchParams.get("labelSelector")].join();
    if (exchange.isWatch) counts.set(query, (counts.get(query) ?? 0) + 1);
    return exchange.isWatch && counts.get(query) <= 2 ? injectFault(exchange, counts.get(query)) : false;
  };
};

const openStream = ({ clientResponse }) => (
  clientResponse.writeHead(200, { "content-type": "application/json" }).flushHeaders(),
  clientResponse
);

/** Resets the first watch of a query as soon as it is open, and the second in the middle of its first event. */
async function resetWatch(exchange, watchNumber) {
  const [response, clientResponse] = [await exchange.forward(), openStream(exchange)];
  if (watchNumber === 1) return void clientResponse.write("{", exchange.dropConnection);
  response?.once("data", (data) => clientResponse.write(data.subarray(0, data.length >> 1), exchange.dropConnection));
  response?.once("end", exchange.dropConnection);
}

/** Faults that a run must tolerate. Each value creates an interceptor, which returns false if it injects no fault. */
const FAULTS = {
  "409 to writes": injectIntoWrites((exchange) => exchange.respond(409)),
  "429 to writes": injectIntoWrites((exchange) => exchange.respond(429, { "retry-after": "1" })),
  "500 to writes": injectIntoWrites((exchange) => exchange.respond(500)),
  "writes whose response is lost": () => async (exchange) =>
    exchange.isWrite && exchange.dropConnection(await exchange.forward()),
  "writes that fail after they took effect": () => async (exchange) =>
    exchange.isWrite && (await exchange.forward(), exchange.respond(504)),
  "429, 500 and resets to one read in ten": async () => {
    const randomValues = await fc.sample(fc.noBias(fc.nat(29)), { seed: SEED, numRuns: 10_000 });
    // The first read fails, so that a short run gets a fault too.
    randomValues.push(0);
    return (exchange) =>
      !exchange.isWrite &&
      (
        [() => exchange.respond(429), () => exchange.respond(500), exchange.dropConnection][randomValues.pop()] ??
        (() => false)
      )();
  },
  "watches that are reset": injectIntoWatches(resetWatch),
  "watches that end immediately": injectIntoWatches((exchange) => void openStream(exchange).end()),
  "410 to watches": injectIntoWatches((exchange) => exchange.respond(410)),
  "410 inside watches": injectIntoWatches(
    (exchange) =>
      void openStream(exchange).end(
        `${JSON.stringify({ type: "ERROR", object: { code: 410, message: "too old" } })}\n`,
      ),
  ),
  "watches that lag by a second": () => async (exchange) => {
    if (!exchange.isWatch) return false;
    const [response, clientResponse] = [await exchange.forward(), openStream(exchange)];
    // eslint-disable-next-line no-restricted-syntax -- The latency is the injected fault, and no assertion depends on it.
    response?.on("data", (data) => delay(1000).then(() => clientResponse.write(data)));
  },
  "an API server restart": (scenario, sandbox) => async (exchange) => {
    if (exchange.id !== `${scenario.midpointRequest} #1`) return false;
    await exchange.forward();
    await sandbox.controlPlane.processes.stop(["kube-apiserver"]);
    exchange.dropConnection();
    await sandbox.controlPlane.startApiServer();
  },
};

export async function testApiFaults(scenario, baselineRun) {
  const listApplicableFaults = (faults) =>
    Object.keys(faults).filter((name) => !(scenario.makeTargetsReady && /writes/.test(name)));
  test.for(await sampleBySeed(listApplicableFaults(FAULTS), scenario.isSlow ? 0 : 1, scenario.name))(
    "a run tolerates %s",
    async (fault, { annotate }) => {
      const sandbox = await scenario.start();
      const injectFault = await FAULTS[fault](scenario, sandbox);
      const results = [];
      const interceptor = (exchange) => {
        results.push(injectFault(exchange));
        return results.at(-1);
      };
      const { code, output } = await runPreviewAndUp(scenario, sandbox, { interceptor });
      expect(code, output).toBe(0);
      // A fault can outlast the run: the run may reach a restarted API server before the restart has been confirmed.
      const injectedFaultCount = (await Promise.all(results)).filter((result) => result !== false).length;
      await annotate(`${injectedFaultCount} faults injected`);
      expect(injectedFaultCount).toBeGreaterThan(0);
      await expectEndState(scenario, sandbox, baselineRun);
    },
  );

  const BLOCKING_FAULTS = {
    "watches that deliver no events": () => ({
      interceptor: (exchange) => void (exchange.isWatch && openStream(exchange)),
    }),
    "writes that always fail": () => ({
      interceptor: (exchange) => void (exchange.isWrite && exchange.method === "DELETE" && exchange.respond(500)),
    }),
    ...scenario.blockingFaults,
  };
  test.for(
    await sampleBySeed(
      listApplicableFaults(BLOCKING_FAULTS),
      isSuiteEnabled(scenario, "blocking faults") ? 1 : 0,
      scenario.name,
    ),
  )("with %s, a run fails with a timeout", async (stall) => {
    const sandbox = await scenario.start();
    const { interceptor, clearFault } = await BLOCKING_FAULTS[stall](sandbox);
    const result = await runPreviewAndUp(scenario, sandbox, {
      interceptor,
      overrides: { timeout: scenario.shortTimeout ?? "4s" },
    });
    expectErrors(result, "run/timeout", "Last seen: ");
    await clearFault?.();
    await expectRecovery(scenario, sandbox, baselineRun);
  });

  test.runIf(scenario.recreatedObjects && (IS_EXHAUSTIVE || !scenario.isSlow))(
    "an object that is recreated under the same name just before its deletion survives",
    () => expectRecreatedObjectsSurvive(scenario),
  );
}

export async function expectRecreatedObjectsSurvive(scenario) {
  const sandbox = await scenario.start();
  const recreated = [];
  const interceptor = async (exchange) => {
    const manifest = exchange.id?.endsWith("#1") && scenario.recreatedObjects[exchange.requestName];
    if (!manifest) return;
    const ref = { apiVersion: manifest.apiVersion, kind: manifest.kind, ...manifest.metadata };
    // Argo CD may have pruned it a moment earlier.
    await deleteObject(sandbox, ref).catch((error) => expect(error.status).toBe(404));
    await createObjects(sandbox.client, manifest);
    recreated.push([ref, (await sandbox.client.get(ref)).metadata.uid]);
  };
  await runPreviewAndUp(scenario, sandbox, {
    interceptor,
    overrides: scenario.isSlow ? { timeout: scenario.shortTimeout } : {},
  });
  for (const [ref, uid] of recreated)
    expect((await sandbox.client.get(ref))?.metadata.uid, `${getDisplayName(ref)} must survive`).toBe(uid);
  expect(recreated).toHaveLength(Object.keys(scenario.recreatedObjects).length);
}
