import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
  completeTask,
  getCurrentTask,
  isRestoring,
  rewindItem,
  skipCompleteSteps,
} from "../../../components/procedures/sequence.ts";
import { containsSecret, resolveProcedure } from "../../../components/procedures/settings.ts";

const resolve = (config) => resolveProcedure("procedures.p", { token: "a", ...config }, { isSecret: false });
const command = { command: { run: "true" } };
const forEach = { kind: "Node" };
const buildPatch = (set) => ({ patch: { kind: "Deployment", namespace: "shop", name: "web", set } });

test.for([
  [{ steps: [command], token: "" }, "procedures.p.token"],
  [{}, "expected steps or overrides"],
  [{ steps: [{ ...command, restart: { namespace: "a", deployments: "b" } }] }, "expected exactly one of"],
  [{ steps: [{ comand: {} }] }, "Did you mean command?"],
  [{ overrides: [command] }, "procedures.p.overrides.0.command is not a known key"],
  [{ steps: [buildPatch({})] }, "procedures.p.steps.0.patch: the entry changes nothing"],
  [{ steps: [buildPatch({ "spec.a": "${item.name}" })] }, "requires forEach"],
  [{ forEach, steps: [buildPatch({ "spec.a": "${item.ip}" })] }, "forEach.values"],
  [{ forEach, steps: [buildPatch({ "spec.${item.name}": "a" })] }, "not in keys"],
  [{ forEach, token: "${item.name}", steps: [command] }, "only in overrides and steps"],
  [{ forEach, steps: [{ command: { run: "ssh ${item.name}" } }] }, "Use ITEM_NAME"],
  [{ forEach, steps: [buildPatch({ "spec.template.spec.containers[0].args[0]": "${item.name}" })] }, "Use ITEM_NAME"],
  [{ forEach: { kind: "Secret", values: { key: ".data.key" } }, steps: [command] }, "no values for Secrets"],
  [{ forEach: { kind: "Node", values: { name: ".spec" } }, steps: [command] }, "no value named"],
  [{ forEach: { kind: "Node", maxUnavailable: "0%" }, steps: [command] }, "maxUnavailable"],
  [{ forEach: { kind: "Node", maxUnavailable: 0 }, steps: [command] }, "maxUnavailable"],
  [{ steps: [{ wait: { objects: { kind: "Node", name: "a", for: "delete", changed: ".spec" } } }] }, "delete cannot"],
])("rejects %j", ([config, message]) => expect(() => resolve(config)).toThrow(message));

test("a timeout and maxUnavailable may change during a run", () => {
  const getDigests = (timeout, maxUnavailable) =>
    resolve({ forEach: { ...forEach, maxUnavailable }, steps: [{ command: { run: "true", timeout } }] }).digests;
  expect(getDigests("1m", 1)).toEqual(getDigests("2m", "50%"));
});

test("a patch of a Secret makes the config a secret", () => {
  const configs = ["Secret", "ConfigMap"].map((kind) => ({ steps: [{ patch: { kind, set: { "data.a": "b" } } }] }));
  expect(configs.map(containsSecret)).toEqual([true, false]);
});

test("under any failures, only the overrides and the leading waits repeat, and they precede each other step", async () => {
  const kinds = fc.array(fc.constantFrom("wait", "job"), { maxLength: 5 });
  const failures = fc.array(fc.boolean(), { maxLength: 20 });
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 1, max: 3 }), kinds, failures, async (overrideCount, stepKinds, isFailing) => {
      const overrides = Array.from({ length: overrideCount }, (_, index) => ({ key: `overrides.${index}.patch` }));
      const steps = stepKinds.map((kind, index) => ({ key: `steps.${index}.${kind}` }));
      const settings = { overrides, steps };
      const setupCount = overrideCount + [...stepKinds, "job"].indexOf("job");
      const keys = [...overrides, ...steps].map(({ key }) => key);
      const completed = [];
      let sinceFailure = [];
      let item = { overrideIndex: 0, stepIndex: 0, overrideKeys: [], states: {} };
      for (let index = 0; !isRestoring(item); index++) {
        const { key } = getCurrentTask(settings, item);
        if (!keys.slice(0, setupCount).includes(key))
          expect(sinceFailure.slice(0, setupCount)).toEqual(keys.slice(0, setupCount));
        if (isFailing[index]) sinceFailure = [];
        else for (const list of [completed, sinceFailure]) list.push(key);
        item = isFailing[index] ? skipCompleteSteps(settings, rewindItem(item)) : completeTask(settings, item);
      }
      expect(completed.filter((key) => keys.indexOf(key) >= setupCount)).toEqual(keys.slice(setupCount));
    }),
    { seed: 22 },
  );
});

test("a shell variable named item is not a placeholder", () => {
  const run = 'for item in *; do echo "${item} ${item%.txt} ${item:-x}"; done';
  expect(resolve({ steps: [{ command: { run } }] }).steps[0].config).toEqual({ run });
});
