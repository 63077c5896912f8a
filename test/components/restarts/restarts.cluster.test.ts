import { expect, test } from "vitest";
import { CONFIG_MAP, DAEMON_SET, DEPLOYMENT } from "../../../kubernetes/kinds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { buildRef, buildStackConfig, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runUp, startSteps } from "../../support/steps.ts";

const sandbox = useSandbox();
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const readObject = (kind, name) => sandbox().client.get(buildRef(kind, `default/${name}`));
const buildConfigMap = (name, fields) => buildManifest(CONFIG_MAP, `default/${name}`, fields);
const { expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);

test("restarts each kind of workload once for each token and each change of the data", async () => {
  const agent = { ...buildDeployment("default/agent", "x"), kind: "DaemonSet" };
  await createManifests(buildDeployment("default/web", "x"), agent, buildConfigMap("conf", { data: { a: "1" } }));
  const getRevision = async () =>
    (await readObject(DEPLOYMENT, "web")).metadata.annotations?.["deployment.kubernetes.io/revision"];
  const buildSections = (token, name = "web") => ({
    restarts: { [name]: { namespace: "default", deployments: "web", configMaps: "conf", token } },
  });
  await expect.poll(getRevision).toBe("1");
  await expectRunSucceeds(runUp, buildSections(1));
  await expectNoChanges(buildSections("1", "renamed"));
  await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/conf"), { data: { a: "2" } });
  await expectRunSucceeds(runUp, buildSections(1));
  await expectRunSucceeds(runUp, buildSections(2));
  expect(await getRevision()).toBe("4");

  // The sandbox has no nodes, so the test sets the DaemonSet's status.
  const running = startSteps(
    buildStackConfig(sandbox(), { restarts: { agent: { namespace: "default", daemonSets: "agent", token: "a" } } }),
  );
  await expect.poll(async () => (await readObject(DAEMON_SET, "agent")).metadata.generation).toBe(2);
  expect(running.child.exitCode).toBeNull();
  const counts = {
    desiredNumberScheduled: 1,
    currentNumberScheduled: 1,
    updatedNumberScheduled: 1,
    numberAvailable: 1,
  };
  await sandbox().client.write(
    buildStatusPatch(await readObject(DAEMON_SET, "agent"), { observedGeneration: 2, ...counts }),
  );
  expect((await running.finished).code).toBe(0);
  await expectPreflightError(
    { restarts: { gone: { namespace: "default", statefulSets: "gone", token: "a" } } },
    { code: "target/not-found", object: "StatefulSet default/gone" },
  );
});
