import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { ApiError } from "../../kubernetes/api-error.ts";
import { CONFIG_MAP, SECRET } from "../../kubernetes/kinds.ts";
import { ListBatcher } from "../../kubernetes/list-batcher.ts";

const buildObjects = (count) => Array.from({ length: count }, (_, index) => ({ metadata: { name: `o${index}` } }));
const selectObjects = (objects, { name, labels = {} }) =>
  objects.filter(
    ({ metadata }) =>
      (!name || metadata.name === name) &&
      Object.entries(labels).every(([key, value]) => metadata.labels[key] === value),
  );

function createBatcher(objects, collectionStatus) {
  const requests = [];
  const batcher = new ListBatcher(async (query, _, maxCount = Infinity) => {
    requests.push(query);
    if (collectionStatus && !query.name) throw new ApiError("list", collectionStatus, "failed");
    const items = selectObjects(objects, query);
    return { items: items.slice(0, maxCount), resourceVersion: "7", isTruncated: items.length > maxCount };
  });
  return { batcher, requests };
}

/** Each request stays in flight until the test calls its `respond`. */
function createManualBatcher() {
  const requests = [];
  const batcher = new ListBatcher((_, signal) => {
    const { promise, resolve } = Promise.withResolvers();
    requests.push({ signal, respond: (resourceVersion) => resolve({ items: [], resourceVersion }) });
    return promise;
  });
  const waitForRequests = (count) => expect.poll(() => requests.length, { interval: 1 }).toBe(count);
  return { batcher, requests, waitForRequests };
}

test.for([
  ["few names", CONFIG_MAP, 7, 7, undefined, [7, 7]],
  ["many names", CONFIG_MAP, 3000, 3000, undefined, [1, 1]],
  ["a much larger collection", CONFIG_MAP, 10, 31, undefined, [11, 10]],
  ["a forbidden collection", CONFIG_MAP, 10, 10, 403, [11, 10]],
  ["a collection with an unreadable object", CONFIG_MAP, 10, 10, 500, [11, 10]],
  ["the data of Secrets", SECRET, 10, 10, undefined, [10, 10]],
  ["the metadata of Secrets", { ...SECRET, isMetadataOnly: true }, 10, 100, undefined, [1, 1]],
])("the request count for %s", async ([, scope, queryCount, objectCount, collectionStatus, expectedCounts]) => {
  const objects = buildObjects(objectCount);
  const { batcher, requests } = createBatcher(objects, collectionStatus);
  const targets = objects.slice(-queryCount);
  for (const expectedCount of expectedCounts) {
    const results = await Promise.all(targets.map(({ metadata }) => batcher.list({ ...scope, name: metadata.name })));
    expect(results).toEqual(targets.map((object) => ({ items: [object], resourceVersion: "7" })));
    expect(requests.splice(0)).toHaveLength(expectedCount);
  }
});

test("no separate lists follow a merged list that the server has throttled", async () => {
  const objects = buildObjects(10);
  const { batcher, requests } = createBatcher(objects, 429);
  const lists = objects.map(({ metadata }) => batcher.list({ ...CONFIG_MAP, name: metadata.name }));
  expect((await Promise.allSettled(lists)).map(({ reason }) => reason.status)).toEqual(Array(10).fill(429));
  expect(requests).toHaveLength(1);
});

test("a merged list has the results of separate lists", async () => {
  const labels = fc.dictionary(fc.constantFrom("app", "tier"), fc.constantFrom("a", "b", ""));
  const name = fc.nat(12).map((index) => `o${index}`);
  const objects = fc.uniqueArray(fc.record({ metadata: fc.record({ name, labels }) }), {
    selector: ({ metadata }) => metadata.name,
  });
  const queries = fc.array(fc.record({ name, labels }, { requiredKeys: [] }), { minLength: 15, maxLength: 30 });
  const property = fc.asyncProperty(objects, queries, async (objects, queries) => {
    const { batcher } = createBatcher(objects);
    const results = await Promise.all(queries.map((query) => batcher.list({ ...CONFIG_MAP, ...query })));
    expect(results.map(({ items }) => items)).toEqual(queries.map((query) => selectObjects(objects, query)));
  });
  await fc.assert(property, { seed: 24, numRuns: 50 });
});

test("a list never gets the response to a request that was sent before the call", async () => {
  const { batcher, requests, waitForRequests } = createManualBatcher();
  const lists = [];
  for (let index = 0; index < 20; index++) {
    lists.push(batcher.list(CONFIG_MAP));
    await waitForRequests(Math.min(index + 1, 3));
    await yieldToEventLoop();
  }
  for (const [index, { respond }] of requests.entries()) respond(String(index));
  await waitForRequests(4);
  requests[3].respond("3");
  const versions = (await Promise.all(lists)).map(({ resourceVersion }) => resourceVersion);
  expect(versions).toEqual(["0", "1", "2", ...Array(17).fill("3")]);
});

test("a shared request is aborted only with its last caller", async () => {
  const { batcher, requests, waitForRequests } = createManualBatcher();
  const controllers = [new AbortController(), new AbortController()];
  const lists = controllers.map(({ signal }) => batcher.list(CONFIG_MAP, signal));
  await waitForRequests(1);
  for (const [index, controller] of controllers.entries()) {
    expect(requests[0].signal.aborted).toBe(false);
    controller.abort(new Error(`caller ${index}`));
    await expect(lists[index]).rejects.toThrow(`caller ${index}`);
  }
  expect(requests[0].signal.aborted).toBe(true);
});

test("a request is aborted with its caller after the other lists of its batch have ended", async () => {
  const { batcher, requests, waitForRequests } = createManualBatcher();
  const controller = new AbortController();
  const ended = batcher.list({ ...CONFIG_MAP, name: "a" });
  const aborted = batcher.list({ ...CONFIG_MAP, name: "b" }, controller.signal);
  await waitForRequests(2);
  requests[0].respond("1");
  await ended;
  controller.abort(new Error("second caller"));
  await expect(aborted).rejects.toThrow("second caller");
  expect(requests[1].signal.aborted).toBe(true);
});

test("a list that is aborted before it is sent does not affect the next list", async () => {
  const { batcher, requests } = createBatcher([]);
  const controller = new AbortController();
  const aborted = batcher.list(CONFIG_MAP, controller.signal);
  controller.abort();
  const results = await Promise.allSettled([aborted, batcher.list(CONFIG_MAP)]);
  expect([results.map(({ status }) => status), requests.length]).toEqual([["rejected", "fulfilled"], 1]);
});
