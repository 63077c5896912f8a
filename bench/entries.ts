// The growth of time, memory and state size with the count of a stack's entries. Sizes 1, 10 and 100 have 30, 300 and
// 3,000 entries.
import assert from "node:assert";
import { CONFIG_MAP, NAMESPACE } from "../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, isSelected, type Job, type Sample } from "./measure.ts";
import { type Sections, Stack } from "./stack.ts";

/** Each shape patches all of `names`, which are ConfigMaps in `namespace`. */
const SHAPES: Record<string, (namespace: string, names: string[]) => Sections> = {
  unordered: (namespace, names) => ({ patches: buildPatches(namespace, names, () => []) }),
  chained: (namespace, names) => ({
    patches: buildPatches(namespace, names, (index) => (index > 0 ? [`patches.${names[index - 1]}`] : [])),
  }),
  "after a section": (namespace, names) => ({
    absent: Object.fromEntries(
      names.map((name) => [name, { kind: CONFIG_MAP.kind, namespace, names: [`old-${name}`] }]),
    ),
    patches: buildPatches(namespace, names, () => ["absent"]),
  }),
};

const MEMORY = { measuresMemory: true, timeoutSeconds: 600 };
const OPERATIONS = { preview: "preview", up: "up", "no-op up": "up", destroy: "destroy" } as const;

function buildPatches(namespace: string, names: string[], getAfter: (index: number) => string[]): object {
  const set = { "data.level": "debug" };
  return Object.fromEntries(
    names.map((name, index) => [name, { kind: CONFIG_MAP.kind, namespace, name, set, after: getAfter(index) }]),
  );
}

export const runJob: Job = (scale) =>
  withSandbox({}, async ({ client }, directory) => {
    const entryCount = 30 * scale;
    for (const [index, [shape, buildSections]] of Object.entries(SHAPES).entries()) {
      const title = `${entryCount} entries, ${shape}`;
      if (!Object.keys(OPERATIONS).some((name) => isSelected(title, `runbook ${name}`))) continue;
      const namespace = `shape-${index}`;
      const names = generateNames("settings", shape === "after a section" ? entryCount / 2 : entryCount);
      const configMaps = names.map((name) => buildManifest(CONFIG_MAP, `${namespace}/${name}`));
      await createObjects(client, buildManifest(NAMESPACE, namespace), ...configMaps);
      const stack = await Stack.create(directory, "runbook", buildSections(namespace, names));

      const measure = async (verb: (typeof OPERATIONS)[keyof typeof OPERATIONS]): Promise<Sample> => {
        const sample = await (verb === "destroy" ? stack.destroy(MEMORY) : stack.run(verb, MEMORY));
        const { items } = await client.list({ ...CONFIG_MAP, namespace });
        const patchedCount = items.filter((item) => JSON.stringify(item).includes('"level":"debug"')).length;
        if (verb !== "preview" && !sample.wasStopped) assert.equal(patchedCount, verb === "up" ? names.length : 0);
        const stateSize = verb === "up" ? `; state of ${(stack.getStateBytes() / 1e6).toFixed(2)} MB` : "";
        return { ...sample, note: `${sample.note}${stateSize}` };
      };
      // Each operation depends on the state that the previous one leaves, so there is one round.
      const candidates = Object.entries(OPERATIONS).map(
        ([name, verb]) => [`runbook ${name}`, () => measure(verb)] as const,
      );
      await compareCandidates(title, Object.fromEntries(candidates), {}, 1);
    }
  });
