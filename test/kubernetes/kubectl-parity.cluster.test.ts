// Real kubectl is the oracle: with the same kubeconfig and environment, the API server must see the same identity.
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer, request as sendRequest } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { listenOnLoopback, LOOPBACK, reservePorts, waitUntil } from "../../sandbox/processes.ts";
import { encodeBase64 } from "../../sandbox/tls.ts";
import { getToolPath } from "../../sandbox/tools.ts";
import { startForwardProxy } from "../support/forward-proxy.ts";
import { issueTestCertificate } from "../support/pki.ts";
import { createTemporaryDirectory, REPOSITORY_ROOT, startProcess } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const sandbox = useSandbox();
const EXEC_API = "client.authentication.k8s.io/v1";
const REVIEW = { apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" };
const WHOAMI_PROGRAM = `
  const { Client } = await import("${REPOSITORY_ROOT}/kubernetes/client.ts");
  const client = await Client.connect({});
  const review = ${JSON.stringify(REVIEW)};
  console.log(JSON.stringify(await client.write({ verb: "create", ref: review, body: review })));`;
const COMMANDS = {
  kubectl: [getToolPath("kubectl"), ["auth", "whoami", "-o", "json"]],
  client: [process.execPath, ["--input-type=module", "-e", WHOAMI_PROGRAM]],
};

beforeAll(() =>
  waitUntil("the default roles exist", () => {
    const env = { KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("guest") };
    return spawnSync(...COMMANDS.kubectl, { env }).status === 0;
  }),
);

/** Runs one of `COMMANDS` in a new directory. `user` and `cluster` replace and extend the admin's kubeconfig. */
async function runWhoami(command, { user, cluster, env, files }) {
  const { tls, tokens, ports } = sandbox().controlPlane;
  const directory = createTemporaryDirectory();
  const defaults = { server: `https://${LOOPBACK}:${ports.api}`, "certificate-authority": "ca.crt" };
  const config = {
    clusters: [{ name: "c", cluster: { ...defaults, ...cluster } }],
    users: [{ name: "u", user: user ?? { token: tokens.admin } }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
    "current-context": "x",
  };
  for (const [name, contents] of Object.entries({ "ca.crt": tls.cert, config: JSON.stringify(config), ...files }))
    writeFileSync(join(directory, name), contents, { mode: 0o700 });
  const variables = { PATH: process.env.PATH, HOME: directory, KUBECONFIG: join(directory, "config"), ...env };
  const run = startProcess(...COMMANDS[command], { cwd: directory, env: variables });
  const { code, stdout, stderr } = await run.finished;
  const identity = code === 0 ? JSON.parse(stdout).status.userInfo : undefined;
  return { identity, stderr, readFile: (name) => readFileSync(join(directory, name), "utf8") };
}

/** `username` is undefined if both must fail. */
async function expectSameIdentity(setup, username) {
  const [kubectl, client] = await Promise.all(Object.keys(COMMANDS).map((command) => runWhoami(command, setup)));
  expect(kubectl.identity?.username, kubectl.stderr).toBe(username);
  expect(client.identity, client.stderr).toEqual(kubectl.identity);
  return { kubectl, client };
}

function buildExec(status, fields) {
  const credential = JSON.stringify({ apiVersion: EXEC_API, kind: "ExecCredential", status });
  const script = `cat; echo "$KUBERNETES_EXEC_INFO" >exec-info; echo '${credential}'`;
  return { apiVersion: EXEC_API, interactiveMode: "Never", command: "sh", args: ["-c", script], ...fields };
}

test.for([
  ["a token", ({ tokens }) => ({ token: tokens.guest, as: "", "as-groups": null }), "guest"],
  ["a token file over a token", ({ tokens }) => ({ token: tokens.guest, tokenFile: "token" }), "operator"],
  ["a token over a missing token file", ({ tokens }) => ({ token: tokens.guest, tokenFile: "missing" }), "guest"],
  [
    "impersonation",
    ({ tokens }) => ({
      token: tokens.admin,
      as: "jörg",
      "as-uid": "7",
      "as-groups": ["system:masters", "a, b", "团队"],
      "as-user-extra": { "a.test/scope (%)": ["x", "y"], reason: ["ä"] },
    }),
    "jörg",
  ],
  ["as-groups without as", ({ tokens }) => ({ token: tokens.admin, "as-groups": ["a"] }), undefined],
  ["a plugin that reads its input", ({ tokens }) => ({ exec: buildExec({ token: tokens.guest }) }), "guest"],
  ["a token over a plugin", ({ tokens }) => ({ token: tokens.guest, exec: buildExec({ token: "x" }) }), "guest"],
  ["a plugin without a credential", () => ({ exec: buildExec({}) }), undefined],
  [
    "a client certificate",
    ({ tls }) => {
      const { cert, key } = issueTestCertificate("me", { names: ["me"], by: tls });
      return { "client-certificate-data": encodeBase64(cert), "client-key-data": encodeBase64(key) };
    },
    "me",
  ],
])("the user has %s", async ([, buildUser, username]) => {
  const { controlPlane } = sandbox();
  const files = { token: `${controlPlane.tokens.operator}\n` };
  await expectSameIdentity({ user: buildUser(controlPlane), files }, username);
});

test("a missing plugin shows its installHint", async () => {
  const user = { exec: buildExec({}, { command: "missing-plugin", installHint: "Install it with brew." }) };
  const { client } = await expectSameIdentity({ user }, undefined);
  expect(client.stderr).toContain("missing-plugin is not installed. Install it with brew.");
});

test("provideClusterInfo passes every field of the cluster", async () => {
  const { tokens, ports } = sandbox().controlPlane;
  const cluster = {
    "tls-server-name": "localhost",
    "proxy-url": (await startForwardProxy("http", ports.api)).url,
    "disable-compression": true,
    extensions: [
      { name: "other", extension: { a: 1 } },
      { name: "client.authentication.k8s.io/exec", extension: { audience: "shop" } },
    ],
  };
  const user = { exec: buildExec({ token: tokens.guest }, { provideClusterInfo: true }) };
  const { kubectl, client } = await expectSameIdentity({ user, cluster }, "guest");
  expect(JSON.parse(client.readFile("exec-info"))).toEqual(JSON.parse(kubectl.readFile("exec-info")));
});

test.for([
  ["no CA", { "certificate-authority": null }, {}, undefined],
  ["no CA, and SSL_CERT_FILE", { "certificate-authority": null }, { SSL_CERT_FILE: "ca.crt" }, "admin"],
  ["no verification", { "certificate-authority": null, "insecure-skip-tls-verify": true }, {}, "admin"],
  ["an address as tls-server-name", { "tls-server-name": LOOPBACK }, {}, "admin"],
  ["another tls-server-name", { "tls-server-name": "other.test" }, {}, undefined],
])("the cluster has %s", ([, cluster, env, username]) => expectSameIdentity({ cluster, env }, username));

// The address 0.0.0.0 reaches this machine, but is not exempt from proxies as loopback is.
test.for([
  ["HTTPS_PROXY", "http", "api.test", (url) => ({ HTTPS_PROXY: url }), "api.test"],
  ["https_proxy without a scheme", "http", "api.test", (url) => ({ https_proxy: url.slice(7) }), "api.test"],
  ["both spellings", "http", "api.test", (url) => ({ HTTPS_PROXY: url, https_proxy: `${LOOPBACK}:1` }), "api.test"],
  [
    "a password",
    "http",
    "api.test",
    (url) => ({ HTTPS_PROXY: url.replace("//", "//a:b%40@") }),
    `api.test Basic ${btoa("a:b@")}`,
  ],
  ["an HTTPS proxy", "https", "api.test", (url) => ({ HTTPS_PROXY: url }), "api.test"],
  ["a SOCKS proxy", "socks5", "api.test", (url) => ({ HTTPS_PROXY: url }), "api.test"],
  ["another range in NO_PROXY", "http", "0.0.0.0", (url) => ({ HTTPS_PROXY: url, NO_PROXY: "10.0.0.0/8" }), "0.0.0.0"],
  ["the range in NO_PROXY", "http", "0.0.0.0", (url) => ({ HTTPS_PROXY: url, NO_PROXY: "a.test, 0.0.0.0/8" })],
  ["only HTTP_PROXY", "http", "0.0.0.0", (url) => ({ HTTP_PROXY: url })],
  ["a server on loopback", "http", LOOPBACK, (url) => ({ HTTPS_PROXY: url })],
])("a proxy is selected with %s", async ([, protocol, host, buildEnv, expectedTarget]) => {
  const { ports, tls } = sandbox().controlPlane;
  const cluster = { server: `https://${host}:${ports.api}/`, "tls-server-name": "localhost" };
  for (const command of Object.keys(COMMANDS)) {
    const proxy = await startForwardProxy(protocol, ports.api, { keyPair: tls });
    const { identity, stderr } = await runWhoami(command, { cluster, env: buildEnv(proxy.url) });
    expect([identity?.username, proxy.requests[0]], `${command}: ${stderr}`).toEqual(["admin", expectedTarget]);
  }
});

test("proxy-url overrides the variables, and a refused tunnel is not read as the server's 404", async () => {
  const proxy = await startForwardProxy("http", 1, { status: 404 });
  const setup = { cluster: { "proxy-url": proxy.url }, env: { NO_PROXY: "*" } };
  expect((await expectSameIdentity(setup, undefined)).client.stderr).toContain("refused the tunnel with status 404");
});

test("a plain HTTP server gets the impersonation, and no credentials", async () => {
  const { controlPlane } = sandbox();
  const { port } = await reservePorts("port");
  const flags = [`--kubeconfig=${controlPlane.getKubeconfigPath("admin")}`, `--port=${port}`, "--accept-hosts=.*"];
  const kubectlProxy = startProcess(getToolPath("kubectl"), ["proxy", ...flags, "--api-prefix=/k8s/"]);
  await waitUntil("kubectl proxy listens", () => kubectlProxy.output.includes("Starting"));
  // kubectl proxy would forward this invalid token in place of its own.
  const user = { token: "invalid", as: "other" };
  await expectSameIdentity({ user, cluster: { server: `http://${LOOPBACK}:${port}/k8s` } }, "other");

  const proxy = await startForwardProxy("http", port);
  const env = { HTTP_PROXY: proxy.url };
  await expectSameIdentity({ user, env, cluster: { server: "http://api.test/k8s/" } }, "other");
});

test("the oidc auth-provider refreshes an expired token, and saves the rotated refresh token", async () => {
  const { tls, tokens, ports } = sandbox().controlPlane;
  const buildJwt = (exp) => `e30.${Buffer.from(JSON.stringify({ exp })).toString("base64url")}.c2ln`;
  const grants = [];
  // The issuer also fronts the API server, which knows only its static tokens.
  const issuer = createServer(tls, async (request, response) => {
    const { url, method, headers } = request;
    const sendJson = (body) => response.setHeader("content-type", "application/json").end(JSON.stringify(body));
    if (url.startsWith("/.well-known")) return sendJson({ token_endpoint: `https://${headers.host}/token` });
    if (url === "/token") {
      grants.push([headers.authorization, Object.fromEntries(new URLSearchParams(await text(request)))]);
      return sendJson({ access_token: "a", id_token: buildJwt(2 ** 32), refresh_token: "second" });
    }
    if (headers.authorization === `Bearer ${buildJwt(2 ** 32)}`) headers.authorization = `Bearer ${tokens.guest}`;
    const forwardResponse = (upstream) => upstream.pipe(response.writeHead(upstream.statusCode, upstream.headers));
    const options = { host: LOOPBACK, port: ports.api, path: url, method, headers, ca: tls.cert, agent: false };
    request.pipe(sendRequest(options, forwardResponse));
  });
  onTestFinished(() => issuer.close().closeAllConnections());
  const server = `https://${LOOPBACK}:${await listenOnLoopback(issuer)}`;
  const config = {
    ...{ "idp-issuer-url": server, "idp-certificate-authority-data": encodeBase64(tls.cert) },
    ...{ "client-id": "cli", "client-secret": "s", "id-token": buildJwt(1), "refresh-token": "first" },
  };
  const user = { "auth-provider": { name: "oidc", config } };
  const { client } = await expectSameIdentity({ user, cluster: { server } }, "guest");
  expect(grants).toEqual([grants[0], grants[0]]);
  const saved = JSON.parse(client.readFile("config")).users[0].user["auth-provider"].config;
  expect(saved).toEqual({ ...config, "id-token": buildJwt(2 ** 32), "refresh-token": "second" });
});
