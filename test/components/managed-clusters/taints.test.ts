import * as fc from "fast-check";
import { expect, test } from "vitest";
import { addTaint, findTaint, isTaintEqual, removeTaints } from "../../../components/managed-clusters/library.ts";
import { HUB_TAINT_KEYS, mergeTaints } from "../../../components/managed-clusters/taints.ts";

const [UNREACHABLE, UNAVAILABLE] = ["example.test/unreachable", "example.test/unavailable"].map((key) => ({
  key,
  effect: "NoSelect",
}));
const addTime = (taint) => ({ ...taint, timeAdded: "2027-01-01T00:00:00Z" });

test("findTaint finds a taint by its key", () => {
  const taint = { key: "taint1", value: "value1", effect: "NoSelect" };
  const cluster = { spec: { taints: [taint] } };
  expect([findTaint(undefined, "taint1"), findTaint({}, "taint1"), findTaint(cluster, "taint2")]).toEqual(
    Array(3).fill(undefined),
  );
  expect(findTaint(cluster, "taint1")).toBe(taint);
});

test.for([
  [[], [], true],
  [undefined, undefined, true],
  [[UNREACHABLE], [addTime({ ...UNREACHABLE, value: "" })], true],
  [[UNAVAILABLE], [], false],
  [[UNREACHABLE], [UNAVAILABLE], false],
  [[UNREACHABLE], [{ ...UNREACHABLE, value: "1" }], false],
  [[UNREACHABLE], [{ ...UNREACHABLE, effect: "PreferNoSelect" }], false],
])("%j equals %j: %s", ([a, b, isEqual]) => {
  const keys = (a ?? []).map(({ key }) => key);
  expect(!mergeTaints(a, b ?? [], keys).isUpdated).toBe(isEqual);
  if (a?.[0] && b[0]) expect(isTaintEqual(a[0], b[0])).toBe(isEqual);
});

test.for([
  [[], UNREACHABLE, [UNREACHABLE], true],
  [null, UNREACHABLE, [UNREACHABLE], true],
  [undefined, addTime(UNREACHABLE), [UNREACHABLE], true],
  [[addTime(UNREACHABLE)], UNREACHABLE, [addTime(UNREACHABLE)], false],
  [
    [addTime(UNREACHABLE), addTime(UNAVAILABLE)],
    { ...UNREACHABLE, value: "2" },
    [{ ...UNREACHABLE, value: "2" }, addTime(UNAVAILABLE)],
    true,
  ],
  [[addTime(UNREACHABLE), addTime({ ...UNREACHABLE, value: "2" })], UNREACHABLE, [addTime(UNREACHABLE)], true],
  [
    [addTime(UNREACHABLE), addTime({ ...UNREACHABLE, value: "2" })],
    { ...UNREACHABLE, value: "2" },
    [{ ...UNREACHABLE, value: "2" }],
    true,
  ],
])("addTaint(%j, %j)", ([stored, taint, taints, isUpdated]) =>
  expect(addTaint(stored, taint)).toEqual({ taints, isUpdated }),
);

test.for([
  [undefined, UNREACHABLE, [], false],
  [[UNREACHABLE], UNREACHABLE, [], true],
  [[UNREACHABLE], UNAVAILABLE, [UNREACHABLE], false],
  [[{ ...UNREACHABLE, value: "changed", effect: "PreferNoSelect" }, UNAVAILABLE], UNREACHABLE, [UNAVAILABLE], true],
  [[UNREACHABLE, UNAVAILABLE], UNAVAILABLE.key, [UNREACHABLE], true],
])("removeTaints(%j, %j)", ([stored, taint, taints, isUpdated]) =>
  expect(removeTaints(stored, taint)).toEqual({ taints, isUpdated }),
);

test.for(HUB_TAINT_KEYS)("rejects the hub's key %s", (key) => {
  expect(() => addTaint([], { key, effect: "NoSelect" })).toThrow("[fleet/invalid-argument]");
  expect(() => removeTaints([{ key, effect: "NoSelect" }], key)).toThrow("[fleet/invalid-argument]");
});

test("every merge satisfies the webhook, keeps other keys, and is idempotent", async () => {
  const buildTaint = (keys) =>
    fc.record({
      key: fc.constantFrom(...keys),
      value: fc.constantFrom("1", "2"),
      effect: fc.constantFrom("NoSelect", "PreferNoSelect"),
    });
  const buildUniqueTaints = (keys) => fc.uniqueArray(buildTaint(keys), { selector: ({ key }) => key });
  const OWNED_KEYS = ["a", "b", "c"];
  const property = fc.property(
    fc.array(buildTaint(OWNED_KEYS)),
    buildUniqueTaints(["x", ...HUB_TAINT_KEYS]),
    buildUniqueTaints(OWNED_KEYS),
    (owned, others, desired) => {
      const stored = [...others, ...owned].map(addTime);
      const { taints } = mergeTaints(stored, desired, OWNED_KEYS);
      expect(taints.filter(({ key }) => !OWNED_KEYS.includes(key))).toEqual(others.map(addTime));
      expect(taints).toHaveLength(others.length + desired.length);
      for (const taint of taints) {
        const first = stored.find(({ key }) => key === taint.key);
        expect(taint.timeAdded).toBe(first && isTaintEqual(first, taint) ? first.timeAdded : undefined);
      }
      expect(mergeTaints(taints.map(addTime), desired, OWNED_KEYS).isUpdated).toBe(false);
    },
  );
  await fc.assert(property, { seed: 1 });
});
