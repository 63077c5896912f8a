// A step is planned on the cluster as its predecessors will leave it.
import { expect, test } from "vitest";
import { CONFIG_MAP, DEPLOYMENT, POD } from "../../kubernetes/kinds.ts";
import { buildDeployment } from "../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { buildRef, useSandbox } from "../support/sandbox.ts";
import { createStepRunners, runDestroy, runPreview, runUp } from "../support/steps.ts";

const sandbox = useSandbox();
const { run, expectRunSucceeds, expectPreflightError } = createStepRunners(sandbox);
const target = { kind: "ConfigMap", namespace: "default" };

test("a deletion does not defer the errors of the patches that follow it", async () => {
  await createObjects(
    sandbox().client,
    buildManifest(CONFIG_MAP, "default/old"),
    buildDeployment("default/web", "web:1", 1),
  );
  const web = { kind: "Deployment", namespace: "default", name: "web", set: { "spec.replicas": 2 }, after: "absent" };
  const sections = {
    absent: { old: { ...target, names: ["old"] } },
    patches: {
      field: { ...web, set: { "spec.replicass": 2 } },
      kind: { ...web, kind: "Deploymnet" },
      missing: { ...web, name: "missing" },
      deleted: { ...target, name: "old", set: { "data.key": "value" }, after: "absent" },
    },
  };
  const expectedErrors = [/replicass/, /Deploymnet/, /default\/missing does not exist/, /default\/old does not exist/];
  const { code, output } = await run(runPreview, sections);
  expect(code, output).toBe(1);
  expect(output).not.toContain("Warnings");
  await expectPreflightError(sections, ...expectedErrors);
});

test("a gate that still waits defers a missing target", async () => {
  const { output } = await expectRunSucceeds(runPreview, {
    gates: { created: { objects: [{ kind: "ConfigMap", name: "default/future", for: "create" }] } },
    patches: { future: { ...target, name: "future", set: { "data.key": "value" }, after: "gates" } },
  });
  expect(output).toMatch(/Warnings\n.*default\/future does not exist/);
});

test("the plan lists what a predecessor's write causes", async () => {
  await createObjects(
    sandbox().client,
    buildDeployment("default/api", "api:1", 1),
    ...["settings", "expired"].map((name) => buildManifest(CONFIG_MAP, `default/${name}`)),
  );
  const restarts = { api: { namespace: "default", deployments: ["api"], configMaps: ["settings"] } };
  await expectRunSucceeds(runUp, { restarts });

  const sections = {
    patches: {
      settings: { ...target, name: "settings", set: { "data.key": "value" } },
      expired: { ...target, name: "expired", set: { "metadata.labels.state": "expired" }, retain: true },
    },
    absent: { expired: { ...target, selector: "state in (expired, gone)", after: "patches" } },
    // The restart follows the patch of its ConfigMap without `after`.
    restarts,
  };
  const { plans } = await expectRunSucceeds(runUp, sections);
  expect(Object.fromEntries(plans.map(({ step, allowedChanges }) => [step, allowedChanges]))).toMatchObject({
    "absent.expired": { keys: [expect.stringContaining("delete ConfigMap default/expired")], scopes: [] },
    "restarts.api": { keys: [expect.stringContaining("restart Deployment default/api")], scopes: [] },
  });
  expect(await sandbox().client.get(buildRef(CONFIG_MAP, "default/expired"))).toBeUndefined();
});

test("deleting a controller defers the error for its pods", async () => {
  await createObjects(sandbox().client, buildDeployment("default/owner", "owner:1", 0));
  const { uid } = (await sandbox().client.get(buildRef(DEPLOYMENT, "default/owner"))).metadata;
  const metadata = { ownerReferences: [{ ...DEPLOYMENT, name: "owner", uid, controller: true }] };
  await createObjects(
    sandbox().client,
    buildManifest(POD, "default/owned", { metadata, spec: { containers: [{ name: "a", image: "a" }] } }),
  );
  const pods = { kind: "Pod", namespace: "default", names: ["owned"] };
  await expectPreflightError({ absent: { pods } }, /would recreate Pod default\/owned/);
  const owner = { kind: "Deployment", namespace: "default", names: ["owner"] };
  const { output } = await expectRunSucceeds(runPreview, {
    absent: { owner, pods: { ...pods, after: "absent.owner" } },
  });
  expect(output).toMatch(/Warnings\n.*would recreate Pod default\/owned/);
});

test("a negative selector does not delete the Secret that stores a patch's previous values", async () => {
  await createObjects(sandbox().client, buildManifest(CONFIG_MAP, "default/patched", { data: { key: "original" } }));
  const sections = {
    patches: { it: { ...target, name: "patched", set: { "data.key": "value" } } },
    absent: { secrets: { kind: "Secret", namespace: "default", selector: "release!=2027", after: "patches" } },
  };
  await expectRunSucceeds(runUp, sections);
  await expectRunSucceeds(runDestroy, sections);
  expect((await sandbox().client.get(buildRef(CONFIG_MAP, "default/patched"))).data).toEqual({ key: "original" });
});
