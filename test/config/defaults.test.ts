import { expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { applyDefaults, validateDefaults } from "../../config/defaults.ts";

const edgeUpgrade = { timeout: "1m", restarts: ["a/b"] };
const gates = { a: { timeout: "1m" }, b: { timeout: "2m" } };
const cluster = { context: "a" };
const literal = { okd: { network: { cidr: "a" } } };
const reference = { okd: { network: { fromStack: "a", output: "cluster.id" } } };

test.for([
  ["defaults enable no section", { edgeUpgrade }, {}, {}],
  ["a section without a value gets its defaults", { edgeUpgrade }, { edgeUpgrade: "" }, { edgeUpgrade }],
  [
    "a list replaces the default",
    { edgeUpgrade },
    { edgeUpgrade: { restarts: [] } },
    { edgeUpgrade: { timeout: "1m", restarts: [] } },
  ],
  [
    "entries are merged",
    { gates },
    { gates: { a: { stableFor: "1s" }, c: {} } },
    { gates: { ...gates, a: { timeout: "1m", stableFor: "1s" }, c: {} } },
  ],
  [
    "false removes a section or an entry",
    { gates, edgeUpgrade },
    { gates: { a: false, b: "False" }, edgeUpgrade: false },
    { gates: {} },
  ],
  ["false removes an entry named cluster", {}, { gates: { cluster: false } }, { gates: {} }],
  ["a false field is kept", { okd: { protect: true } }, { okd: { protect: false } }, { okd: { protect: false } }],
  ["every stack gets the default cluster", { cluster }, { gates }, { cluster, gates }],
  ["cluster.from gets no defaults", { cluster }, { cluster: { from: "okd" } }, { cluster: { from: "okd" } }],
  ["a stack reference replaces a default map", literal, reference, reference],
  ["a map replaces a default stack reference", reference, literal, literal],
])("%s", ([, defaults, sections, expected]) => {
  expect(applyDefaults(SECTIONS, { defaults, ...sections })).toEqual(expected);
});

test("invalid defaults are reported", () => {
  expect(validateDefaults(SECTIONS, { gate: {}, "runbooks:okd": {} })).toMatchObject([
    { code: "config/unknown-key", hint: "Did you mean gates?" },
    { code: "config/unknown-key", hint: "Did you mean okd?" },
  ]);
  expect(validateDefaults(SECTIONS, "text")).toMatchObject([{ code: "config/invalid", object: "runbooks:defaults" }]);
});
