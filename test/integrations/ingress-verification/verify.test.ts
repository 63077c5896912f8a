// Verifications of two mock controllers.
import { randomUUID } from "node:crypto";
import { networkInterfaces } from "node:os";
import { describe, expect, test } from "vitest";
import { parseControllerAddress } from "../../../integrations/ingress-verification/address.ts";
import { verifyIngresses } from "../../../integrations/ingress-verification/verify.ts";
import { buildNginxIngress } from "../../../sandbox/ingress.ts";
import { createSelfSignedCertificate } from "../../../sandbox/tls.ts";
import { startControllerMock } from "../../support/controller-mocks.ts";

const NGINX_PAGE = "<html><body><center><h1>Error</h1></center>\r\n<hr><center>nginx</center></body></html>";
const buildIngress = (annotations, name = "web") =>
  buildNginxIngress(`shop/${name}`, "nginx", `${name}.test`, annotations);

function verify(oldAddress, newAddress, { ingresses = [buildIngress()], ...options } = {}) {
  const addresses = { old: parseControllerAddress(oldAddress), new: parseControllerAddress(newAddress) };
  return verifyIngresses(ingresses, addresses, { rate: 5000, timeoutMs: 10_000, ...options });
}

/** Each of `responses` is a response or a handler for http://web.test/. All other requests get the same page. */
async function compareRoot(responses, options) {
  const mocks = await Promise.all(
    responses.map((result) =>
      startControllerMock((request, response) => {
        if (request.headers.host !== "web.test" || request.url !== "/") return {};
        return typeof result === "function" ? result(request, response) : result;
      }),
    ),
  );
  const ingresses = [buildIngress(options?.annotations), buildIngress({}, "other")];
  const { differences } = await verify(mocks[0].url, mocks[1].url, { ...options, ingresses });
  return { differences, aspects: differences.map(({ name }) => name.split(":")[1]), mocks };
}

const withHeader = (name, value, status) => ({ status, headers: { [name]: value } });
const redirectTo = (location) => withHeader("location", location, 302);
const cycleResponses =
  (...responses) =>
  () =>
    responses[responses.push(responses.shift()) - 1];
const buildVaryingPage = (name) => () => ({ body: `<p>${name}</p><input value="${randomUUID()}">` });
const buildVaryingRedirect = (host) => () => redirectTo(`https://${host}/login?state=${randomUUID()}`);
const resetConnection = (request) => void request.socket.destroy();
const buildEndlessBody = (text) => (_, response) => {
  const writeChunk = () => response.write(text.repeat(20_000), (error) => error || setImmediate(writeChunk));
  writeChunk();
};
const sendEventStream = (_, response) =>
  void response.writeHead(200, { "content-type": "text/event-stream" }).write(":");

test.for([
  ["Server and Date", { headers: { server: "a", date: "b" } }, { headers: { server: "c", date: "d" } }],
  [
    "the proxies' error pages",
    { status: 403, body: NGINX_PAGE, headers: { "x-frame-options": "deny" } },
    { status: 403 },
  ],
  ["a relative redirect", redirectTo("/login?a=%2F"), redirectTo("http://web.test:80/login?a=/")],
  ["a varying redirect", buildVaryingRedirect("login.test"), buildVaryingRedirect("login.test")],
  ["a varying page", buildVaryingPage("web"), buildVaryingPage("web")],
  [
    "replicas with different pages",
    cycleResponses({ body: "a" }, { body: "b" }),
    cycleResponses({ body: "b" }, { body: "a" }),
  ],
  ["one transient error", {}, cycleResponses({ status: 502 }, {})],
  ["echoed proxy headers", { body: '{"a":1,"x-real-ip":"192.0.2.1"}' }, { body: '{"x-forwarded-for":["::1"],"a":1}' }],
  ["cookie values", withHeader("set-cookie", "id=1; Secure; Path=/"), withHeader("set-cookie", "id=2; path=/; secure")],
  [
    "the spelling of a header",
    withHeader("strict-transport-security", "max-age=1; includeSubDomains"),
    withHeader("strict-transport-security", "includesubdomains;max-age=1"),
  ],
  ["an endless body", buildEndlessBody("a "), buildEndlessBody("a ")],
  ["an event stream", sendEventStream, sendEventStream],
  ["a connection that both close", resetConnection, resetConnection],
  ["one throttled request", {}, cycleResponses({ status: 429 }, {})],
])("discounts %s", async ([, ...responses]) => expect((await compareRoot(responses)).differences).toEqual([]));

