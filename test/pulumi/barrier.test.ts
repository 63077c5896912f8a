import { expect, test } from "vitest";
import { selectBarrierLists } from "../../pulumi/barrier.ts";

const buildNames = (section, count) => Array.from({ length: count }, (_, index) => `${section}.e${index}`);

test.for([
  ["a new stack", 1, 50, () => []],
  ["a new stack with few followers", 0, 5, () => []],
  ["an unchanged stack of an earlier release", 0, 50, (names) => names],
  ["a stack of an earlier release with a new entry", 1, 50, (names) => names.slice(1)],
  ["an unchanged stack with a barrier", 1, 50, (names) => names, { urn: { type: "runbooks:index:Barrier" } }],
])("%s gets %i barriers", async ([, expectedCount, followerCount, selectStored, resources = {}]) => {
  const after = buildNames("absent", 50);
  const entries = [
    ...after.map((name) => ({ name, after: [] })),
    ...buildNames("patches", followerCount).map((name) => ({ name, after })),
  ];
  const steps = selectStored(entries.map(({ name }) => name)).map((entry) => ({ entry }));
  const lists = await selectBarrierLists(entries, { resources: Promise.resolve(resources), steps });
  expect([...lists]).toEqual(Array(expectedCount).fill(after));
});
