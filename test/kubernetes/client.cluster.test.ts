// Tests list and watch against the real API server. A proxy triggers real error responses where possible, and injects the others.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Client } from "../../kubernetes/client.ts";
import { CONFIG_MAP, CRD, NAMESPACE } from "../../kubernetes/kinds.ts";
import { loadKubeconfig } from "../../kubernetes/kubeconfig.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildManifest, buildSchemalessCrd, createObjects, installCrds } from "../../sandbox/manifests.ts";
import { waitUntil } from "../../sandbox/processes.ts";
import { mockMonotonicClock, startGate } from "../support/gates.ts";
import { createTemporaryDirectory } from "../support/project.ts";
import { startProxy } from "../support/proxy.ts";
import { buildRef, deleteObject, patchObject, useSandbox } from "../support/sandbox.ts";

const sandbox = useSandbox();
let [namespace, count] = ["", 0];
beforeEach(() => createObjects(sandbox().client, buildManifest(NAMESPACE, (namespace = `test-${++count}`))));

const getRef = (name) => buildRef(CONFIG_MAP, `${namespace}/${name}`);
const createConfigMap = (name, state = "no") =>
  createObjects(
    sandbox().client,
    buildManifest(CONFIG_MAP, `${namespace}/${name}`, { metadata: { labels: { set: "a" } }, data: { state } }),
  );
const markReady = (name) => patchObject(sandbox(), getRef(name), { data: { state: "yes" } });
const buildGateConfig = (extraConfig) => ({
  objects: [{ kind: "cm", namespace, selector: "set=a", for: "jsonpath={.data.state}=yes" }],
  ...extraConfig,
});
const startResponse = ({ clientResponse }) => (
  clientResponse.writeHead(200, { "content-type": "application/json" }).flushHeaders(),
  clientResponse
);
const formatWatchEvent = (type, object) => `${JSON.stringify({ type, object })}\n`;
const FIRST_WATCH = "WATCH configmaps #1";

async function startProxyWithClient(interceptor, { watchTimeoutSeconds, user } = {}) {
  const proxy = await startProxy(sandbox().controlPlane, interceptor);
  const config = JSON.parse(readFileSync(proxy.kubeconfig, "utf8"));
  if (user) config.users[0].user = user;
  proxy.client = new Client(await loadKubeconfig({ kubeconfig: JSON.stringify(config) }), watchTimeoutSeconds);
  proxy.getRequests = (verb) => proxy.reads.filter(({ requestName }) => requestName === `${verb} configmaps`);
  proxy.waitForRequests = (verb, times) =>
    expect.poll(() => proxy.getRequests(verb).length, { interval: 5 }).toBeGreaterThanOrEqual(times);
  return proxy;
}

/** Watches the test's ConfigMaps. Unlike a gate, the cache never confirms its state with another list. */
async function startCache({ client }) {
  const abortController = new AbortController();
  onTestFinished(() => abortController.abort());
  const cache = new ObjectCache(client, abortController.signal);
  const listItems = () => cache.list({ ...CONFIG_MAP, namespace, selector: "set=a" });
  await listItems();
  await cache.waitForChange(0);
  return {
    listItems,
    expectNames: (...names) =>
      expect.poll(async () => (await listItems()).map(({ metadata }) => metadata.name), { interval: 5 }).toEqual(names),
  };
}

async function connectAsGuest(...verbs) {
  const getRbacKind = (kind) => ({ apiVersion: "rbac.authorization.k8s.io/v1", kind });
  await createObjects(
    sandbox().client,
    buildManifest(getRbacKind("Role"), `${namespace}/guest`, {
      rules: [{ apiGroups: [""], resources: ["configmaps"], verbs }],
    }),
    buildManifest(getRbacKind("RoleBinding"), `${namespace}/guest`, {
      roleRef: { kind: "Role", name: "guest" },
      subjects: [{ kind: "User", name: "guest" }],
    }),
  );
  const client = await Client.connect({ kubeconfig: sandbox().controlPlane.getKubeconfigPath("guest") });
  await expect.poll(() => client.isAllowed({ ...CONFIG_MAP, namespace, verb: verbs[0] })).toBe(true);
  return client;
}

