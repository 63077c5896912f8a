// Runs gates in the test process, and simulates an operating-system-manager.
import { createServer } from "node:https";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, vi } from "vitest";
import { loadStep } from "../../components/registry.ts";
import { DEPLOYMENT, POD, VALIDATING_WEBHOOKS } from "../../kubernetes/kinds.ts";
import { buildCreateRequest, getObjectRef } from "../../kubernetes/objects.ts";
import { createError, RunbookError } from "../../lib/diagnostics.ts";
import { formatProgressEvent } from "../../reconciler/format.ts";
import { RunLease } from "../../reconciler/lease.ts";
import { reconcile } from "../../reconciler/reconciler.ts";
import { IMAGES } from "../../sandbox/kubelet.ts";
import { buildManifest, buildSchemalessCrd, createObjects } from "../../sandbox/manifests.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../sandbox/tls.ts";
import { buildRef } from "./sandbox.ts";

/** Runs one entry of `section`. `finished` resolves to the result, and never rejects. */
export function startGate(client, config, section = "gates") {
  const abortController = new AbortController();
  const run = {
    waits: "",
    isFinished: false,
    log: "",
    /** Resolves once the waits of the latest plan, one `object: state` per line, match `pattern`. */
    expectWait: async (pattern) =>
      expect.poll(() => (run.isFinished ? `finished: ${run.output}` : run.waits), { interval: 5 }).toMatch(pattern),
    waitForLog: async (pattern) => expect.poll(() => run.log).toMatch(pattern),
    abort: () =>
      abortController.abort(new RunbookError(createError("run/interrupted", "The test aborted the gate.", ""))),
    async expectSuccess() {
      expect((await run.finished).output).toBe("passed");
      return run.outputs;
    },
    /** Each expectation is an error code, or a RegExp for the output. */
    async expectFailure(...expectations) {
      const { output, codes } = await run.finished;
      for (const expected of expectations)
        if (expected instanceof RegExp) expect(output).toMatch(expected);
        else expect(codes, output).toContain(expected);
    },
  };
  const reconcileEntry = async () => {
    const { step, resolveArgs } = await loadStep(`${section}.main`);
    const plan = (...inputs) => {
      const result = step.plan(...inputs);
      run.waits = result.waits.map(({ object, state }) => `${object}: ${state}`).join("\n") || "nothing";
      return result;
    };
    return reconcile({ ...step, plan }, await resolveArgs("gate", { timeout: "2m", ...config }, { isSecret: false }), {
      session: { client, lease: new RunLease(client) },
      name: "gate",
      allowedChanges: [],
      onProgress: (event) => (run.log += `${formatProgressEvent(event)}\n`),
      signal: abortController.signal,
    });
  };
  run.finished = reconcileEntry()
    .then(
      (outputs) => ({ outputs, output: "passed", codes: [] }),
      (error) => ({ output: error.message, codes: error.diagnostics?.map(({ code }) => code) }),
    )
    .then((result) => {
      Object.assign(run, result, { isFinished: true });
      return result;
    });
  onTestFinished(run.abort);
  return run;
}

/** Mocks `performance.now()` until the test ends, and returns a function that advances it. Timers are not affected. */
export function mockMonotonicClock() {
  const getRealTime = performance.now.bind(performance);
  let offsetMs = 0;
  const spy = vi.spyOn(performance, "now").mockImplementation(() => getRealTime() + offsetMs);
  onTestFinished(() => spy.mockRestore());
  return (durationMs) => void (offsetMs += durationMs);
}

/** Waits until a webhook rejects a dry run of creating `object`. The API server loads webhooks asynchronously. */
export function waitForWebhookRejection(client, object) {
  const getRejectingWebhook = () =>
    client.write(buildCreateRequest(getObjectRef(object), object), { dryRun: true }).catch(({ webhook }) => webhook);
  return expect.poll(getRejectingWebhook).toBeTypeOf("string");
}

export const READY_POD_STATUS = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
export const UNREADY_POD_STATUS = { phase: "Running", conditions: [{ type: "Ready", status: "False" }] };

export async function setStatus(sandbox, kind, path, status) {
  return sandbox.client.write({ verb: "patch", ref: buildRef(kind, path), subresource: "status", body: { status } });
}

/** The simulated kubelet ignores this pod, so only the test sets its status. */
export async function createPod(sandbox, path, app, status, metadata = {}) {
  const spec = { containers: [{ name: "main", image: IMAGES.neverReady }] };
  await createObjects(sandbox.client, buildManifest(POD, path, { metadata: { labels: { app }, ...metadata }, spec }));
  if (status) await setStatus(sandbox, POD, path, status);
}

export function buildGateDeployment(path, { replicas = 1, image = "sandbox.test/app" } = {}) {
  const labels = { app: path.split("/")[1] };
  const template = { metadata: { labels }, spec: { containers: [{ name: "main", image }] } };
  return buildManifest(DEPLOYMENT, path, { spec: { replicas, selector: { matchLabels: labels }, template } });
}

export const OSM = "operatingsystemmanager.k8c.io";
export const OSM_DEPLOYMENTS = ["", "-webhook"].map((suffix) =>
  buildGateDeployment(`kube-system/operating-system-manager${suffix}`),
);
export const OSM_CRDS = ["Profile", "Config"].map((noun) =>
  buildSchemalessCrd(
    { apiVersion: `${OSM}/v1alpha1`, kind: `OperatingSystem${noun}` },
    `operatingsystem${noun.toLowerCase()}s`,
    "Namespaced",
  ),
);

/** Starts an admission webhook server. Its `mode` is `allow`, `deny` or `down`. */
export async function startWebhook() {
  const tls = createSelfSignedCertificate([LOOPBACK]);
  const webhook = { mode: "allow", reviews: [] };
  const server = createServer(tls, async (clientRequest, clientResponse) => {
    const { apiVersion, kind, request } = await json(clientRequest);
    if (webhook.mode === "down") return void clientResponse.writeHead(503).end();
    webhook.reviews.push(request);
    const response = { uid: request.uid, allowed: webhook.mode === "allow", status: { message: "denied by the test" } };
    clientResponse.setHeader("content-type", "application/json").end(JSON.stringify({ apiVersion, kind, response }));
  });
  const clientConfig = {
    url: `https://${LOOPBACK}:${await listenOnLoopback(server)}`,
    caBundle: encodeBase64(tls.cert),
  };
  webhook.close = () => server.close().closeAllConnections();
  webhook.buildConfiguration = (name, group, resource, fields = {}) => {
    const rules = [{ operations: ["CREATE"], apiGroups: [group], apiVersions: ["*"], resources: [resource] }];
    const hook = {
      name: "check.sandbox.test",
      clientConfig,
      rules,
      sideEffects: "None",
      admissionReviewVersions: ["v1"],
    };
    return buildManifest(VALIDATING_WEBHOOKS, name, { webhooks: [{ ...hook, ...fields }] });
  };
  return webhook;
}
