import { once } from "node:events";
import { get } from "node:https";
import { Worker } from "node:worker_threads";
import { afterEach, expect, test, vi } from "vitest";
import { createAgent, getProxyUrl } from "../../lib/proxy.ts";
import { createSelfSignedCertificate } from "../../sandbox/tls.ts";

afterEach(() => vi.unstubAllEnvs());

function selectProxy(url, variables, precedence) {
  for (const name of ["http_proxy", "https_proxy", "no_proxy"].flatMap((name) => [name, name.toUpperCase()]))
    vi.stubEnv(name, variables[name]);
  return getProxyUrl(new URL(url), precedence);
}

test.for([
  ["api.a.test", "", true],
  ["api.a.test", "*", false],
  ["api.a.test", "b.test, A.TEST", false],
  ["api.a.test", ".a.test", false],
  ["api.a.test", "*.a.test", false],
  ["a.test", ".a.test", true],
  ["data.test", "a.test", true],
  ["a.test", "a.test:443", false],
  ["a.test:6443", "a.test:443", true],
  ["192.0.2.7", "192.0.2.0/24", false],
  ["192.0.2.7", "198.51.100.0/24,2.7", true],
  ["192.0.2.7:6443", "192.0.2.7:6443", false],
  ["[2001:db8::1]", "2001:db8:0::1", false],
  ["[2001:db8::1]:6443", "[2001:db8::1]:6443", false],
  ["[2001:db8::1]", "2001:db8::/32", false],
  ["localhost", "", false],
  ["127.1.2.3", "", false],
  ["[::1]", "", false],
])("https://%s with no_proxy=%s uses the proxy: %s", ([host, no_proxy, isProxied]) => {
  const proxyUrl = selectProxy(`https://${host}`, { https_proxy: "proxy.test:3128", no_proxy });
  expect(proxyUrl).toBe(isProxied ? "http://proxy.test:3128/" : undefined);
});

test.for([
  ["https://a.test", "curl", "http://lower.test/"],
  ["https://a.test", "go", "http://upper.test/"],
  ["http://a.test", "go", undefined],
])("%s with the precedence of %s selects %s", ([url, precedence, expected]) =>
  expect(selectProxy(url, { https_proxy: "lower.test", HTTPS_PROXY: "upper.test" }, precedence)).toBe(expected),
);

test("socks5h is normalized to a scheme that fetch accepts", () =>
  expect(selectProxy("https://a.test", { https_proxy: "socks5h://proxy.test:1080" })).toBe("socks5://proxy.test:1080"));

test("a tunnel works if the server answers the TLS handshake before the request has its socket", async ({
  onTestFinished,
}) => {
  // The server runs in another thread, so that this thread can block until the answer has been sent.
  const hasAnswered = new Int32Array(new SharedArrayBuffer(4));
  const server = `
    const { parentPort, workerData: { keyPair, hasAnswered } } = require("node:worker_threads");
    const origin = require("node:https").createServer(keyPair, (_, response) => response.end()).listen(0, "127.0.0.1");
    const proxy = require("node:http").createServer().listen(0, "127.0.0.1", () => parentPort.postMessage(proxy.address().port));
    proxy.on("connect", (_, socket) => {
      socket.write("HTTP/1.1 200 OK\\r\\n\\r\\n");
      socket.on("error", () => {}).pipe(require("node:net").connect(origin.address().port, "127.0.0.1")).on("data", (data) =>
        socket.write(data, () => Atomics.notify(hasAnswered, 0, Atomics.store(hasAnswered, 0, 1))));
    });`;
  const keyPair = createSelfSignedCertificate(["api.test"]);
  const worker = new Worker(server, { eval: true, workerData: { keyPair, hasAnswered } });
  onTestFinished(() => void worker.terminate());
  const url = new URL("https://api.test");
  const agent = await createAgent(url, `http://127.0.0.1:${(await once(worker, "message"))[0]}`);
  const connect = agent.connect.bind(agent);
  agent.connect = (...args) => connect(...args).finally(() => Atomics.wait(hasAnswered, 0, 0, 30_000));

  const [response] = await once(get(url, { agent, ca: keyPair.cert }), "response");
  expect(response.resume().statusCode).toBe(200);
});