describe("a watch", () => {
  test("starts at the list's resourceVersion, so it misses no event", async () => {
    await createConfigMap("one");
    const proxy = await startProxyWithClient(async ({ id }) => id === FIRST_WATCH && (await createConfigMap("two")));
    const { resourceVersion } = await sandbox().client.list({ ...CONFIG_MAP, namespace });
    await (await startCache(proxy)).expectNames("one", "two");
    const [watchVersion] = proxy.getRequests("WATCH").map(({ url }) => Number(url.searchParams.get("resourceVersion")));
    expect([watchVersion >= Number(resourceVersion), proxy.getRequests("GET").length]).toEqual([true, 1]);
  });

  /** A restarted API server has no watch history. */
  async function expireWatch(exchange) {
    await sandbox().controlPlane.processes.stop(["kube-apiserver"]);
    await sandbox().controlPlane.startApiServer();
    // The server returns 429 until its watch cache is initialized.
    const watchFromFirstVersion = () => sandbox().client.watch(CONFIG_MAP, "1", AbortSignal.timeout(1000)).next();
    await waitUntil("the server accepts watches", () => watchFromFirstVersion().catch(({ status }) => status === 410));
    const response = await exchange.forward();
    const stream = await text(response);
    expect([response.statusCode, JSON.parse(stream)]).toMatchObject([200, { type: "ERROR", object: { code: 410 } }]);
    startResponse(exchange).end(stream);
  }
  const versionTooLarge = {
    code: 504,
    message: "Too large resource version",
    details: { causes: [{ reason: "ResourceVersionTooLarge" }] },
  };
  test.for([
    ["the server's own 410 inside the stream", expireWatch],
    ["410 as a status", (exchange) => exchange.respond(410)],
    [
      "a version that is too new",
      (exchange) => startResponse(exchange).end(formatWatchEvent("ERROR", versionTooLarge)),
    ],
    ["an immediate close", (exchange) => startResponse(exchange).end()],
    ["an end in the middle of an event", (exchange) => startResponse(exchange).end('{"type":"ADD')],
    ["an idle connection", startResponse, 3],
  ])("after %s, the objects are relisted", async ([, injectFault, watchTimeoutSeconds]) => {
    await createConfigMap("gone");
    const interceptor = async (exchange) => {
      if (exchange.id === FIRST_WATCH) return injectFault(exchange);
      if (exchange.id !== "GET configmaps #1") return;
      await exchange.forward();
      await deleteObject(sandbox(), getRef("gone"));
      await createConfigMap("new");
    };
    const proxy = await startProxyWithClient(interceptor, { watchTimeoutSeconds });
    await (await startCache(proxy)).expectNames("new");
    expect(proxy.getRequests("GET").map(({ url }) => url.searchParams.get("resourceVersion"))).toEqual([null, null]);
  });

  test("that reaches its timeout is resumed from the last resourceVersion, without a list", async () => {
    const proxy = await startProxyWithClient(undefined, { watchTimeoutSeconds: 5 });
    const cache = await startCache(proxy);
    await createConfigMap("one");
    await proxy.waitForRequests("WATCH", 2);
    await createConfigMap("two");
    await cache.expectNames("one", "two");
    const [first, second] = proxy
      .getRequests("WATCH")
      .map(({ url }) => Number(url.searchParams.get("resourceVersion")));
    expect([second > first, proxy.getRequests("GET").length]).toEqual([true, 1]);
  });

  test("uses only the resourceVersion of a bookmark", async () => {
    const advanceClock = mockMonotonicClock();
    let resourceVersion;
    const proxy = await startProxyWithClient(async (exchange) => {
      if (exchange.id !== FIRST_WATCH) return;
      await createConfigMap("skipped");
      ({ resourceVersion } = (await sandbox().client.get(getRef("skipped"))).metadata);
      // A watch is resumed only if it lasted more than 1 s.
      advanceClock(1100);
      startResponse(exchange).end(formatWatchEvent("BOOKMARK", { metadata: { resourceVersion } }));
    });
    const cache = await startCache(proxy);
    await proxy.waitForRequests("WATCH", 2);
    expect(Object.fromEntries(proxy.getRequests("WATCH")[1].url.searchParams)).toMatchObject({
      resourceVersion,
      allowWatchBookmarks: "true",
    });
    expect(await cache.listItems()).toEqual([]);
  });

  test("reassembles events that are split into chunks, even within a character", async () => {
    const proxy = await startProxyWithClient(async (exchange) => {
      if (!exchange.isWatch) return;
      const [response, clientResponse] = [await exchange.forward(), startResponse(exchange)];
      response.on("data", (data) => data.forEach((byte) => clientResponse.write(Buffer.of(byte))));
    });
    const cache = await startCache(proxy);
    await createConfigMap("one", "grüß 🌍\u2028\n");
    await cache.expectNames("one");
    expect([(await cache.listItems())[0].data.state, proxy.getRequests("GET").length]).toEqual(["grüß 🌍\u2028\n", 1]);
  });

  test("removes an object that stops matching, and tracks a recreated object", async () => {
    await Promise.all([createConfigMap("relabeled"), createConfigMap("reused")]);
    const cache = await startCache(await startProxyWithClient());
    await patchObject(sandbox(), getRef("relabeled"), { metadata: { labels: { set: "b" } } });
    await deleteObject(sandbox(), getRef("reused"));
    await createConfigMap("reused");
    const { uid } = (await sandbox().client.get(getRef("reused"))).metadata;
    await expect.poll(async () => (await cache.listItems()).map(({ metadata }) => metadata.uid)).toEqual([uid]);
  });

  test("honors Retry-After, and does not relist after a 429", async () => {
    const times = [];
    const proxy = await startProxyWithClient((exchange) => {
      if (exchange.isWatch) times.push(performance.now());
      if (exchange.id === FIRST_WATCH) exchange.respond(429, { "retry-after": "1" });
    });
    const cache = await startCache(proxy);
    await createConfigMap("one");
    await cache.expectNames("one");
    expect([times[1] - times[0] > 990, proxy.getRequests("GET").length]).toEqual([true, 1]);
  });
});