test.for([
  ["exposed", "a lost denial", { status: 403 }, {}],
  ["exposed", "a denial that one replica lacks", { status: 401 }, cycleResponses({}, { status: 401 })],
  ["exposed", "a route that did not exist", { status: 404 }, {}],
  ["exposed", "a connection that was closed", resetConnection, {}],
  ["status", "a lost route", {}, { status: 404 }],
  ["status", "a closed connection", {}, resetConnection],
  ["redirect", "another port", redirectTo("https://web.test/"), redirectTo("https://web.test:8443/")],
  ["redirect", "another host in a varying redirect", buildVaryingRedirect("a.test"), buildVaryingRedirect("b.test")],
  ["content", "another backend behind a varying page", buildVaryingPage("web"), buildVaryingPage("api")],
  ["content", "added content", { body: "a" }, { body: "a b" }],
  ["content", "the proxy's 404 instead of the application's", { status: 404 }, { status: 404, body: NGINX_PAGE }],
  ["content", "another endless body", buildEndlessBody("a "), buildEndlessBody("b ")],
  ["x-frame-options", "a lost header", withHeader("x-frame-options", "DENY"), {}],
  ["content-security-policy", "a lost varying header", () => withHeader("content-security-policy", randomUUID()), {}],
  ["set-cookie", "a lost attribute", withHeader("set-cookie", "id=1; Secure"), withHeader("set-cookie", "id=1")],
])("reports %s for %s", async ([aspect, , ...responses]) => {
  expect((await compareRoot(responses)).aspects).toEqual([aspect]);
});

test("a redirect over HTTP and an outage over HTTPS have different names", async () => {
  const keyPair = createSelfSignedCertificate(["web.test"]);
  const startController = async (httpStatus, httpsStatus) => {
    const plain = await startControllerMock(() => ({ status: httpStatus }));
    return `${plain.endpoint},${(await startControllerMock(() => ({ status: httpsStatus }), { keyPair })).port}`;
  };
  const { differences } = await verify(await startController(308, 200), await startController(302, 503));
  expect(differences.map(({ name }) => name)).toEqual(
    expect.arrayContaining(["shop/web:status:http://web.test/", "shop/web:status:https://web.test/"]),
  );
});

test("a request that times out on both controllers is not a pass", async () => {
  expect((await compareRoot([() => {}, () => {}], { timeoutMs: 500 })).aspects).toEqual(["unverified"]);
});

test("a difference contains no cookie value, query value or body", async () => {
  const buildResponse = (id) => ({
    headers: {
      "set-cookie": [`id${id}=marker; Comment=marker`, "marker=="],
      location: `https://ann:marker@web.test/;session=marker?token=marker${id}&marker#marker`,
    },
    body: `marker${id}`,
  });
  const { differences, aspects } = await compareRoot([buildResponse(1), buildResponse(2)]);
  expect(aspects).toEqual(["content", "redirect", "set-cookie"]);
  expect(JSON.stringify(differences)).not.toContain("marker");
});

test("only safe methods are sent, without credentials, and no redirect is followed", async () => {
  const target = await startControllerMock();
  const annotations = { "auth-type": "basic", "enable-cors": "true" };
  const { mocks } = await compareRoot([redirectTo(target.url), redirectTo(target.url)], { annotations });
  expect(new Set(mocks[1].requests.map(({ method }) => method))).toEqual(new Set(["GET", "HEAD", "OPTIONS"]));
  expect(mocks[1].requests.filter(({ headers }) => headers.authorization ?? headers.cookie)).toEqual([]);
  expect(target.requests).toEqual([]);
});

test("a canary's header selects the backend that is compared", async () => {
  const annotations = { canary: "true", "canary-by-header": "X-Beta" };
  const respond = ({ headers }) => ({ body: headers["x-beta"] === "always" ? "beta" : "page" });
  expect((await compareRoot([respond, {}], { annotations })).differences).toMatchObject([
    { name: "shop/web:content:http://web.test/#canary-header-always" },
  ]);
});

