// The verification before a retirement, with mocks for the responses of nginx and HAProxy.
import { expect, test } from "vitest";
import { DEPLOYMENT, NAMESPACE } from "../../../kubernetes/kinds.ts";
import {
  buildHAProxyManifests,
  buildNginxIngress,
  buildNginxManifests,
  simulateLoadBalancers,
} from "../../../sandbox/ingress.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { startControllerMock } from "../../support/controller-mocks.ts";
import { runCli } from "../../support/project.ts";
import { buildRef, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp } from "../../support/steps.ts";

const sandbox = useSandbox({ simulators: [simulateLoadBalancers] });
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);

/** The Ingress has no host, so the cutover resolves no name. */
async function installControllers(name, respondAsHAProxy) {
  await createObjects(
    sandbox().client,
    buildManifest(NAMESPACE, name),
    ...buildNginxManifests(name).filter(({ kind }) => !kind.includes("Webhook")),
    ...buildHAProxyManifests(`haproxy-${name}`, name),
    buildNginxIngress(`${name}/web`, name, ""),
  );
  const [nginx, haproxy] = await Promise.all([startControllerMock(), startControllerMock(respondAsHAProxy)]);
  const entry = {
    phase: "retire",
    nginxClass: name,
    haproxyClass: `haproxy-${name}`,
    acceptOffline: { [`IngressClass ${name}`]: ["dns"] },
    verifyAddresses: { nginx: nginx.url, haproxy: haproxy.url },
    timeout: "60s",
  };
  return {
    nginx,
    haproxy,
    buildSections: (fields) => ({ ingressCutovers: { [name]: { ...entry, ...fields } } }),
    hasNginx: async () => (await sandbox().client.get(buildRef(DEPLOYMENT, `${name}/controller`))) !== undefined,
  };
}

test("a difference blocks the retirement until it is accepted by name", async () => {
  const respond = () => ({ headers: { "x-frame-options": "deny" } });
  const { nginx, buildSections, hasNginx } = await installControllers("differs", respond);
  const error = { code: "ingress/response-differs", object: "differs/web:x-frame-options" };
  await expectRunSucceeds(runPreview, buildSections());
  expect(nginx.requests).toEqual([]);
  expectErrors(await run(runUp, buildSections({ patience: "1s" })), error);
  await expectPreflightError(buildSections({ acceptDifferences: ["unverified", "differs/web:status"] }), error);
  expect(await hasNginx()).toBe(true);

  const accepted = buildSections({ acceptDifferences: [error.object] });
  nginx.requests.length = 0;
  expect((await expectRunSucceeds(runPreview, accepted)).writes).toEqual([]);
  const requestsPerVerification = nginx.requests.splice(0).length;
  await expectRunSucceeds(runUp, accepted);
  await expectNoChanges(accepted);
  // The preflight and the step each verify at most once.
  expect(nginx.requests.length).toBeLessThanOrEqual(2 * requestsPerVerification);
  expect([requestsPerVerification > 0, await hasNginx()]).toEqual([true, false]);
});

test("the verification is repeated while HAProxy loads the copies", async () => {
  let requestCount = 0;
  const { buildSections, hasNginx } = await installControllers("loads", () => ({
    status: ++requestCount > 6 ? 200 : 404,
  }));
  await expectRunSucceeds(runUp, buildSections());
  expect([requestCount > 6, await hasNginx()]).toEqual([true, false]);
});

test("an unreachable nginx fails the preflight until that is accepted", async () => {
  const { nginx, buildSections, hasNginx } = await installControllers("closed");
  nginx.stop();
  await expectPreflightError(buildSections(), { code: "ingress/unverified" });
  await expectRunSucceeds(runUp, buildSections({ acceptDifferences: ["unverified"] }));
  expect(await hasNginx()).toBe(false);
});

test("runbook ingress verify derives its requests from the live Ingresses", async () => {
  const { nginx, haproxy } = await installControllers("live", () => ({ headers: { "x-frame-options": "deny" } }));
  const flags = ["--kubeconfig", sandbox().controlPlane.getKubeconfigPath("operator"), "--nginx-class=live", "--json"];
  const { code, stdout } = await runCli(["ingress", "verify", "--old", nginx.url, "--new", haproxy.url, ...flags]);
  expect([code, JSON.parse(stdout).differences]).toMatchObject([1, [{ name: "live/web:x-frame-options" }]]);
});
