// The library's status updates on a real API server.
import { beforeEach, describe, expect, test } from "vitest";
import { ADD_ON, MANAGED_CLUSTER } from "../../../components/managed-clusters/api.ts";
import * as library from "../../../components/managed-clusters/library.ts";
import { HAS_REAL_CRDS } from "../../../sandbox/crds.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { useHub } from "../../support/managed-clusters.ts";
import { startProxy } from "../../support/proxy.ts";
import { buildRef, deleteObject } from "../../support/sandbox.ts";

const { hub, sandbox, getObject, resetHub } = await useHub();
const createObject = (kind, path, fields) => createObjects(sandbox().client, buildManifest(kind, path, fields));

beforeEach(() => resetHub());

describe.for([
  [
    "a ManagedCluster",
    MANAGED_CLUSTER,
    "one",
    (client, ...args) => library.updateManagedClusterStatus(client, "one", ...args),
  ],
  [
    "an add-on",
    ADD_ON,
    "default/one",
    (client, ...args) => library.updateManagedClusterAddOnStatus(client, "default", "one", ...args),
  ],
])("the status update of %s", ([, kind, path, update]) => {
  const [EARLY, LATE] = ["2027-01-01T00:00:00Z", "2027-01-01T00:00:20Z"];
  const buildCondition = (type, status = "True", fields) => ({
    type,
    status,
    reason: "MyReason",
    message: "my-message",
    lastTransitionTime: EARLY,
    ...fields,
  });
  const createTarget = async (conditions) => {
    await createObject(kind, path, { spec: {} });
    if (conditions) await sandbox().client.write(buildStatusPatch(await getObject(kind, path), { conditions }));
  };
  const connectThroughProxy = async (interceptor) => {
    const proxy = await startProxy(sandbox().controlPlane, interceptor);
    return [await library.Client.connect({ kubeconfig: proxy.kubeconfig }), proxy];
  };
  const mutators = [library.settingCondition(buildCondition("one"))];
  const changed = buildCondition("one", "False", { reason: "Other", message: "other", lastTransitionTime: LATE });
  beforeEach(() => void (hub.isPaused = true));

  test.for([
    ["adds the first condition", undefined, buildCondition("test"), [buildCondition("test")], true],
    [
      "appends a condition",
      [buildCondition("two")],
      buildCondition("one"),
      [buildCondition("two"), buildCondition("one")],
      true,
    ],
    [
      "replaces a condition in place",
      [buildCondition("one"), buildCondition("two")],
      changed,
      [changed, buildCondition("two")],
      true,
    ],
    [
      "does not write an unchanged condition",
      [buildCondition("one")],
      buildCondition("one", "True", { lastTransitionTime: LATE }),
      [buildCondition("one")],
      false,
    ],
  ])("%s", async ([, stored, desired, conditions, isUpdated]) => {
    await createTarget(stored);
    const [client, proxy] = await connectThroughProxy();
    expect(await update(client, [library.settingCondition(desired)])).toEqual({ status: { conditions }, isUpdated });
    expect((await getObject(kind, path)).status).toEqual({ conditions });
    const { uid } = (await getObject(kind, path)).metadata;
    expect(proxy.writes.map(({ body }) => body.metadata)).toEqual(
      isUpdated ? [{ uid, resourceVersion: expect.any(String) }] : [],
    );
  });

  test("rethrows the error of a failed write, and writes nothing if a mutator throws", async () => {
    await createTarget();
    const [client, proxy] = await connectThroughProxy((exchange) => void (exchange.isWrite && exchange.respond(500)));
    await expect(update(client, [...mutators, () => Promise.reject(new Error("mutator failed"))])).rejects.toThrow(
      "mutator failed",
    );
    expect(proxy.writes).toEqual([]);
    await expect(update(client, mutators)).rejects.toThrow("injected 500");
  });

  test("retries more than four conflicts, loses no concurrent update, and stops at the timeout", async () => {
    await createTarget();
    const [client, proxy] = await connectThroughProxy(
      (exchange) => void (exchange.isWrite && proxy.writes.length <= 5 && exchange.respond(409)),
    );
    expect((await update(client, mutators)).isUpdated).toBe(true);
    const types = ["a", "b", "c", "d", "e", "f"];
    await Promise.all(types.map((type) => update(sandbox().client, [library.settingCondition(buildCondition(type))])));
    expect((await getObject(kind, path)).status.conditions.map(({ type }) => type).toSorted()).toEqual([
      ...types,
      "one",
    ]);
    proxy.interceptor = (exchange) => void (exchange.isWrite && exchange.respond(409));
    await expect(update(client, [library.settingCondition(changed)], { timeout: "200ms" })).rejects.toMatchObject({
      diagnostics: [{ code: "fleet/status-timeout" }],
    });
  });

  test("does not write to a recreated object", async () => {
    await createTarget();
    const recreateObject = async () => {
      await deleteObject(sandbox(), buildRef(kind, path));
      await createTarget();
    };
    await expect(update(sandbox().client, [...mutators, recreateObject])).rejects.toMatchObject({
      diagnostics: [{ code: "fleet/object-recreated" }],
    });
    expect((await getObject(kind, path)).status).toBeUndefined();
  });

  test.runIf(HAS_REAL_CRDS)("rejects the reasons that the real CRD rejects", async () => {
    await createTarget();
    const hyphen = buildCondition("one", "True", { reason: "my-reason" });
    await expect(update(sandbox().client, [(status) => (status.conditions = [hyphen])])).rejects.toThrow(
      "should match",
    );
    await expect(update(sandbox().client, [library.settingCondition(hyphen)])).rejects.toMatchObject({
      diagnostics: [{ code: "fleet/invalid-argument" }],
    });
  });
});
