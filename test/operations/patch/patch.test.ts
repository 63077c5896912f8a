import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { definition as applicationPatch } from "../../../components/application-patches/definition.ts";
import { definition } from "../../../components/patches/definition.ts";
import { APPLICATION, DEPLOYMENT, SECRET, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { lookUpPath } from "../../../kubernetes/openapi.ts";
import { getFieldValue, parseFieldPath, setFieldValue } from "../../../lib/field-path.ts";
import { planWrites } from "../../../operations/patch/actions.ts";
import { computeEdit } from "../../../operations/patch/edit.ts";
import { findConflicts, takeOverRecords } from "../../../operations/patch/field-ownership.ts";
import { bindFields, identifyItems, isItemAmbiguous, locateRecords } from "../../../operations/patch/list-items.ts";
import { checkItemNames, findSchemaErrors } from "../../../operations/patch/path-validation.ts";
import { checkDataLoss, planPatch } from "../../../operations/patch/plan.ts";
import { isValuesSecret } from "../../../operations/patch/store.ts";
import { buildStoreWrites } from "../../../operations/patch/write-requests.ts";
import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../../reconciler/approval.ts";
import { getErrors, mergePlans } from "../../../reconciler/plan.ts";
import { buildObject } from "../../support/objects.ts";

const OWNER = { entry: "it", stack: "project/a", stackId: "1" };
const OTHER_STACK = { entry: "it", stack: "project/b", stackId: "2" };
const resolveArgs = (change) => definition.resolveArgs("patches.it", { kind: "Deployment", name: "web", ...change });
const resolveFields = (change) => resolveArgs(change).fields;
const buildState = (spec) => ({ patched: buildObject(DEPLOYMENT, "shop/web", { spec }), records: [] });

/** Applies `change` to `state` as a run does. Without `change`, it undoes the patch. */
function applyPatch({ patched, records }, change, owner = OWNER) {
  const located = locateRecords(patched, records);
  const { boundFields, fieldsWithMissingItem } = bindFields(
    patched,
    located,
    change ? resolveFields(change) : [],
    owner,
  );
  const result = computeEdit(patched, located, boundFields, owner);
  return { ...result, fieldsWithMissingItem, records: identifyItems(result.patched, result.records) };
}

test.for([
  [{}, "changes nothing"],
  [{ set: { "spec.a b": 1 } }, "is not a field path"],
  [{ set: { "spec.paused": true }, remove: "spec.paused" }, "is listed twice"],
  [{ set: { "spec.a.b": 1 }, remove: "spec.a" }, "with one of its children"],
  [{ remove: "spec.args[0]" }, "would remove another item in each run"],
  [{ remove: "metadata.finalizers" }, "Use addFinalizers or removeFinalizers"],
  [{ set: { "metadata.name": "other" } }, "cannot be patched"],
])("%j is invalid", ([change, message]) => expect(() => resolveFields(change)).toThrow(message));

test("disabling and enabling auto-sync restores its settings", () => {
  const automated = { prune: true, selfHeal: true };
  const setAutoSync = ({ patched, records }, autoSync) =>
    computeEdit(patched, records, applicationPatch.resolveArgs("it", { application: "a/b", autoSync }).fields, OWNER);
  const disabled = setAutoSync(
    { patched: buildObject(APPLICATION, "a/b", { spec: { syncPolicy: { automated } } }), records: [] },
    false,
  );
  expect([disabled.patched.spec, setAutoSync(disabled, true).patched.spec]).toEqual([
    { syncPolicy: {} },
    { syncPolicy: { automated } },
  ]);
});

test.for([
  [{ autoSync: true }, 0],
  [{ remove: "spec.syncPolicy.automated.enabled" }, 1],
])("%j has %i schema errors if the CRD does not have automated.enabled", async ([change, errorCount]) => {
  const root = ["spec", "syncPolicy", "automated", "prune"].reduceRight(
    (child, key) => ({ type: "object", properties: { [key]: child } }),
    { type: "boolean" },
  );
  root["x-kubernetes-group-version-kind"] = [{ group: "argoproj.io", kind: "Application" }];
  const cache = {
    client: { getOpenApiDocument: async () => ({ components: { schemas: { root } } }) },
    findKind: async () => ({ ...APPLICATION, isNamespaced: true }),
    get: async () => undefined,
    list: async () => [],
    poll: (_, read) => read(),
  };
  const args = applicationPatch.resolveArgs("it", { application: "a/b", ...change });
  const [{ observation }] = await applicationPatch.steps.main.observe(args, cache);
  expect(getErrors({ diagnostics: observation.schemaDiagnostics })).toHaveLength(errorCount);
});

test("undoing any sequence of patches restores the original object", async () => {
  const original = buildObject(DEPLOYMENT, "shop/web", {
    metadata: { labels: { tier: "a" } },
    spec: { replicas: 3, containers: [{ name: "web", image: "1" }] },
  });
  const paths = fc.constantFrom(
    "spec.replicas",
    "spec.policy.automated.prune",
    "spec.policy.automated.selfHeal",
    "spec.policy.limit",
    "spec.containers[name=web].image",
    "spec.containers[name=side].image",
    "spec.containers[name=side].port",
    "metadata.labels.tier",
    "metadata.labels.new",
  );
  const sets = fc.dictionary(paths, fc.constantFrom(1, 3, "a", null), { minKeys: 1 });
  const property = fc.property(fc.array(sets), (series) => {
    let state = { patched: original, records: [] };
    for (const fields of [...series.map((set) => resolveFields({ set })), []]) {
      state = computeEdit(state.patched, state.records, fields, OWNER);
      const repeated = computeEdit(state.patched, state.records, fields, OWNER);
      expect([repeated.changed, repeated.patched]).toEqual([[], state.patched]);
    }
    expect([state.patched, state.records]).toEqual([original, []]);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test.for(["Secret", "secrets", "secrets.v1."])("a patch of the kind %s is a secret", (kind) =>
  expect([kind, "SecretStore"].map((item) => definition.containsSecret({ kind: item }))).toEqual([true, false]),
);

test("a removed field of an item is not restored after the item was removed", () => {
  const original = buildObject(DEPLOYMENT, "shop/web", { spec: { containers: [{ name: "web", probe: 1 }] } });
  const { patched, records } = computeEdit(
    original,
    [],
    resolveFields({ remove: "spec.containers[name=web].probe" }),
    OWNER,
  );
  patched.spec.containers[0].name = "app";
  expect(computeEdit(patched, records, [], OWNER)).toMatchObject({ patched, drifted: records });
});

describe("an index path", () => {
  const buildToleration = (key, effect = "NoSchedule") => ({ key, effect });
  const buildContainer = (name, image = "1") => ({ name, image });
  const LOST = "lost";

  // Columns: the list, the path below it, the list after another writer, after the next up, and after the undo.
  test.for([
    ["a prepended argument", ["a", "b"], "[1]", ["x", "a", "NEW"], ["x", "a", "NEW"], ["x", "a", "b"]],
    ["a removed sibling", ["x", "a", "b"], "[2]", ["a", "NEW"], ["a", "NEW"], ["a", "b"]],
    ["a removed flag", ["a", "b"], "[1]", ["NEW"], LOST],
    ["a replaced flag", ["a", "b"], "[1]", ["x", "NEW"], LOST],
    [
      "a prepended flag with the previous value",
      ["-a", "NEW", "-b", "old"],
      "[3]",
      ["-x", "old", "-a", "NEW", "-b", "NEW"],
      ["-x", "old", "-a", "NEW", "-b", "NEW"],
      ["-x", "old", "-a", "NEW", "-b", "old"],
    ],
    [
      "a revert and a prepended flag with the patched value",
      ["-a", "old"],
      "[1]",
      ["-x", "NEW", "-a", "old"],
      ["-x", "NEW", "-a", "NEW"],
      ["-x", "NEW", "-a", "old"],
    ],
    ["a revert of the first item and a prepended patched value", ["old"], "[0]", ["-x", "NEW", "old"], LOST],
    ["a prepend to a repeated flag", ["-a", "NEW", "-a", "old"], "[3]", ["-a", "old", "-a", "NEW", "-a", "NEW"], LOST],
    ["drift at the same index", ["a", "b"], "[1]", ["a", "c"], ["a", "NEW"], ["a", "c"]],
    ["a revert and a prepended argument", ["a", "b"], "[1]", ["x", "a", "b"], ["x", "a", "NEW"], ["x", "a", "b"]],
    ["drift and a prepended argument", ["a", "b"], "[1]", ["x", "a", "c"], LOST],
    ["a removed argument", ["a", "b", "c"], "[1]", ["a", "c"], LOST],
    ["a prepended duplicate", ["a", "b"], "[1]", ["a", "NEW", "a", "NEW"], LOST],
    ["the removal of one of two equal arguments", ["NEW", "b"], "[1]", ["NEW"], LOST],
    ["a removed list", ["a", "b"], "[1]", undefined, LOST],
    [
      "a prepended container and drift",
      [buildContainer("web")],
      "[0].image",
      [buildContainer("proxy"), buildContainer("web", "2")],
      [buildContainer("proxy"), buildContainer("web", "NEW")],
      [buildContainer("proxy"), buildContainer("web", "2")],
    ],
    ["a replaced container", [buildContainer("web")], "[0].image", [buildContainer("proxy")], LOST],
    [
      "a prepended item without a name",
      [buildToleration("a")],
      "[0].effect",
      [buildToleration("b"), buildToleration("a")],
      [buildToleration("b"), buildToleration("a", "NEW")],
      [buildToleration("b"), buildToleration("a")],
    ],
    ["a replaced item without a name", [buildToleration("a")], "[0].effect", [buildToleration("b")], LOST],
  ])("follows its item, or reports it as lost, after %s", ([, list, path, modified, expected, restored]) => {
    const change = { set: { [`spec.list${path}`]: "NEW" } };
    const state = applyPatch(buildState({ list }), change);
    state.patched.spec.list = modified;
    const repaired = applyPatch(state, change);
    if (expected === LOST)
      return expect([repaired.fieldsWithMissingItem.length, repaired.patched.spec.list]).toEqual([1, modified]);
    expect([repaired.patched.spec.list, applyPatch(repaired).patched.spec.list]).toEqual([expected, restored]);
  });

  test.for([
    ["a renamed entry", { ...OWNER, entry: "renamed" }],
    ["a stack with empty state", { ...OWNER, stackId: "3" }],
    ["a retained entry", { ...OWNER, isRetained: true }],
  ])("stays bound for %s", ([, owner]) => {
    const change = { set: { "spec.args[0]": "NEW" } };
    const state = applyPatch(applyPatch(buildState({ args: ["a"] }), change), change, owner);
    state.patched.spec.args.unshift("x");
    expect(applyPatch(state, change, owner)).toMatchObject({ changed: [], fieldsWithMissingItem: [] });
  });

  test("follows adjacent patched items after both were reverted", () => {
    const change = { set: { "spec.args[1]": "B", "spec.args[2]": "C" } };
    const state = applyPatch(buildState({ args: ["a", "b", "c"] }), change);
    state.patched.spec.args = ["x", "a", "b", "c"];
    expect(applyPatch(state, change).patched.spec.args).toEqual(["x", "a", "B", "C"]);
  });

  test("binds a new field to the item that the entry already patches", () => {
    const set = { "spec.containers[0].image": "2" };
    const state = applyPatch(buildState({ containers: [buildContainer("web")] }), { set });
    state.patched.spec.containers.unshift(buildContainer("proxy"));
    expect(applyPatch(state, { set: { ...set, "spec.containers[0].tty": true } }).patched.spec.containers).toEqual([
      buildContainer("proxy"),
      { ...buildContainer("web", "2"), tty: true },
    ]);
  });

  test("of a format 1 record is located by its value", () => {
    const records = [{ path: ["spec", "args", 1], value: "NEW", before: "b", depth: 3, owners: [OWNER] }];
    const state = { ...buildState({ args: ["x", "a", "NEW"] }), records };
    expect(applyPatch(state, { set: { "spec.args[1]": "NEW" } })).toMatchObject({
      changed: [],
      fieldsWithMissingItem: [],
    });
    expect(applyPatch(state).patched.spec.args).toEqual(["x", "a", "b"]);
  });

  test.for([
    [["a", "NEW", "a", "NEW"], true],
    [["x", "y", "z"], false],
  ])("with a lost item in %j blocks the undo: %s", ([args, isBlocked]) => {
    const state = applyPatch(buildState({ args: ["a", "b"] }), { set: { "spec.args[1]": "NEW" } });
    state.patched.spec.args = args;
    const { patched, drifted } = applyPatch(state);
    expect([patched.spec.args, isItemAmbiguous(patched, drifted[0])]).toEqual([args, isBlocked]);
  });
});

describe("two stacks", () => {
  test.for([
    [{ set: { "spec.a.b": 1 } }, { set: { "spec.a.b": 2 } }, true],
    [{ set: { "spec.a.b": 1 } }, { set: { "spec.a.b": 1 } }, false],
    [{ set: { "spec.a.b": 1 } }, { set: { "spec.a.c": 2 } }, false],
    [{ set: { "spec.a.b": 1 } }, { remove: "spec.a.b" }, true],
    [{ set: { "spec.a.b": 1 } }, { remove: "spec.a" }, true],
    [{ set: { "spec.a.b": 1 } }, { set: { "spec.a": {} } }, false],
    [{ remove: "spec.a.b" }, { remove: "spec.a" }, false],
    [{ set: { "spec.args": ["x", "y"] } }, { set: { "spec.args[1]": "z" } }, true],
    [{ set: { "spec.args": ["x", "y"] } }, { set: { "spec.args[1]": "y" } }, false],
    [{ set: { "spec.items[0].v": 2 } }, { set: { "spec.items[name=a].v": 3 } }, true],
  ])("with %j and %j conflict: %s", ([first, second, isConflict]) => {
    for (const [earlier, later] of [
      [first, second],
      [second, first],
    ]) {
      const spec = { a: { b: 0 }, args: ["a", "b"], items: [{ name: "a", v: 1 }] };
      const { patched, records } = applyPatch(buildState(spec), earlier);
      const { boundFields } = bindFields(patched, records, resolveFields(later), OTHER_STACK);
      expect(findConflicts(records, boundFields, OTHER_STACK, () => false)).toHaveLength(Number(isConflict));
    }
  });

  test.for([
    [{ stackId: "3" }, 0],
    [{ stackId: "3", entry: "other" }, 1],
    [OTHER_STACK, 1],
  ])("after drift of a retained field, the owner %j has %i conflicts", ([difference, conflictCount]) => {
    const change = { set: { "spec.mode": "new" } };
    const { records } = applyPatch(buildState({ mode: "old" }), change, { ...OWNER, isRetained: true });
    const owner = { ...OWNER, ...difference, isRetained: true };
    expect(findConflicts(records, resolveFields(change), owner, () => false)).toHaveLength(conflictCount);
  });

  test.for([
    ["new", "1"],
    ["drifted", "3"],
  ])("with one name assign a retained field with the live value %j to the stack id %s", ([mode, stackId]) => {
    const change = { set: { "spec.mode": "new" } };
    const state = applyPatch(buildState({ mode: "old" }), change, { ...OWNER, isRetained: true });
    state.patched.spec.mode = mode;
    const repaired = applyPatch(state, change, { ...OWNER, stackId: "3", isRetained: true });
    expect(repaired).toMatchObject({ patched: { spec: { mode: "new" } }, records: [{ owners: [{ stackId }] }] });
  });

  test("bind a takeover to the owners that the approved plan displaces", () => {
    const change = { set: { "spec.replicas": 1 } };
    const planTakeover = (otherOwners) => {
      const { patched: live } = buildState({ replicas: 2 });
      const records = otherOwners.map((other) => ({ path: ["spec", "replicas"], value: 2, owners: [other] }));
      const fields = resolveFields(change);
      const result = computeEdit(live, takeOverRecords(records, fields, [], OWNER), fields, OWNER);
      const target = {
        object: live,
        owner: OWNER,
        store: { records },
        fields,
        edit: result,
        writes: { targetPatch: {} },
        scrubWrites: [],
      };
      return mergePlans(planWrites(target, {}));
    };
    const findErrors = (reviewedOwners) =>
      findUnapprovedChanges(
        toApproval(toApprovedChanges(planTakeover(reviewedOwners))),
        planTakeover([OTHER_STACK]).actions,
      );
    expect([findErrors([OTHER_STACK]), findErrors([])]).toMatchObject([
      [],
      [{ code: "plan/not-approved", message: expect.stringContaining("for the owners of spec.replicas") }],
    ]);
  });

  test("keep a removed child absent when one of them restores the parent", () => {
    const first = applyPatch(buildState({ a: { b: 1, c: 2 } }), { remove: "spec.a" });
    expect(applyPatch(applyPatch(first, { remove: "spec.a.b" }, OTHER_STACK)).patched.spec).toEqual({ a: { c: 2 } });
  });
});

test.for([
  [{ set: { "spec.replicas": 1 } }, "spec.replicas", 7],
  [{ remove: "spec.automated" }, "spec.automated", { prune: false }],
])("after %j has repaired drift, the undo restores the displaced value", ([change, text, displaced]) => {
  const path = parseFieldPath(text);
  const state = applyPatch(buildState({ replicas: 3, automated: { prune: true } }), change);
  setFieldValue(state.patched, path, displaced);
  expect(getFieldValue(applyPatch(applyPatch(state, change)).patched, path)).toEqual(displaced);
});

test.for([
  [{ set: { "spec.containers[name=wbe].image": "web:2" } }, "Did you mean web?"],
  [{ set: { "spec.containers[name=app].image": "other" } }, "has no item spec.containers[name=app]"],
  [{ set: { "spec.containers": [{ name: "wbe", image: "other" }] } }, "Did you mean web?"],
  [{ set: { "spec.containers": [{ name: "app", image: "registry:5000/web:2" }] } }, "Did you mean web?"],
  [{ set: { "spec.containers": [{ name: "app", image: "registry:5000/web:2", tty: true }] } }, "Did you mean web?"],
  [{ set: { "spec.volumes[name=dta].secret.optional": true } }, "Did you mean data?"],
  [{ remove: "spec.containers[name=wbe].tty" }, "Did you mean web?"],
  [{ set: { "spec.containers": [{ name: "proxy", image: "proxy:1" }] } }, undefined],
  [{ set: { "spec.containers[name=web2]": { name: "web2", image: "registry:5000/web:1" } } }, undefined],
  [{ set: { "spec.containers[name=web].env[name=B].value": "1" } }, undefined],
  [{ set: { "spec.volumes[name=cache].emptyDir": {} } }, undefined],
  [{ remove: "spec.containers[name=wbe]" }, undefined],
])("the item names in %j cause the error %j", ([change, expected]) => {
  const containers = [{ name: "web", image: "registry:5000/web:1", env: [{ name: "A" }] }];
  const { fields, assignments } = resolveArgs(change);
  const diagnostics = checkItemNames(
    buildState({ containers, volumes: [{ name: "data" }] }).patched,
    fields,
    assignments,
  );
  expect(getErrors({ diagnostics })).toMatchObject(
    expected ? [{ code: "patch/unknown-item", message: expect.stringContaining(expected) }] : [],
  );
});

test.for([
  ["spec.replicas", { type: "integer" }],
  ["spec.labels.any", { type: "string" }],
  ["spec.items[name=a].replicas", { type: "integer" }],
  ["spec.values.any.depth", {}],
  ["spec.replicass", { excludedIndex: 1 }],
  ["spec.replicas.count", { excludedIndex: 2 }],
  ["spec.items.replicas", { excludedIndex: 2 }],
  ["spec.labels[name=a]", { excludedIndex: 2 }],
])("the schema resolves %s to %j", ([path, expected]) => {
  const reference = { allOf: [{ $ref: "#/components/schemas/Spec" }] };
  const properties = {
    replicas: { type: "integer" },
    labels: { type: "object", additionalProperties: { type: "string" } },
    items: { type: "array", items: reference },
    values: { type: "object", properties: {}, "x-kubernetes-preserve-unknown-fields": true },
  };
  const schema = {
    root: { type: "object", properties: { spec: reference } },
    definitions: { Spec: { type: "object", properties } },
  };
  const { excludedIndex, type } = lookUpPath(schema, parseFieldPath(path));
  expect(excludedIndex === undefined ? { type } : { excludedIndex }).toEqual(expected);
});

test.for([
  [APPLICATION, "spec.newField", "deferred"],
  [APPLICATION, "spec.projcet", undefined],
  [DEPLOYMENT, "spec.newField", undefined],
])("the schema error of %j for %s has warningIf: %s", ([kind, path, warningIf]) => {
  const spec = { type: "object", properties: { project: { type: "string" } } };
  const schema = { root: { type: "object", properties: { spec } }, definitions: {} };
  expect(findSchemaErrors(schema, kind, resolveFields({ set: { [path]: "x" } }))).toMatchObject([
    { code: "patch/invalid-path", warningIf },
  ]);
});

test.for([
  [{ replicas: 2 }, true],
  [{ replicas: undefined }, true],
  [{ ordinals: { start: 1 } }, true],
  [{ replicas: 4 }, false],
  [{ replicas: 2, persistentVolumeClaimRetentionPolicy: { whenScaled: "Retain" } }, false],
  [{ replicas: 2, volumeClaimTemplates: [] }, false],
])("%j in a StatefulSet of 3 replicas with whenScaled: Delete loses data: %s", ([change, isDataLoss]) => {
  const spec = {
    replicas: 3,
    persistentVolumeClaimRetentionPolicy: { whenScaled: "Delete" },
    volumeClaimTemplates: [{}],
  };
  const [live, patched] = [spec, { ...spec, ...change }].map((item) =>
    buildObject(STATEFUL_SET, "shop/db", { spec: item }),
  );
  expect(checkDataLoss("patches.it", live, patched)).toHaveLength(Number(isDataLoss));
});

test.for([
  [{ "spec.args": ["x", "y"] }, { "spec.args[1]": "z" }, ["spec.args[1]"]],
  [{ "spec.rules": [{ host: "a" }] }, { "spec.rules[0].host": "b" }, ["spec.rules[0].host"]],
  [{ "spec.args[0]": "x" }, { "spec.args[1]": "z" }, []],
])("two entries that set %j and %j both claim %j", ([first, second, expected]) => {
  const [firstClaims, secondClaims] = [first, second].map(
    (set) => new Set(planPatch(resolveArgs({ set }), {}, { attempts: [] }).claims),
  );
  expect([...firstClaims.intersection(secondClaims)]).toEqual(expected.map((path) => `${path} of Deployment web`));
});

test.for([
  [false, false],
  [true, true],
])("a number with isSecret: %s is stored in the values Secret: %s", ([isSecret, isInSecret]) => {
  const { patched: original } = buildState({ count: 424242 });
  const { patched, records } = computeEdit(original, [], [{ path: ["spec", "count"], value: 535353, isSecret }], OWNER);
  const store = { object: original, records: [], secretRef: { ...SECRET, namespace: "shop", name: "values" } };
  const { addValues, targetPatch } = buildStoreWrites(store, patched, records, OWNER);
  const containsValues = (text) => ["424242", "535353"].map((value) => text.includes(value));
  expect([
    containsValues(
      Object.values(addValues?.body.data ?? {})
        .map(atob)
        .join(),
    ),
    containsValues(JSON.stringify(targetPatch.body.metadata)),
  ]).toEqual([
    [isInSecret, isInSecret],
    [!isInSecret, !isInSecret],
  ]);
});

test.for([
  [SECRET, "pulumi-runbooks-1", [{ uid: "1" }], true],
  [SECRET, "pulumi-runbooks-1", [{ uid: "2" }], false],
  [SECRET, "pulumi-runbooks-1", undefined, false],
  [DEPLOYMENT, "pulumi-runbooks-1", [{ uid: "1" }], false],
])("%j named %s with the owners %j is a values Secret: %s", ([kind, name, ownerReferences, expected]) =>
  expect(isValuesSecret(buildObject(kind, `shop/${name}`, { metadata: { ownerReferences } }))).toBe(expected),
);