test("the rate is a lower bound for the duration", async () => {
  const startedAt = performance.now();
  const { mocks } = await compareRoot([{}, {}], { rate: 20 });
  expect(mocks[0].requests.at(-1).at - startedAt).toBeGreaterThan((mocks[0].requests.length - 2) * 50);
});

describe("certificates", () => {
  const [first, second, placeholder] = ["web.test", "web.test", "other.test"].map((name) =>
    createSelfSignedCertificate([name]),
  );

  test.for([
    ["the same self-signed certificate", first, first, []],
    ["another certificate", first, second, ["shop/web:certificate:web.test"]],
    ["a placeholder on the new controller", first, placeholder, ["shop/web:certificate:web.test"]],
    ["a placeholder on the old controller", placeholder, first, []],
  ])("with %s", async ([, oldKeyPair, newKeyPair, expected]) => {
    const mocks = await Promise.all(
      [oldKeyPair, newKeyPair].map((keyPair) => startControllerMock(undefined, { keyPair })),
    );
    // The addresses have no scheme.
    const { differences } = await verify(mocks[0].endpoint, mocks[1].endpoint);
    expect(differences.map(({ name }) => name)).toEqual(expected);
  });
});

describe("addresses", () => {
  const matchError = (code) => ({ diagnostics: [{ code }] });
  const hasIpv6 = Object.values(networkInterfaces())
    .flat()
    .some(({ address }) => address === "::1");

  test.runIf(hasIpv6)("may be IPv6 addresses", async () => {
    const [ipv4, ipv6] = await Promise.all([startControllerMock(), startControllerMock(undefined, { host: "::1" })]);
    expect((await verify(ipv4.endpoint, ipv6.endpoint)).differences).toEqual([]);
    expect(ipv6.requests.length).toBeGreaterThan(0);
  });

  test("that resolve to the same controller are an error", async () => {
    const mock = await startControllerMock();
    await expect(verify(mock.endpoint, `localhost:${mock.port}`)).rejects.toMatchObject(
      matchError("ingress/invalid-address"),
    );
  });

  test("that are unreachable, or that answer no request, are an error", async () => {
    const [open, closed, ...resetting] = await Promise.all(
      [undefined, undefined, resetConnection, resetConnection].map((respond) => startControllerMock(respond)),
    );
    closed.stop();
    for (const [first, second] of [[open, closed], [closed, open], [open, resetting[0]], resetting])
      await expect(verify(first.url, second.url)).rejects.toMatchObject(matchError("ingress/unreachable"));
  });

  test("differ if only one has an open HTTPS port", async () => {
    const [first, second, open, closed] = await Promise.all(Array.from({ length: 4 }, () => startControllerMock()));
    closed.stop();
    const { differences } = await verify(`${first.endpoint},${open.port}`, `${second.endpoint},${closed.port}`);
    expect(differences).toMatchObject([{ name: "controller:port:https" }]);
  });

  test("that serve none of the Ingresses are an error", async () => {
    const mocks = await Promise.all([1, 2].map(() => startControllerMock(() => ({ status: 404, body: NGINX_PAGE }))));
    await expect(verify(mocks[0].url, mocks[1].url)).rejects.toMatchObject(matchError("ingress/not-compared"));
  });

  test("a controller that stops responding ends the run with a difference", async () => {
    const old = await startControllerMock();
    const failing = await startControllerMock(() => (failing.requests.length > 40 ? failing.stop() : {}));
    const ingresses = Array.from({ length: 200 }, (_, index) => buildIngress({}, `web-${index}`));
    const { differences } = await verify(old.url, failing.url, { ingresses });
    expect(differences[0].name).toBe("controller:unverified");
  });
});

test.for([
  [200, true],
  [403, false],
])("if both controllers answer %i, the allow-list is reported as not tested: %s", async ([status, expected]) => {
  const mocks = await Promise.all([1, 2].map(() => startControllerMock(() => ({ status }))));
  const ingresses = [buildIngress({ "whitelist-source-range": "10.0.0.0/8" })];
  const { warnings } = await verify(mocks[0].url, mocks[1].url, { ingresses });
  expect(warnings.some(({ message }) => message.includes("allow-list of shop/web"))).toBe(expected);
});
