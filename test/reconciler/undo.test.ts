import * as fc from "fast-check";
import { expect, test } from "vitest";
import { orderUndos } from "../../reconciler/undo.ts";
import { listWrites } from "../../reconciler/write-graph.ts";

const buildStep = (name, after, hasUndo = true) => ({ name, after, args: {}, step: { undo: hasUndo && {} } });
const order = (steps) => orderUndos(steps, new Set(steps.filter(({ step }) => step.undo)));

function listAncestors(steps, name) {
  const names = new Set([name]);
  for (const current of names) for (const next of steps.find((step) => step.name === current).after) names.add(next);
  return names.difference(new Set([name]));
}

test("each undo is transitively after exactly the undos of its step's successors", async () => {
  const nodes = fc.array(fc.tuple(fc.boolean(), fc.uniqueArray(fc.nat(9), { maxLength: 3 })), { maxLength: 10 });
  const property = fc.property(nodes, (specs) => {
    const sharedLists = new Map();
    const steps = specs.map(([hasUndo, indexes], index) => {
      const after = indexes.filter((other) => other < index).map(String);
      return buildStep(String(index), sharedLists.getOrInsert(after.join(), after), hasUndo);
    });
    const undos = order(steps);
    for (const { name } of undos) {
      const expected = undos.filter((other) => listAncestors(steps, other.name).has(name));
      expect(listAncestors(undos, name)).toEqual(new Set(expected.map((undo) => undo.name)));
    }
  });
  await fc.assert(property, { seed: 24 });
});

test("the undos of a chain have one predecessor each", () => {
  const steps = Array.from({ length: 1000 }, (_, index) => buildStep(`s${index}`, index ? [`s${index - 1}`] : []));
  expect(order(steps).flatMap(({ after }) => after)).toHaveLength(999);
});

test("listWrites lists a shared predecessor once and first, at any depth", () => {
  let root = { own: ["root"], earlier: [] };
  for (let depth = 0; depth < 50_000; depth++) root = { own: [], earlier: [root] };
  const branches = ["left", "right"].map((write) => ({ own: [write], earlier: [root] }));
  expect(listWrites({ own: ["last"], earlier: branches })).toEqual(["root", "left", "right", "last"]);
});
