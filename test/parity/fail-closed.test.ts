// If HAProxy has not loaded a part of a conversion, no request that nginx denies reaches an upstream.
import { afterAll, beforeAll, expect, test } from "vitest";
import { buildManifests } from "../../automation/report/ingress-manifests.ts";
import { auditObjects } from "../../bench/ingress/proxy-pair.ts";
import { observeRequest } from "../../sandbox/data-plane/comparison.ts";
import { ECHO_HEADER } from "../../sandbox/data-plane/echo.ts";
import { startHAProxy } from "../../sandbox/data-plane/haproxy/index.ts";
import { startNginx } from "../../sandbox/data-plane/nginx/index.ts";
import { Upstreams } from "../../sandbox/data-plane/upstreams.ts";
import { PROTECTED_ROUTES } from "./protected-routes.ts";
import { instantiateScenario } from "./scenario.ts";
import { describeOnProxies } from "./suite.ts";

const SNIPPET = "haproxy.org/backend-config-snippet";

/** Appends an unknown action to the backend snippet of each object whose name matches `pattern`. */
function breakSnippets(manifests, pattern) {
  const selected = manifests.filter(({ metadata }) => metadata.annotations?.[SNIPPET] && pattern.test(metadata.name));
  expect(selected).not.toEqual([]);
  for (const { metadata } of selected) metadata.annotations[SNIPPET] += "\nhttp-request unknown-action";
  return manifests;
}

function omitSetting(manifests, key) {
  const { data } = manifests.find(({ kind, data }) => kind === "ConfigMap" && key in data);
  delete data[key];
  return manifests;
}

function omitKind(manifests, omittedKind) {
  expect(manifests.map(({ kind }) => kind)).toContain(omittedKind);
  return manifests.filter(({ kind }) => kind !== omittedKind);
}

/** Each function changes the audit's output, or the controller's options. */
const FAULTS = {
  "every backend snippet is faulty": (manifests) => breakSnippets(manifests, /./),
  "the snippet of a host's first Ingress is faulty": (manifests) => breakSnippets(manifests, /^ingress-0/),
  "the snippet of a host's second Ingress is faulty": (manifests) => breakSnippets(manifests, /^ingress-1/),
  ...Object.fromEntries(
    ["backend", "frontend", "global", "all"].map((value) => [
      `--disable-config-snippets=${value}`,
      (manifests, options) => Object.assign(options, { disableConfigSnippets: value }) && manifests,
    ]),
  ),
  "the controller's ConfigMap is missing": (manifests) => omitKind(manifests, "ConfigMap"),
  "frontend-config-snippet is missing": (manifests) => omitSetting(manifests, "frontend-config-snippet"),
  "global-config-snippet is missing": (manifests) => omitSetting(manifests, "global-config-snippet"),
  "the generated Secrets are missing": (manifests) => omitKind(manifests, "Secret"),
  "the Lua files are empty": (manifests, options) => {
    options.files = Object.fromEntries(Object.keys(options.files).map((name) => [name, "\n"]));
    return manifests;
  },
};

describeOnProxies("a protected route fails closed", () => {
  const upstreams = new Upstreams();
  const options = { hosts: upstreams.hosts };
  const [objects, cases] = [[], []];
  let conversion, haproxy;
  beforeAll(async () => {
    for (const [index, [title, scenario]] of Object.entries(PROTECTED_ROUTES).entries()) {
      const instance = await instantiateScenario(scenario, index, upstreams);
      objects.push(...instance.objects);
      cases.push(...instance.cases.map((item) => ({ ...item, title: `${title}: ${item.text}` })));
    }
    conversion = await auditObjects(objects);
    haproxy = await startHAProxy([], options);
  });
  afterAll(() => Promise.all([haproxy?.stop(), upstreams.stop()]));

  async function loadConversion(injectFault) {
    Object.assign(options, { files: conversion.controllerConfig.files, disableConfigSnippets: undefined });
    const manifests = injectFault(JSON.parse(JSON.stringify(buildManifests(conversion))), options);
    const existing = objects.filter(({ kind }) => kind !== "Ingress");
    await haproxy.update([...existing, ...manifests, ...upstreams.buildEndpointSlices(manifests)]);
  }

  async function sendCases(dataPlane) {
    return Promise.all(
      cases.map(async (item) => ({ ...item, ...(await observeRequest(dataPlane, item.request, upstreams)) })),
    );
  }

  async function listUnexpectedStatuses(dataPlane) {
    const unexpected = (await sendCases(dataPlane)).filter(
      ({ status, expected }) => String(status) !== expected.status,
    );
    return unexpected.map(({ title, status }) => `${title}, got ${status}`);
  }

  test("nginx gives the expected statuses", async ({ onTestFinished }) => {
    const nginx = await startNginx(objects, options);
    onTestFinished(() => nginx.stop());
    expect(await listUnexpectedStatuses(nginx)).toEqual([]);
  });

  test("without a fault, HAProxy gives the expected statuses", async () => {
    await loadConversion((manifests) => manifests);
    expect(await listUnexpectedStatuses(haproxy)).toEqual([]);
  });

  test.for(Object.entries(FAULTS))("%s", async ([, injectFault]) => {
    await loadConversion(injectFault);
    const denied = (await sendCases(haproxy)).filter(({ expected }) => expected.status !== "200");
    expect(denied.filter(({ headers }) => ECHO_HEADER in headers).map(({ title }) => title)).toEqual([]);
    expect(denied.filter(({ status }) => status === 0)).toEqual([]);
  });

  // The controller cannot attribute these errors to a backend snippet, so it loads no route at all.
  test.for([
    ["a Lua file is missing", (manifests) => Object.assign(options, { files: {} }) && manifests],
    [
      "the generated Ingress with the users is missing",
      (manifests) => manifests.filter(({ metadata }) => !metadata.annotations?.["haproxy.org/auth-secret"]),
    ],
  ])("%s", async ([, injectFault]) => {
    await expect(loadConversion(injectFault)).rejects.toThrow("HAProxy rejected the configuration");
    expect((await sendCases(haproxy)).filter(({ headers }) => ECHO_HEADER in headers)).toEqual([]);
  });
});
