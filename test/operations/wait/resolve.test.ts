import { describe, expect, test } from "vitest";
import { containsSecret, getSecretNames, resolveWait } from "../../../operations/wait/resolve.ts";

const POD = { kind: "Pod", name: "ns/web" };

describe("a gate", () => {
  test("accepts labels, namespace/name, and a single item for a list", () => {
    const objects = [
      { kind: "Pod", namespace: "ns", labels: { app: "web", v: 2, role: "" }, selector: "!canary", minCount: "3" },
      { ...POD, for: " Condition=Ready " },
    ];
    expect(resolveWait("g", { objects }, false).checks).toMatchObject([
      { selector: "app=web,v=2,role=,!canary", minCount: 3, names: [] },
      { namespace: "ns", names: ["web"], predicates: [{ type: "condition", condition: "Ready", status: "True" }] },
    ]);
  });

  test.for([
    [{}, /g: expected objects, webhooks or a preset/],
    [{ objects: { kind: "Pod" } }, /objects.0: expected either a name, or a selector or all/],
    [{ objects: { ...POD, selector: "a=b" } }, /not both/],
    [{ objects: { ...POD, namespace: "other" } }, /objects.0: expected at most one namespace/],
    [{ objects: { ...POD, allNamespaces: true } }, /objects.0: allNamespaces cannot/],
    [{ objects: { ...POD, minCount: 2 } }, /objects.0: minCount cannot/],
    [{ objects: { ...POD, for: "Available" } }, /for.0: expected ready, create, delete, condition=/],
    [{ objects: { ...POD, for: "jsonpath={.a[}" } }, /for.0: expected/],
    [{ objects: { ...POD, for: "jsonpath={.a[?(process.exit())]}" } }, /for.0: expected/],
    [{ objects: { ...POD, for: ["delete", "ready"] } }, /objects.0: delete cannot/],
    [{ objects: { ...POD, outputs: { ip: ".a[" } } }, /outputs.ip: expected a JSONPath/],
    [{ objects: { ...POD, failOn: "delete" } }, /failOn.0: expected condition=/],
    [{ objects: { kind: "Pod", name: "ns/old*", for: "delete" } }, /name: expected an exact Kubernetes name/],
    [{ objects: { kind: "Pod", name: "-ns/web", for: "delete" } }, /name: expected a name, or namespace/],
    [{ objects: { kind: "Pod", namespace: "a.b", all: true, for: "delete" } }, /namespace: expected a namespace/],
    [{ objects: { ...POD, selecter: "a" } }, /Did you mean selector/],
    [{ objects: Array(2).fill({ ...POD, outputs: { ip: ".status.podIP" } }) }, /two outputs are named ip/],
    [{ objects: { ...POD, outputs: { secrets: ".a" } } }, /secrets is reserved/],
    [{ objects: POD, stableFor: "1h" }, /g.stableFor: expected a duration shorter than timeout/],
    [{ objects: POD, deploy: false }, /g.deploy: expected only/],
    [{ webhooks: { configuration: "a", object: { kind: "Pod" } } }, /webhooks.0.object.apiVersion/],
  ])("rejects %j", ([config, message]) => expect(() => resolveWait("g", config, false)).toThrow(message));

  test("finds the secrets in a config, even an invalid config", () => {
    const secret = { kind: "secrets", name: "ns/db", outputs: { password: ".data.password" } };
    expect(
      [{ objects: [secret, { ...POD, outputs: { ip: ".a" } }] }, { objects: 1 }, null].map(getSecretNames),
    ).toEqual([["password"], [], []]);
    const configs = [
      { objects: secret },
      { objects: { ...secret, for: "jsonpath={.data.a}=b" } },
      { webhooks: { object: { kind: "Secret" } } },
    ];
    expect(configs.map(containsSecret)).toEqual([false, true, true]);
  });
});
