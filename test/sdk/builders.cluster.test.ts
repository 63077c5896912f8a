import { expect, test } from "vitest";
import { CONFIG_MAP, DEPLOYMENT, NODE, POD, SECRET } from "../../kubernetes/kinds.ts";
import { buildCreateRequest, buildPatchRequest } from "../../kubernetes/objects.ts";
import { openSession } from "../../reconciler/session.ts";
import { planChange, planDelete, planInOrder, planObject, planOverride, planPatch } from "../../sdk/index.ts";
import { useSandbox } from "../support/sandbox.ts";
import { defineTestStep, runEntry } from "../support/sdk.ts";

const getSandbox = useSandbox();
const getObject = (ref) => getSandbox().client.get(ref);
const createObject = (ref, fields = {}) => getSandbox().client.write(buildCreateRequest(ref, fields));

async function run(step, config, options) {
  const session = await openSession({ kubeconfig: getSandbox().controlPlane.getKubeconfigPath("operator") });
  return runEntry(step, config, { session, ...options });
}

async function expectVerbs(step, config, expectedVerbs, options) {
  const { errors, attempts } = await run(step, config, options);
  expect([errors, attempts.map(({ verb }) => verb)]).toEqual([[], expectedVerbs]);
}

const objectStep = defineTestStep({
  observe: ({ ref }, cluster) => cluster.get(ref),
  plan: ({ ref, fields }, live) => planObject(ref, live, fields),
  undo: (_, live) => planDelete(live),
});

const buildDeployment = (image, resources) => ({
  spec: {
    selector: { matchLabels: { app: "web" } },
    template: { metadata: { labels: { app: "web" } }, spec: { containers: [{ name: "web", image, resources }] } },
  },
});

test.for([
  [CONFIG_MAP, { data: { a: "x", b: "y" } }, { data: { a: "x" } }],
  [SECRET, { stringData: { a: "x" } }, { stringData: { a: "y" } }],
  [DEPLOYMENT, buildDeployment("web:1", { limits: { cpu: "1" } }), buildDeployment("web:1")],
])("planObject creates, updates and deletes a %o, and is idempotent", async ([kind, ...versions]) => {
  const ref = { ...kind, namespace: "default", name: "owned" };
  for (const [index, fields] of versions.entries()) {
    await expectVerbs(objectStep, { ref, fields }, [index === 0 ? "create" : "patch"]);
    await expectVerbs(objectStep, { ref, fields }, []);
  }
  await expectVerbs(objectStep, { ref }, [], { isDestroy: true, stack: "site/other" });
  await expectVerbs(objectStep, { ref }, ["delete"], { isDestroy: true });
  expect(await getObject(ref)).toBeUndefined();
});

test("planObject reports an unknown field, and a value that the API server normalizes", async () => {
  const ref = { ...DEPLOYMENT, namespace: "default", name: "invalid" };
  const misspelled = await run(objectStep, { ref, fields: { ...buildDeployment("web:1"), sepc: 1 } });
  expect(misspelled.output).toMatch(/unknown field "sepc"/);
  await createObject(ref, buildDeployment("web:1"));
  const { errors } = await run(objectStep, { ref, fields: buildDeployment("web:1", { limits: { cpu: "0.5" } }) });
  expect(errors).toMatchObject([{ code: "run/change-reverted", message: expect.stringContaining("containers") }]);
});

test("planDelete evicts a Pod", async () => {
  const ref = { ...POD, namespace: "default", name: "evicted" };
  await expectVerbs(objectStep, { ref, fields: buildDeployment("web:1").spec.template }, ["create"]);
  await expectVerbs(objectStep, { ref }, ["delete"], { isDestroy: true });
  expect(await getObject(ref)).toBeUndefined();
});

test("the undo of planPatch keeps a value that the object already had", async () => {
  const step = defineTestStep({
    observe: ({ name }, cluster) => cluster.get({ ...NODE, name }),
    plan: (_, node) => planPatch(node, { spec: { unschedulable: true } }),
    undo: (_, node) => planPatch(node, { spec: { unschedulable: null } }),
  });
  for (const [name, unschedulable] of Object.entries({ cordoned: true, schedulable: undefined })) {
    await createObject({ ...NODE, name }, { spec: { unschedulable } });
    for (const isDestroy of [false, true])
      await expectVerbs(step, { name }, unschedulable ? [] : ["patch"], { isDestroy });
    const { spec, metadata } = await getObject({ ...NODE, name });
    expect([spec.unschedulable, metadata.annotations?.["pulumi-runbooks/owners"]]).toEqual([unschedulable, undefined]);
  }
});

test.for(["nothing", "observe", "plan", "apply"])("an override is restored if %s throws", async (failingFunction) => {
  const ref = { ...NODE, name: `overridden-${failingFunction}` };
  await createObject(ref);
  let valueDuringApply;
  const throwIn = (functionName) => {
    if (functionName === failingFunction && valueDuringApply) throw new Error("a bug");
  };
  const step = defineTestStep({
    overrideKinds: [NODE],
    observe: (_, cluster) => throwIn("observe") ?? cluster.get(ref),
    plan: (_, node) =>
      throwIn("plan") ??
      planInOrder(
        planOverride(node, { spec: { unschedulable: true } }),
        !valueDuringApply && planChange({ verb: "restart", object: "host", reason: "new kernel", change: {} }),
      ),
    async apply() {
      valueDuringApply = (await getObject(ref)).spec.unschedulable;
      throwIn("apply");
    },
  });
  const { errors } = await run(step, {});
  expect(errors.map(({ code }) => code)).toEqual(failingFunction === "nothing" ? [] : ["step/exception"]);
  const { spec, metadata } = await getObject(ref);
  expect([valueDuringApply, spec.unschedulable, metadata.labels?.["pulumi-runbooks/held"]]).toEqual([
    true,
    undefined,
    undefined,
  ]);
});

test.for([false, true])("an abandoned override of overrideKinds is restored if isDestroy is %s", async (isDestroy) => {
  const ref = { ...NODE, name: `abandoned-${isDestroy}` };
  await createObject(ref);
  let overridden;
  const step = defineTestStep({
    overrideKinds: [NODE],
    observe: (_, cluster) => cluster.get(ref),
    plan: (_, node) =>
      planInOrder(
        planOverride(node, { spec: { unschedulable: true } }),
        !overridden && planChange({ verb: "restart", object: "host", reason: "new kernel", change: {} }),
      ),
    apply: async () => void (overridden = await getObject(ref)),
  });
  await expectVerbs(step, {}, ["hold", "restart", "restore"]);
  // The state that kill -9 during apply leaves.
  const { labels, annotations } = overridden.metadata;
  const patch = { metadata: { labels, annotations }, spec: { unschedulable: true } };
  await getSandbox().client.write(buildPatchRequest(await getObject(ref), patch));
  await expectVerbs(step, {}, ["restore"], { isDestroy });
  expect((await getObject(ref)).spec.unschedulable).toBeUndefined();
});
