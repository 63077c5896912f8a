// package.test.ts compiles this file against the published types.
import {
  defineSection,
  defineStep,
  type KubeObject,
  planChange,
  planInOrder,
  planPatch,
  planWait,
  z,
} from "pulumi-runbooks/sdk";

export const cordons = defineStep({
  name: "cordons",
  schema: z.object({ node: z.string(), reason: z.string().default("maintenance") }),
  observe: ({ node }, cluster) =>
    cluster.get<KubeObject & { spec: { unschedulable?: boolean } }>({ apiVersion: "v1", kind: "Node", name: node }),
  plan(args, node) {
    args.reason satisfies string;
    node?.spec.unschedulable satisfies boolean | undefined;
    // @ts-expect-error The schema has no such key.
    void args.name;
    // @ts-expect-error The Node may not exist.
    void node.spec;
    return [args.reason && planPatch(node, { spec: { unschedulable: true } })];
  },
});

export const records = defineStep({
  name: "records",
  isStandalone: true,
  schema: z.object({ url: z.url(), token: z.string(), address: z.ipv4() }),
  secretKeys: ["token"],
  observe: async ({ url }, _cluster, { signal }) => (await fetch(url, { signal })).text(),
  plan: ({ address }, current) =>
    planInOrder(
      current !== address &&
        planChange({ verb: "patch", object: "a", reason: "b", change: { method: "PUT", address } }),
      [planWait("a", current)],
    ),
  undo: (_, current) =>
    current ? planChange({ verb: "delete", object: "a", reason: "b", change: { method: "DELETE" } }) : [],
  async apply(change, signal, { url }) {
    // @ts-expect-error Only one of the changes has an address.
    void change.address;
    await fetch(url, { method: change.method, body: change.method === "PUT" ? change.address : null, signal });
  },
  getSubject: ({ url }) => url,
});

const schema = z.object({ name: z.string() });

export const section = defineSection({
  name: "migrations",
  schema,
  steps: { main: { observe: ({ name }) => name.length, plan: ({ name }) => planWait(name, "running") } },
});

// @ts-expect-error A plan must be synchronous.
defineStep({ name: "a", schema, observe() {}, plan: async () => [] });
// @ts-expect-error A plan must return its result.
defineStep({ name: "a", schema, observe() {}, plan() {} });
// @ts-expect-error The schema has no such key.
defineStep({ name: "a", schema, secretKeys: ["token"], observe() {}, plan: () => [] });
