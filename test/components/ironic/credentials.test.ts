import { expect, test } from "vitest";
import storedCredential from "../../fixtures/format-1/ironic-credential.json" with { type: "json" };
import {
  buildDesiredObjects,
  buildLiveObject,
  buildPlan,
  listDueActions,
  listErrors,
  READY,
} from "../../support/ironic-plans.ts";
import { LOAD_BALANCER_OVERRIDE, NO_TLS, WITH_CREDENTIALS } from "../../support/ironic.ts";

const changes = {
  ...NO_TLS,
  ...WITH_CREDENTIALS,
  template: { ironicAPI: LOAD_BALANCER_OVERRIDE, ironicInspector: LOAD_BALANCER_OVERRIDE },
};
const buildPasswordIronic = (status, stack) => buildLiveObject(buildDesiredObjects(changes).ironic, status, stack);
const buildCredential = (name, status) => ({
  [name]: buildLiveObject(buildDesiredObjects(changes)[name], { secretName: `${name}-1`, ...status }),
});
const FAILED = { ...READY, conditions: [{ type: "Ready", status: "False", severity: "Warning" }] };

test("each credential is for the user of its service, with the upstream defaults", () => {
  const { spec, annotations } = buildDesiredObjects(changes)["ac-ironic-inspector"];
  expect(spec).toEqual({
    ...{ userName: "ironic-inspector", secret: "osp-secret", passwordSelector: "IronicInspectorPassword" },
    ...{ expirationDays: 730, gracePeriodDays: 364, roles: ["admin", "service"], unrestricted: false },
  });
  expect(annotations).toEqual({ "keystone.openstack.org/edpm-service": "false" });
});

test.for([
  ["not ready", FAILED, []],
  ["ready before its last change", { ...READY, observedGeneration: 1 }, []],
  ["ready", READY, ["create ac-ironic", "create ac-ironic-inspector"]],
])("with an Ironic that is %s", ([, status, expected]) =>
  expect(listDueActions(buildPlan(changes, { ironic: buildPasswordIronic(status) }))).toEqual(expected),
);

test.for([
  ["ready", READY, ["ac-ironic-1", "ac-ironic-inspector-1"]],
  ["ready before its last change", { ...READY, observedGeneration: 1 }, [undefined, undefined]],
  ["failing", FAILED, ["ac-ironic-1", undefined]],
])("with an inspector's credential that is %s", ([, status, expected]) => {
  const credentials = { ...buildCredential("ac-ironic", READY), ...buildCredential("ac-ironic-inspector", status) };
  const { spec } = buildDesiredObjects(changes, { ironic: buildPasswordIronic(READY), credentials }).ironic;
  expect([spec, spec.ironicInspector].map(({ auth }) => auth?.applicationCredentialSecret)).toEqual(expected);
});

test("a credential is not deleted while Ironic's status or the template uses it", () => {
  const [withoutCredentials, credentials] = [
    { ...changes, applicationCredential: {} },
    buildCredential("ac-ironic", READY),
  ];
  const planVariant = (status) =>
    listDueActions(
      buildPlan(withoutCredentials, { ironic: buildPasswordIronic({ ...READY, ...status }), credentials }),
    );
  expect([planVariant({ applicationCredentialSecret: "ac-ironic-1" }), planVariant({})]).toEqual([
    [],
    ["delete ac-ironic"],
  ]);
  const withCustomSecret = {
    ...withoutCredentials,
    template: { auth: { applicationCredentialSecret: "ac-ironic-1" } },
  };
  expect(listErrors(buildPlan(withCustomSecret, { credentials }))).toEqual([
    "ironic/credential-in-use KeystoneApplicationCredential os/ac-ironic",
  ]);
});

test("a credential with a record of format 1 needs no write", () => {
  const liveObjects = {
    ironic: buildPasswordIronic(READY, "runbooks/test"),
    credentials: { "ac-ironic": storedCredential },
  };
  expect(listDueActions(buildPlan(changes, liveObjects, { stack: "runbooks/test" }))).toEqual([
    "create ac-ironic-inspector",
  ]);
});