test("a list handles short and empty pages, and restarts when its continue token expires", async () => {
  for (const name of "abcde") await createConfigMap(name);
  const proxy = await startProxyWithClient((exchange) => {
    const { searchParams } = exchange.url;
    searchParams.set("limit", "2");
    const empty = { items: [], metadata: { continue: searchParams.get("continue") } };
    if (exchange.id === "GET configmaps #2") startResponse(exchange).end(JSON.stringify(empty));
    if (exchange.id === "GET configmaps #3") exchange.respond(410);
  });
  const { items } = await proxy.client.list({ ...CONFIG_MAP, namespace, selector: "set=a" });
  expect(items.map(({ metadata }) => metadata.name).join("")).toBe("abcde");
  expect(
    proxy
      .getRequests("GET")
      .map(({ url }) => [url.searchParams.get("labelSelector"), url.searchParams.has("continue")]),
  ).toEqual([false, true, true, false, true, true].map((isContinued) => ["set=a", isContinued]));
});

describe("a gate", () => {
  test("tolerates more consecutive 429s, 500s and connection resets than one request retries", async () => {
    await createConfigMap("one", "yes");
    const statuses = [429, 500, 0, 503, 429, 0];
    const proxy = await startProxyWithClient((exchange) => {
      const status = exchange.requestName === "GET configmaps" ? statuses.shift() : undefined;
      if (status !== undefined) return status ? exchange.respond(status) : exchange.dropConnection();
    });
    await startGate(proxy.client, buildGateConfig()).expectSuccess();
    expect(statuses).toEqual([]);
  });

  test.for([
    ["a request that hangs", startResponse],
    ["a longer Retry-After", (exchange) => exchange.respond(429, { "retry-after": "3600" })],
  ])("times out on schedule despite %s", async ([, injectFault]) => {
    const proxy = await startProxyWithClient(
      (exchange) => exchange.requestName === "GET configmaps" && injectFault(exchange),
    );
    await startGate(proxy.client, buildGateConfig({ timeout: "300ms" })).expectFailure("run/timeout", /300ms/);
  });

  test("reports each pending object and the last API error when aborted, and does not treat a 403 as a deletion", async () => {
    await Promise.all([createConfigMap("one"), createConfigMap("two")]);
    const proxy = await startProxyWithClient(
      (exchange) => proxy.getRequests("WATCH").length > 0 && exchange.respond(403),
    );
    const config = { objects: [{ kind: "cm", namespace, all: true, for: "delete" }] };
    const gate = startGate(proxy.client, config);
    // The progress line lists two waits and counts the third, which is the API error.
    await gate.waitForLog(/and 1 more/);
    gate.abort();
    await gate.expectFailure("run/interrupted", /one: still exists[^]*two: still exists[^]*injected 403/);
  });

  test("fails immediately if list is forbidden, also when waiting for a deletion", async () => {
    const config = { objects: [{ kind: "cm", namespace, name: "one", for: "delete" }] };
    await startGate(await connectAsGuest("get"), config).expectFailure(
      "rbac/forbidden",
      /cannot list resource "configmaps"/,
    );
  });

  test("polls if only watch is forbidden", async () => {
    await createConfigMap("one");
    const gate = startGate(await connectAsGuest("list"), buildGateConfig());
    await gate.expectWait(/is no, not yes/);
    await markReady("one");
    await gate.expectSuccess();
  });

  test("distinguishes a missing kind from a missing object while the CRD is installed, deleted and reinstalled", async () => {
    const WIDGET = { apiVersion: "sandbox.test/v1", kind: "Widget" };
    const definition = buildSchemalessCrd(WIDGET, "widgets", "Namespaced");
    const gate = startGate((await startProxyWithClient()).client, {
      objects: [{ kind: "widgets", namespace, name: "w", for: "create" }],
    });
    await gate.expectWait(/does not serve this kind/);
    await installCrds(sandbox().client, definition);
    await gate.expectWait(/Widget .*w: not found/);
    await deleteObject(sandbox(), buildRef(CRD, "widgets.sandbox.test"));
    await gate.expectWait(/does not serve this kind/);
    await installCrds(sandbox().client, definition);
    await createObjects(sandbox().client, buildManifest(WIDGET, `${namespace}/w`));
    await gate.expectSuccess();
  });

  test("is unaffected when another caller aborts a shared discovery request", async () => {
    const abortController = new AbortController();
    const { client } = await startProxyWithClient((exchange) => exchange.id === "GET v1 #1" && abortController.abort());
    const lists = await Promise.allSettled([
      client.list({ apiVersion: "v1", kind: "LimitRange" }, abortController.signal),
      client.list({ apiVersion: "v1", kind: "ResourceQuota" }),
    ]);
    expect(lists.map(({ status }) => status)).toEqual(["rejected", "fulfilled"]);
  });
});

