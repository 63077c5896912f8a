import http from "node:http";
import https from "node:https";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { getCACertificates, setDefaultCACertificates } from "node:tls";
import { afterAll, afterEach, expect, test, vi } from "vitest";
import { createCommentApi } from "../../automation/report/git-provider/github.ts";
import { createTransport } from "../../automation/report/git-provider/transport.ts";
import { openSource } from "../../lib/download.ts";
import { fetchWithProxy } from "../../lib/fetch.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";
import { issueTestCertificate } from "../support/pki.ts";

const keyPair = issueTestCertificate("origin", { names: [LOOPBACK] });
const defaultCertificates = getCACertificates();
setDefaultCACertificates([keyPair.cert]);

const BODY = '{"login":"deployer"}';
const handleRequest = ({ url }, response) =>
  url.endsWith("/redirect") ? response.writeHead(302, { location: HTTPS_URL }).end() : response.end(BODY);
const proxyRequests = [];
const recordRequest = ({ method, headers }) =>
  proxyRequests.push([method, headers["proxy-authorization"]].filter(Boolean).join(" "));
const proxy = http
  .createServer(handleRequest)
  .on("request", recordRequest)
  .on("connect", (request, socket) => {
    recordRequest(request);
    const upstream = connect(httpsPort, LOOPBACK, () => socket.write("HTTP/1.1 200 OK\r\n\r\n"));
    for (const stream of [socket, upstream]) stream.on("error", () => {}).unref();
    socket.pipe(upstream).pipe(socket);
  });
const servers = [proxy, http.createServer(handleRequest), https.createServer(keyPair, handleRequest)];
const [proxyPort, httpPort, httpsPort] = await Promise.all(servers.map(listenOnLoopback));
const PROXY_ADDRESS = `${LOOPBACK}:${proxyPort}`;
const PROXY = `http://${PROXY_ADDRESS}`;
const HTTP_URL = `http://${LOOPBACK}:${httpPort}`;
const HTTPS_URL = `https://${LOOPBACK}:${httpsPort}`;

function setProxyVariables(variables) {
  for (const name of ["http_proxy", "https_proxy", "no_proxy"].flatMap((name) => [name, name.toUpperCase()]))
    vi.stubEnv(name, variables[name]);
}

afterEach(() => {
  vi.unstubAllEnvs();
  proxyRequests.length = 0;
});
afterAll(() => {
  setDefaultCACertificates(defaultCertificates);
  for (const server of servers) server.close().closeAllConnections();
});

test.for([
  ["no variables", HTTP_URL, {}, []],
  ["HTTP_PROXY", HTTP_URL, { HTTP_PROXY: PROXY }, ["GET"]],
  ["HTTPS_PROXY", HTTPS_URL, { HTTPS_PROXY: PROXY }, ["CONNECT"]],
  ["https_proxy over HTTPS_PROXY", HTTPS_URL, { https_proxy: PROXY, HTTPS_PROXY: HTTP_URL }, ["CONNECT"]],
  ["only https_proxy, for HTTP", HTTP_URL, { https_proxy: PROXY }, []],
  ["only http_proxy, for HTTPS", HTTPS_URL, { http_proxy: PROXY }, []],
  ["a proxy without a scheme", HTTPS_URL, { https_proxy: PROXY_ADDRESS }, ["CONNECT"]],
  ["credentials", HTTPS_URL, { https_proxy: `http://a:b%40@${PROXY_ADDRESS}` }, [`CONNECT Basic ${btoa("a:b@")}`]],
  ["a redirect", `${HTTP_URL}/redirect`, { http_proxy: PROXY, https_proxy: PROXY }, ["GET", "CONNECT"]],
  ["a redirect from a direct request", `${HTTP_URL}/redirect`, { https_proxy: PROXY }, ["CONNECT"]],
  ["the host in NO_PROXY", HTTPS_URL, { https_proxy: PROXY, NO_PROXY: `a.test, ${LOOPBACK}` }, []],
  ["a wildcard in no_proxy", HTTP_URL, { http_proxy: PROXY, no_proxy: "*" }, []],
  ["a matching CIDR range", HTTP_URL, { http_proxy: PROXY, no_proxy: "::1/128,127.0.0.0/8" }, []],
  ["other and invalid CIDR ranges", HTTP_URL, { http_proxy: PROXY, no_proxy: "10.0.0.0/8,127.0.0.0/33,a/8" }, ["GET"]],
])("fetchWithProxy with %s", async ([, url, variables, expected]) => {
  setProxyVariables(variables);
  expect(await (await fetchWithProxy(url)).text()).toBe(BODY);
  expect(proxyRequests).toEqual(expected);
});

test("concurrent requests of other code bypass the proxy", async () => {
  setProxyVariables({ http_proxy: PROXY, https_proxy: PROXY });
  const globalAgents = [http.globalAgent, https.globalAgent];
  const responses = [fetchWithProxy(HTTP_URL), fetch(HTTP_URL), fetch(HTTPS_URL)];
  expect(http.globalAgent).toBe(globalAgents[0]);
  expect(https.globalAgent).toBe(globalAgents[1]);
  await Promise.all(responses);
  expect(proxyRequests).toEqual(["GET"]);
});

test("image downloads and pull request comments use the proxy", async () => {
  setProxyVariables({ HTTPS_PROXY: PROXY });
  expect(await text(await openSource(HTTPS_URL))).toBe(BODY);
  const pullRequest = { apiUrl: HTTPS_URL, token: "t", repository: "a/b" };
  const api = createCommentApi(pullRequest, createTransport(pullRequest, 1000));
  expect(await api.getLogin()).toBe("deployer");
  expect(proxyRequests).toEqual(["CONNECT", "CONNECT"]);
});

test.for(["http://user:pass#word@", "ftp://user:password@"])(
  "the error for the proxy %sHOST names the variable and omits the password",
  async (prefix) => {
    setProxyVariables({ HTTPS_PROXY: `${prefix}${PROXY_ADDRESS}` });
    await expect(openSource(HTTPS_URL)).rejects.toThrow(
      /^https_proxy or HTTPS_PROXY is not a valid http, https or socks5 URL$/,
    );
  },
);
