// The examples "a CA rotation with restarts" and "a stuck Namespace".
import { X509Certificate } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { extractSections } from "../../../config/section.ts";
import { CONFIG_MAP, decodeSecretValue, NAMESPACE, SECRET } from "../../../kubernetes/kinds.ts";
import { findStatusCondition } from "../../../kubernetes/objects.ts";
import { loadCrds } from "../../../sandbox/crds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { createCertificate } from "../../../sandbox/tls.ts";
import { createTemporaryDirectory, expectSuccess, REPOSITORY_ROOT } from "../../support/project.ts";
import { startProxy } from "../../support/proxy.ts";
import { buildRef, buildStackConfig, deleteObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runUp } from "../../support/steps.ts";

const QUEUE = { apiVersion: "queues.example.com/v1", kind: "Queue" };
const API_SERVICE = { apiVersion: "apiregistration.k8s.io/v1", kind: "APIService" };
const sandbox = useSandbox({ crds: loadCrds([{ ...QUEUE, plural: "queues", scope: "Namespaced" }]) });
const { run, expectRunSucceeds } = createStepRunners(sandbox);
const readObject = (kind, path) => sandbox().client.get(buildRef(kind, path));

/** Replaces each stack reference by the value of its output in `outputs`. */
function loadExample(name, outputs = {}) {
  const { config } = load(readFileSync(join(REPOSITORY_ROOT, `examples/procedures/Pulumi.${name}.yaml`), "utf8"));
  return extractSections(
    JSON.parse(JSON.stringify(config), (_, value) => (value?.fromStack ? outputs[value.output] : value)),
  );
}

function createCaAndLeaf(name) {
  const ca = createCertificate(name, [], 30);
  const path = join(createTemporaryDirectory(), "ca.pem");
  writeFileSync(path, ca.key + ca.cert);
  return { ca: ca.cert, leaf: createCertificate("api", ["api.shop.svc"], 30, ["-CA", path, "-CAkey", path]) };
}

function isTrusted(certificate, bundle) {
  const authorities = bundle.split(/(?=-----BEGIN)/).map((pem) => new X509Certificate(pem));
  return authorities.some(({ publicKey }) => new X509Certificate(certificate).verify(publicKey));
}

test("the CA rotation keeps the server trusted at each restart, and ends with only the new CA", async () => {
  const [current, next] = [createCaAndLeaf("old"), createCaAndLeaf("new")];
  await createObjects(
    sandbox().client,
    buildManifest(NAMESPACE, "shop"),
    buildManifest(CONFIG_MAP, "shop/trust-bundle", { data: { "ca.crt": current.ca } }),
    buildManifest(SECRET, "shop/api-tls", {
      stringData: { "tls.crt": current.leaf.cert, "tls.key": current.leaf.key },
    }),
    buildDeployment("shop/web", "web", 1),
    buildDeployment("shop/api", "api", 1),
  );
  // Each workload reads its file only at startup.
  const loaded = { web: current.ca, api: current.leaf.cert };
  const restarts = [];
  const proxy = await startProxy(sandbox().controlPlane, async ({ requestName }) => {
    const [, name] = /^restart deployments\/(\w+)/.exec(requestName) ?? [];
    if (!name) return;
    loaded[name] =
      name === "web"
        ? (await readObject(CONFIG_MAP, "shop/trust-bundle")).data["ca.crt"]
        : decodeSecretValue(await readObject(SECRET, "shop/api-tls"), "tls.crt").toString();
    const state = `${name}: ${isTrusted(loaded.api, loaded.web) ? "trusted" : "untrusted"}`;
    if (restarts.at(-1) !== state) restarts.push(state);
  });
  const sections = loadExample("ca-rotation", {
    oldAndNewCa: current.ca + next.ca,
    newCa: next.ca,
    apiCertificate: next.leaf.cert,
    apiKey: next.leaf.key,
  });
  await expectSuccess(runUp(buildStackConfig(sandbox(), sections, proxy.kubeconfig)));
  expect(restarts).toEqual(["web: trusted", "api: trusted", "web: trusted"]);
  expect(loaded).toEqual({ web: next.ca, api: next.leaf.cert });
  expect((await expectRunSucceeds(runUp, sections)).writes).toEqual([]);
});

test("the stuck Namespace is unblocked only while it terminates, and only once", async () => {
  const metadata = { labels: { app: "orders" }, finalizers: ["queues.example.com/cleanup"] };
  const createNamespace = () =>
    createObjects(
      sandbox().client,
      buildManifest(NAMESPACE, "legacy"),
      buildManifest(QUEUE, "legacy/orders", { metadata }),
    );
  await createNamespace();
  const service = { namespace: "legacy", name: "metrics" };
  await createObjects(
    sandbox().client,
    buildManifest(API_SERVICE, "v1.metrics.queues.example.com", {
      spec: {
        group: "metrics.queues.example.com",
        version: "v1",
        service,
        groupPriorityMinimum: 1,
        versionPriority: 1,
      },
    }),
  );
  const sections = loadExample("stuck-namespace");
  // Without HOME, kubectl writes its cache to the working directory.
  const env = { HOME: createTemporaryDirectory() };
  const runUpWithHome = (config) => runUp(config, { env });
  const { code, writes } = await run(runUpWithHome, sections);
  expect([code, writes.filter(({ resource }) => /queues|apiservices/.test(resource))]).toEqual([1, []]);

  await deleteObject(sandbox(), buildRef(NAMESPACE, "legacy"));
  const readConditionStatus = async () =>
    findStatusCondition(await readObject(NAMESPACE, "legacy"), "NamespaceFinalizersRemaining")?.status;
  await expect.poll(readConditionStatus, { timeout: 30_000 }).toBe("True");
  await expectRunSucceeds(runUpWithHome, sections);
  expect(await readObject(NAMESPACE, "legacy")).toBeUndefined();

  await createNamespace();
  expect((await expectRunSucceeds(runUpWithHome, sections)).writes).toEqual([]);
});