describe("credentials", () => {
  function createExecPlugin(expirationTimestamp) {
    const directory = createTemporaryDirectory();
    const [tokenFile, log] = [join(directory, "token"), join(directory, "log")];
    const status = { token: "%s", expirationTimestamp };
    const script = `echo "$KUBERNETES_EXEC_INFO" >>${log}; printf '${JSON.stringify({ status })}' "$(cat ${tokenFile})"`;
    const exec = { apiVersion: "client.authentication.k8s.io/v1", command: "sh", args: ["-c", script] };
    return {
      tokenFile,
      exec,
      readRuns: () =>
        readFileSync(log, "utf8")
          .trim()
          .split("\n")
          .map((text) => JSON.parse(text)),
    };
  }

  test.for(["exec", "tokenFile"])("from %s that expire during a wait are renewed", async (source) => {
    await createConfigMap("one");
    const { tokens } = sandbox().controlPlane;
    const plugin = createExecPlugin();
    writeFileSync(plugin.tokenFile, "short-lived");
    let isValid = true;
    const proxy = await startProxyWithClient(
      ({ headers }) => isValid && (headers.authorization = `Bearer ${tokens.operator}`),
      {
        user: { [source]: plugin[source] },
      },
    );
    const gate = startGate(proxy.client, buildGateConfig());
    await proxy.waitForRequests("WATCH", 1);
    isValid = false;
    writeFileSync(plugin.tokenFile, tokens.operator);
    await markReady("one");
    await gate.expectSuccess();
    if (source !== "exec") return;
    expect(proxy.reads.filter(({ status }) => status === 401)).toHaveLength(1);
    expect(plugin.readRuns()).toMatchObject(Array(2).fill({ kind: "ExecCredential", spec: { interactive: false } }));
  });

  test("are renewed before the server rejects them, if the plugin reports their expiry", async () => {
    const plugin = createExecPlugin("2001-01-01T00:00:00Z");
    writeFileSync(plugin.tokenFile, sandbox().controlPlane.tokens.operator);
    const proxy = await startProxyWithClient(undefined, { user: { exec: plugin.exec } });
    await proxy.client.list(NAMESPACE);
    await proxy.client.list(NAMESPACE);
    expect([plugin.readRuns().length, proxy.reads.map(({ status }) => status)]).toEqual([2, [200, 200]]);
  });

  test("that are rejected again after one renewal fail the wait", async () => {
    const plugin = createExecPlugin();
    writeFileSync(plugin.tokenFile, "never-valid");
    const proxy = await startProxyWithClient(undefined, { user: { exec: plugin.exec } });
    await startGate(proxy.client, buildGateConfig()).expectFailure("api/unauthorized");
    expect(proxy.reads.length).toBeLessThanOrEqual(4);
  });
});

test("a gate survives a restart of the API server", async () => {
  await createConfigMap("one");
  const { controlPlane } = sandbox();
  const gate = startGate(
    await Client.connect({ kubeconfig: controlPlane.getKubeconfigPath("operator") }),
    buildGateConfig(),
  );
  await gate.expectWait(/is no/);
  await controlPlane.processes.stop(["kube-apiserver"]);
  await controlPlane.startApiServer();
  await markReady("one");
  await gate.expectSuccess();
});
