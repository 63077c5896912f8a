import { X509Certificate } from "node:crypto";
import http from "node:http";
import https from "node:https";
import { connect } from "node:net";
import { afterAll, afterEach, expect, test, vi } from "vitest";
import { downloadFile, fetchCertificateChain } from "../../../integrations/tls/download.ts";
import { listenOnLoopback, LOOPBACK } from "../../../sandbox/processes.ts";
import { createSelfSignedCertificate } from "../../../sandbox/tls.ts";

const HOST = "boot.test";
const keyPair = createSelfSignedCertificate([HOST, LOOPBACK]);
const origin = https.createServer(keyPair, ({ headers, url }, response) => response.end(`${headers.host}${url}`));
const tunnels = [];
const proxy = http.createServer().on("connect", ({ url }, socket) => {
  tunnels.push(url);
  socket.on("error", () => {}).unref();
  if (url.startsWith("refused.")) return void socket.end("HTTP/1.1 404 Not Found\r\n\r\n");
  if (url.startsWith("silent.")) return;
  const upstream = connect(port, LOOPBACK, () => socket.write("HTTP/1.1 200 OK\r\n\r\n"));
  socket.pipe(upstream.on("error", () => {}).unref()).pipe(socket);
});
const [port, proxyPort] = await Promise.all([origin, proxy].map(listenOnLoopback));
const endpoint = { host: HOST, port, trusted: [new X509Certificate(keyPair.cert)] };
const { signal } = new AbortController();

function setProxy(url = `http://${LOOPBACK}:${proxyPort}`) {
  for (const name of ["no_proxy", "NO_PROXY"]) vi.stubEnv(name, undefined);
  vi.stubEnv("https_proxy", url);
}

afterEach(() => {
  vi.unstubAllEnvs();
  tunnels.length = 0;
});
afterAll(() => {
  for (const server of [origin, proxy]) server.close().closeAllConnections();
});

test.for([
  ["a host name uses the proxy", {}, 2],
  ["an address bypasses the proxy", { address: LOOPBACK }, 0],
  ["a loopback host bypasses the proxy", { host: LOOPBACK }, 0],
])("%s", async ([, fields, tunnelCount]) => {
  setProxy();
  const target = { ...endpoint, ...fields };
  expect(String((await downloadFile(target, "/file", 100, signal)).body)).toBe(`${target.host}:${port}/file`);
  expect((await fetchCertificateChain(target, signal)).map(String)).toEqual([keyPair.cert]);
  expect(tunnels).toEqual(Array(tunnelCount).fill(`${HOST}:${port}`));
});

test.for([
  ["another host's certificate", { host: "other.test" }, /not in the cert's altnames/],
  [
    "an untrusted certificate",
    { trusted: [new X509Certificate(createSelfSignedCertificate([HOST]).cert)] },
    /self-signed/,
  ],
  ["the proxy's 404, which is not the file's", { host: "refused.test" }, /refused the tunnel with status 404/],
])("through the proxy, %s is an error", async ([, fields, message]) => {
  setProxy();
  const expected = { error: expect.stringMatching(message) };
  expect(await downloadFile({ ...endpoint, ...fields }, "/file", 100, signal)).toEqual(expected);
  expect(await fetchCertificateChain({ ...endpoint, ...fields }, signal)).toEqual(expected);
});

test("the error for an invalid proxy URL names the variable, and omits the password", async () => {
  setProxy("ftp://user:secret@localhost");
  const { error } = await downloadFile(endpoint, "/file", 100, signal);
  expect([error.includes("https_proxy"), error.includes("secret")]).toEqual([true, false]);
});

test("an abort ends the wait for a proxy that does not answer", async () => {
  setProxy();
  const controller = new AbortController();
  const download = downloadFile({ ...endpoint, host: "silent.test" }, "/file", 100, controller.signal);
  await expect.poll(() => tunnels).toHaveLength(1);
  controller.abort(new Error("interrupted"));
  await expect(download).rejects.toThrow("interrupted");
});
