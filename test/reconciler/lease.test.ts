// The Lease protocol's requests, against a server that can withhold or drop a response.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { Client, MAX_CONCURRENT_REQUESTS } from "../../kubernetes/client.ts";
import { SECRET } from "../../kubernetes/kinds.ts";
import { RunLease } from "../../reconciler/lease.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";

const NEVER_ABORTED = new AbortController().signal;
const ignoreProgress = () => {};

/** Stores the system Lease with optimistic locking. `intercept` runs after each request, and returns true to send no response. */
async function startLeaseServer(intercept = () => false) {
  const state = { lease: undefined, requests: [] };
  const handleRequest = (method, resource, body) => {
    const version = state.lease?.metadata.resourceVersion;
    if (method === "GET" && resource !== "pulumi-runbooks")
      return [200, { items: [], metadata: { resourceVersion: "1" } }];
    if (method === "GET") return state.lease ? [200, state.lease] : [404, { message: "not found" }];
    if ((body.preconditions ?? body.metadata).resourceVersion !== version) return [409, { message: "conflict" }];
    const metadata = { namespace: "kube-system", name: "pulumi-runbooks", resourceVersion: `${version ?? ""}1` };
    state.lease = method === "DELETE" ? undefined : { ...body, metadata };
    return [200, state.lease ?? {}];
  };
  const server = createServer(async (request, response) => {
    const resource = request.url.split("?")[0].split("/").at(-1);
    const [status, body] = handleRequest(request.method, resource, request.method !== "GET" && (await json(request)));
    const requestName = `${request.method} ${resource}`;
    state.requests.push(requestName);
    if (!intercept(requestName, response))
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  onTestFinished(() => server.close().closeAllConnections());
  const url = `http://${LOOPBACK}:${await listenOnLoopback(server)}`;
  const client = new Client({ server: url, getRequestOptions: async () => ({}), invalidate: () => false });
  return { state, client, lease: new RunLease(client) };
}

test("a run acquires and releases the system Lease without reading it", async () => {
  const { state, lease } = await startLeaseServer();
  await lease.acquire(NEVER_ABORTED, ignoreProgress);
  await lease.release(NEVER_ABORTED);
  expect(state.requests.filter((name) => name !== "GET leases")).toEqual(["POST leases", "DELETE pulumi-runbooks"]);
  expect(state.lease).toBeUndefined();
});

test("a run holds a Lease whose creation has lost its response", async () => {
  const { state, lease } = await startLeaseServer((name, response) => name === "POST leases" && response.destroy());
  await lease.acquire(NEVER_ABORTED, ignoreProgress);
  expect([lease.isLocked(), state.lease.spec.holderIdentity]).toEqual([true, lease.runId]);
  await lease.release(NEVER_ABORTED);
  expect(state.lease).toBeUndefined();
});

test("a release keeps a Lease that another run has taken over", async () => {
  const { state, lease } = await startLeaseServer();
  await lease.acquire(NEVER_ABORTED, ignoreProgress);
  state.lease = { metadata: { ...state.lease.metadata, resourceVersion: "9" }, spec: { holderIdentity: "other" } };
  await lease.release(NEVER_ABORTED);
  expect(state.lease.spec.holderIdentity).toBe("other");
});

test("a step can abort its wait for the list of Leases", async () => {
  const { lease } = await startLeaseServer((name) => name === "GET leases");
  await lease.acquire(NEVER_ABORTED, ignoreProgress);
  const controller = new AbortController();
  const locking = lease.lockNamespaces(["shop"], controller.signal, ignoreProgress);
  controller.abort(new Error("interrupted"));
  await expect(locking).rejects.toThrow("interrupted");
  await lease.release(NEVER_ABORTED);
});

test("the list of Leases does not wait for the lists of steps", async () => {
  const { state, client, lease } = await startLeaseServer((name) => name === "GET secrets");
  const controller = new AbortController();
  const listSecret = (_, index) => client.list({ ...SECRET, name: `s${index}` }, AbortSignal.any([controller.signal]));
  const lists = Promise.allSettled(Array.from({ length: 2 * MAX_CONCURRENT_REQUESTS }, listSecret));
  await lease.acquire(NEVER_ABORTED, ignoreProgress);
  await lease.lockNamespaces(["shop"], NEVER_ABORTED, ignoreProgress);
  expect(lease.isLocked("shop")).toBe(true);
  expect(state.requests.filter((name) => name === "GET secrets").length).toBeLessThanOrEqual(MAX_CONCURRENT_REQUESTS);
  controller.abort();
  await Promise.all([lists, lease.release(NEVER_ABORTED)]);
});
