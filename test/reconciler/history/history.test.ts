import { expect, test, vi } from "vitest";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { DEPLOYMENT, SECRET } from "../../../kubernetes/kinds.ts";
import { listFieldChanges } from "../../../reconciler/history/fields.ts";
import { decodeRunRecord, MAX_CHANGES_BYTES, MAX_RUN_COUNT } from "../../../reconciler/history/record.ts";
import { RunRecorder } from "../../../reconciler/history/recorder.ts";
import { HistorySlot } from "../../../reconciler/history/slot.ts";

// The origin comes from git, which can take longer than a journal waits for its first write.
vi.mock("../../../reconciler/history/origin.ts", () => ({ readRunOrigin: async () => ({}) }));

const REF = { ...DEPLOYMENT, namespace: "shop", name: "web" };
const EMPTY_RUN = {
  operation: "up",
  startedAt: "",
  result: "succeeded",
  errorCodes: [],
  changes: [],
  omittedChangeCount: 0,
};

/** Stores ConfigMaps with optimistic locking, and collects Events. */
function createClient() {
  const objects = new Map();
  const events = [];
  const client = {
    stateNamespace: "kube-system",
    now: Date.now,
    withUserAgent: () => client,
    list: async () => ({ items: [...objects.values()] }),
    get: async ({ name }) => objects.get(name),
    async write({ ref, body }) {
      if (ref.kind === "Event") events.push(body);
      if (ref.kind !== "ConfigMap") return {};
      const version = objects.get(ref.name)?.metadata.resourceVersion;
      if (version !== body.metadata.resourceVersion) throw new ApiError("write", 409, "conflict");
      const metadata = { ...body.metadata, name: ref.name, resourceVersion: String(Number(version ?? 0) + 1) };
      return objects.set(ref.name, { ...ref, ...body, metadata }).get(ref.name);
    },
  };
  return { client, events, listRuns: () => [...objects.values()].map(decodeRunRecord) };
}

function startRun(client) {
  const recorder = new RunRecorder({ id: "a", operation: "up" });
  const step = { name: "step", isSecret: false, redact: (text) => text.replaceAll("walrus", "[secret]") };
  const recordAction = recorder.createActionRecorder({ client, clusterId: "cluster" }, step);
  const applyAction = (fields, apply = async () => {}) => {
    const action = {
      verb: "delete",
      object: "Deployment shop/web",
      reason: "",
      change: { verb: "delete", ref: REF, body: {} },
    };
    return recordAction({ ...action, ...fields }, { findCachedObject: () => undefined }, apply);
  };
  return { recorder, applyAction };
}

test.for([
  [
    { spec: { replicas: 2, paused: true } },
    { spec: { replicas: 0, paused: null, other: null } },
    ["spec.replicas 2 0", "spec.paused true (absent)"],
  ],
  [{ spec: { replicas: 2 } }, { metadata: { resourceVersion: "1" }, spec: { replicas: 2 } }, []],
  [undefined, { spec: { replicas: 0 } }, ["spec.replicas (unknown) 0"]],
  [
    {
      containers: [
        { name: "a", image: "a:1" },
        { name: "b", image: "b:1" },
      ],
    },
    {
      containers: [
        { name: "a", image: "a:2" },
        { name: "b", image: "b:1" },
      ],
    },
    ['containers[name=a].image "a:1" "a:2"'],
  ],
  [
    { env: [] },
    { env: [{ name: "DB_PASSWORD", value: "plain" }] },
    ["env[name=DB_PASSWORD].value (absent) (redacted)"],
  ],
  [{ args: ["--token", "old"] }, { args: ["--token", "new"] }, ['args ["--token",(redacted)] ["--token",(redacted)]']],
  [{ ...SECRET, data: { a: "b2xk" } }, { data: { a: "bmV3" } }, ["data.a (redacted) (redacted)"]],
])("lists the field changes of %j under the patch %j", ([object, body, expected]) => {
  const write = { verb: "patch", ref: object?.kind ? SECRET : REF, body };
  const fields = listFieldChanges(write, object && { object, isComplete: true }, false);
  expect(fields.map((field) => Object.values(field).join(" "))).toEqual(expected);
});

test("concurrent runs replace the oldest runs, and never each other", async () => {
  const { client, listRuns } = createClient();
  const storeRun = (index) => new HistorySlot(client, `${index}`).write({ ...EMPTY_RUN, id: `${index}` });
  for (let index = 0; index < MAX_RUN_COUNT; index++) await storeRun(index);
  await Promise.all([0, 1, 2].map((offset) => storeRun(MAX_RUN_COUNT + offset)));
  const ids = listRuns().map(({ id }) => Number(id));
  expect(ids.toSorted((a, b) => a - b)).toEqual(Array.from({ length: MAX_RUN_COUNT }, (_, index) => index + 3));
});

test("counts the changes over the size limit, and creates an Event for each change", async () => {
  const { client, events, listRuns } = createClient();
  const { recorder, applyAction } = startRun(client);
  await Promise.all(Array.from({ length: 500 }, () => applyAction({ reason: `walrus ${"é".repeat(1000)}` })));
  await recorder.finish();
  const [{ changes, omittedChangeCount }] = listRuns();
  expect([changes.length + omittedChangeCount, events.length]).toEqual([500, 500]);
  expect(Buffer.byteLength(JSON.stringify(changes))).toBeLessThan(MAX_CHANGES_BYTES);
  expect(JSON.stringify([changes, events])).not.toContain("walrus");
});

test("drops a rejected write, and keeps a write without a response as unconfirmed", async () => {
  const { client, events, listRuns } = createClient();
  const { recorder, applyAction } = startRun(client);
  for (const status of [409, 0]) {
    const error = new ApiError("delete", status, "failed");
    await expect(applyAction({ reason: `status ${status}` }, () => Promise.reject(error))).rejects.toBe(error);
  }
  await recorder.finish(new ApiError("delete", 0, "failed"));
  expect(listRuns()).toMatchObject([{ result: "failed", changes: [{ reason: "status 0", isUnconfirmed: true }] }]);
  expect(events).toEqual([]);
});

test("a second process of a run continues its record", async () => {
  const { client, listRuns } = createClient();
  for (const reason of ["program", "provider"]) {
    const { recorder, applyAction } = startRun(client);
    await applyAction({ reason });
    await recorder.finish();
  }
  expect(listRuns()).toMatchObject([{ changes: [{ reason: "program" }, { reason: "provider" }] }]);
});
