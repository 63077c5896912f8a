import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { HUB_TAINT_KEYS } from "../../../components/managed-clusters/taints.ts";
import stackSchema from "../../../stack.schema.json" with { type: "json" };
import {
  buildRoleBinding,
  expectInvalidFleet,
  NAME_PLACEHOLDER,
  resolveClusters,
  writeTemporaryFile,
} from "../../support/managed-clusters.ts";

const buildConfig = (settings) => ({ clusters: { a: settings } });
test.for([
  [{ clusters: ["a.b"] }, /a valid namespace name/],
  [{ clusters: ['a"\nkind: Secret'] }, /a valid namespace name/],
  [buildConfig({ urls: ["http://a"] }), /expected https/],
  [buildConfig({ urls: ["https://me:secret@a"] }), /without credentials/],
  [buildConfig({ labels: { version: 1.1 } }), /in quotes/],
  [buildConfig({ taints: ["a:NoSelect", "a=2:NoSelect"] }), /each key once/],
  [buildConfig({ taints: ["a"] }), /effect/],
  [buildConfig({ taints: [`${HUB_TAINT_KEYS[0]}:NoSelect`] }), /the hub manages/],
  [buildConfig({ conditions: ["Wave=True:my-reason"] }), /no hyphen/],
  [buildConfig({ conditions: ["ManagedClusterJoined"] }), /custom condition types/],
  [buildConfig({ addOns: { x: { conditions: ["Available"] } } }), /custom condition types/],
  [buildConfig({ without: ["typo"] }), /not in managedClusters.defaults/],
  [
    buildConfig({ manifests: [buildRoleBinding("x", "{{ .Other }}")] }),
    /unknown placeholder/,
    "fleet/invalid-template",
  ],
  [
    buildConfig({ manifests: [{ kind: "ClusterRole", metadata: { name: "x" } }] }),
    /same object for every cluster/,
    "fleet/invalid-template",
  ],
  [buildConfig({ manifests: [{ kind: "Role", metadata: { name: NAME_PLACEHOLDER } }] }), /metadata.namespace/],
  [buildConfig({ manifests: ["missing.yaml"] }), /missing.yaml/, "file/unreadable"],
  [{ clusters: ["a"], detach: ["a"] }, /both listed and in/],
  [{ deleteNamespaces: ["a"] }, /not in detach/],
  [{ defaults: { detach: true } }, /defaults.detach/, "config/unknown-key"],
  [{ maxUnavailable: -1 }, /non-negative integer/],
])("rejects %j", ([config, pattern, code = "config/invalid"]) => expectInvalidFleet(config, code, pattern));

const validate = new Ajv({ allowUnionTypes: true }).compile(stackSchema);
test.for([
  [true, { clusters: ["a", { name: "b", clusterSet: "edge" }], maxUnavailable: 1 }],
  [true, { defaults: { taints: ["k:NoSelect"], conditions: ["Wave=True:Two"], addOns: ["x"] } }],
  [true, buildConfig({ taints: "k:NoSelect", conditions: "Wave", addOns: "x", urls: "https://a" })],
  [true, buildConfig({ labels: { gpu: true, rack: 3 }, taints: [{ key: "k", value: 2, effect: "NoSelect" }] })],
  [true, buildConfig({ addOns: { x: { conditions: ["Wave", { type: "Done", status: false }] } } })],
  [false, buildConfig({ labels: { version: 1.1 } })],
  [false, buildConfig({ taints: [{ key: "k", efect: "NoSelect" }] })],
  [false, { maxUnavailable: 0.5 }],
])("stack.schema.json and the program both return %s for %j", async ([isValid, config]) => {
  const isAccepted = await resolveClusters(config).then(Boolean, () => false);
  expect([validate({ config: { "runbooks:managedClusters": config } }), isAccepted]).toEqual([isValid, isValid]);
});

test("clusters overrides file, which overrides defaults", async () => {
  const { constructor: cluster } = await resolveClusters({
    defaults: {
      labels: { a: "1", b: "1", c: "1", gpu: true },
      taints: ["t:NoSelect", "u:NoSelect"],
      addOns: { x: { installNamespace: "n" }, y: {} },
    },
    file: writeTemporaryFile("sites.csv", "name,label.b,label.c,without\nconstructor,2,2,u y"),
    clusters: { constructor: { labels: { c: 3 }, addOns: { x: { conditions: "Wave" } } } },
  });
  expect(cluster).toMatchObject({
    labels: { a: "1", b: "2", c: "3", gpu: "true" },
    taints: [{ key: "t" }],
    dependents: [
      { ref: { name: "x" }, fields: { installNamespace: "n" }, conditions: [{ type: "Wave", status: "True" }] },
    ],
  });
});

test("renders a template file, and keeps a name such as 123 or true as a string", async () => {
  const file = writeTemporaryFile(
    "rbac.yaml",
    `apiVersion: v1\nkind: Namespace\nmetadata:\n  name: ${NAME_PLACEHOLDER}\n---\nkind: ClusterRole\nmetadata:\n  name: "p:{{.ManagedClusterName}}"\nrules:\n- apiGroups: [""]\n  resourceNames: [${NAME_PLACEHOLDER}]\n  verbs: [get]\n`,
  );
  for (const [name, { dependents }] of Object.entries(
    await resolveClusters({ clusters: [123, "true"], defaults: { manifests: file } }),
  ))
    expect(dependents).toMatchObject([
      { ref: { kind: "Namespace", name } },
      { ref: { name: `p:${name}` }, fields: { rules: [{ apiGroups: [""], resourceNames: [name] }] } },
    ]);
});
