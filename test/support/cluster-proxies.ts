// Real nginx and HAProxy that follow a sandbox's API server, and a client that sends requests without pause.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { DEPLOYMENT, INGRESS, NAMESPACE, SECRET, SERVICE } from "../../kubernetes/kinds.ts";
import { getActualFields } from "../../sandbox/data-plane/case-file.ts";
import { sendRequest } from "../../sandbox/data-plane/client.ts";
import { followCluster } from "../../sandbox/data-plane/haproxy/follower.ts";
import { CONTROLLER_NAMESPACE } from "../../sandbox/data-plane/haproxy/options.ts";
import { startNginx } from "../../sandbox/data-plane/nginx/index.ts";
import { isInNetworkNamespace } from "../../sandbox/data-plane/upstreams.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { runSimulator } from "../../sandbox/simulator.ts";

const ENDPOINT_SLICE = { apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice" };

/** nginx stops when the Deployment `deploymentRef` is deleted. */
export async function startNginxInCluster({ client }, upstreams, deploymentRef) {
  const nginx = await startNginx([], { hosts: upstreams.hosts });
  const abort = new AbortController();
  let stopped;
  const stopNginx = () => (stopped ??= nginx.stop());
  const simulateController = async (cache) => {
    if (!(await cache.get({ ...DEPLOYMENT, ...deploymentRef }))) return stopNginx();
    const objects = (await Promise.all([INGRESS, SERVICE, SECRET].map((kind) => cache.list(kind)))).flat();
    await nginx.update([...objects, ...upstreams.buildEndpointSlices(objects)]);
  };
  const simulation = runSimulator(client, simulateController, abort.signal);
  return {
    ...nginx,
    async stop() {
      abort.abort();
      await simulation;
      await stopNginx();
    },
  };
}

/** `configMaps` has the values of the controller's flags. */
export async function startHAProxyInCluster(sandbox, upstreams, configMaps) {
  const buildEndpointSlices = (objects) => upstreams.buildEndpointSlices(objects);
  // The real controller reads EndpointSlices from the API server, which accepts the addresses of the network namespace.
  if (isInNetworkNamespace())
    sandbox.startSimulators(async (cache) => {
      for (const slice of buildEndpointSlices(await cache.list(SERVICE)))
        if (!(await cache.get({ ...ENDPOINT_SLICE, ...slice.metadata, labels: undefined })))
          await cache.write({ verb: "create", ref: { ...ENDPOINT_SLICE, ...slice.metadata }, body: slice });
    });
  const directory = join(sandbox.controlPlane.directory, "haproxy");
  mkdirSync(directory);
  await createObjects(sandbox.client, buildManifest(NAMESPACE, CONTROLLER_NAMESPACE));
  return followCluster(sandbox.controlPlane, directory, { configMaps, hosts: upstreams.hosts, buildEndpointSlices });
}

/** Returns a description of the response if it is not the expected one. */
export async function checkCase(dataPlane, requestCase) {
  const actual = await sendRequest(dataPlane, requestCase.request).then(
    (response) => JSON.stringify(getActualFields(requestCase, response)),
    String,
  );
  return actual === JSON.stringify(requestCase.expected) ? undefined : `${requestCase.text}, got ${actual}`;
}

/** Each of `clientCount` clients calls `check` for one case after another. `check` returns a failure or undefined. */
export function startTraffic(cases, check, clientCount = 4) {
  const result = { requestCount: 0, failures: [] };
  let isStopping = false;
  const clients = Array.from({ length: clientCount }, async () => {
    while (!isStopping) {
      const failure = await check(cases[result.requestCount++ % cases.length]);
      if (failure) result.failures.push(failure);
    }
  });
  return {
    result,
    async stop() {
      isStopping = true;
      await Promise.all(clients);
      return result;
    },
  };
}
