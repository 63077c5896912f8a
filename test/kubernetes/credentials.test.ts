// The sandbox's users authenticate with tokens, so these tests use their own TLS server for client certificates.
import { writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:https";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { Client } from "../../kubernetes/client.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";
import { encodeBase64 } from "../../sandbox/tls.ts";
import { issueTestCertificate } from "../support/pki.ts";
import { createTemporaryDirectory } from "../support/project.ts";

const ID_TOKEN = ["{}", `{"exp":${2 ** 32}}`, "signature"]
  .map((part) => Buffer.from(part).toString("base64url"))
  .join(".");
const authority = issueTestCertificate("root");
const [serverCertificate, clientCertificate] = ["api.test", "me"].map((name) =>
  issueTestCertificate(name, { names: [name], by: authority }),
);
let lastRequest;
const server = createServer(
  { ...serverCertificate, ca: authority.cert, requestCert: true, rejectUnauthorized: false },
  (request, response) => {
    lastRequest = {
      ...request.headers,
      user: request.socket.authorized && request.socket.getPeerCertificate().subject.CN,
    };
    response.end("{}");
  },
);
const port = await listenOnLoopback(server);
afterAll(() => server.close().closeAllConnections());

async function sendRequest(user, cluster, signal) {
  const directory = createTemporaryDirectory();
  const tlsSettings = { "certificate-authority": "ca.crt", "tls-server-name": "api.test" };
  const files = {
    "ca.crt": authority.cert,
    "me.crt": clientCertificate.cert,
    "me.key": clientCertificate.key,
    plugin: `#!/bin/sh\ncat <<'E'\n${JSON.stringify({ status: { clientCertificateData: clientCertificate.cert, clientKeyData: clientCertificate.key } })}\nE`,
    config: JSON.stringify({
      clusters: [{ name: "c", cluster: { server: `https://${LOOPBACK}:${port}`, ...(cluster ?? tlsSettings) } }],
      users: [{ name: "u", user }],
      contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
    }),
  };
  for (const [name, contents] of Object.entries(files)) writeFileSync(join(directory, name), contents, { mode: 0o700 });
  await (await Client.connect({ kubeconfig: join(directory, "config") })).listKinds(signal);
  return lastRequest;
}

test.for([
  [
    "a certificate in the kubeconfig",
    {
      "client-certificate-data": encodeBase64(clientCertificate.cert),
      "client-key-data": encodeBase64(clientCertificate.key),
    },
    { user: "me" },
  ],
  ["a certificate at a relative path", { "client-certificate": "me.crt", "client-key": "me.key" }, { user: "me" }],
  [
    "a certificate from a plugin at a relative path",
    { exec: { command: "./plugin", args: null, env: null } },
    { user: "me" },
  ],
  [
    "a plugin with interactiveMode Always that needs no input",
    { exec: { command: "./plugin", interactiveMode: "Always" } },
    { user: "me" },
  ],
  ["a password", { username: "a", password: "b" }, { authorization: `Basic ${encodeBase64("a:b")}`, user: false }],
  ["impersonation", { token: "t", as: "other" }, { authorization: "Bearer t", "impersonate-user": "other" }],
  [
    "an auth-provider",
    { "auth-provider": { name: "oidc", config: { "id-token": ID_TOKEN } } },
    { authorization: `Bearer ${ID_TOKEN}` },
  ],
])("a request uses %s", async ([, user, expected]) => expect(await sendRequest(user)).toMatchObject(expected));

test.for([
  ["gcp", "gke-gcloud-auth-plugin"],
  ["azure", "kubelogin"],
])("the removed auth-provider %s is rejected, and the error names %s", async ([name, plugin]) => {
  await expect(sendRequest({ "auth-provider": { name, config: { "access-token": "t" } } })).rejects.toMatchObject({
    diagnostics: [{ code: "kubeconfig/invalid", hint: expect.stringContaining(plugin) }],
  });
});

test("the server is verified unless insecure-skip-tls-verify is set", async () => {
  await expect(sendRequest({ token: "t" }, { "certificate-authority": "ca.crt" })).rejects.toThrow(/does not match/);
  expect(await sendRequest({ token: "u" }, { "insecure-skip-tls-verify": true })).toMatchObject({
    authorization: "Bearer u",
  });
});

test("a plugin's failure is reported without its arguments or its standard output", async () => {
  const exec = { command: "sh", args: ["-c", "echo hunter2; echo log in first >&2; exit 1"] };
  await expect(sendRequest({ exec })).rejects.toThrow(/: the credential plugin sh failed: log in first\n/);
});

// An https.Agent with proxyEnv ignores both the signal and the timeout during this handshake.
test("a request through proxy-url can be aborted while the TLS handshake stalls", { timeout: 20_000 }, async () => {
  const controller = new AbortController();
  const proxy = createHttpServer().on("connect", (_, socket) => {
    socket.on("error", () => {}).once("data", () => controller.abort(new Error("aborted by the test")));
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
  });
  onTestFinished(() => void proxy.close());
  const cluster = { "proxy-url": `http://${LOOPBACK}:${await listenOnLoopback(proxy)}` };
  await expect(sendRequest({ token: "t" }, cluster, controller.signal)).rejects.toThrow("aborted by the test");
});
