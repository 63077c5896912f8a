import { describe, expect, test } from "vitest";
import { getApprovalFields } from "../../../components/ironic/allowances.ts";
import { IRONIC, OPENSTACK_VERSION } from "../../../components/ironic/api.ts";
import { definition } from "../../../components/ironic/definition.ts";
import { IMAGE_FIELDS } from "../../../components/ironic/schema.ts";
import { resolveSettings } from "../../../components/ironic/settings.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../../reconciler/approval.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { buildImages } from "../../../sandbox/ironic/openstack.ts";
import { buildDesiredObjects, buildLiveObject, buildPlan, listDueActions, READY } from "../../support/ironic-plans.ts";
import { buildConfig, LOAD_BALANCER_OVERRIDE, NO_TLS, WITH_CREDENTIALS } from "../../support/ironic.ts";
import { buildObject } from "../../support/objects.ts";

describe("an approved plan", () => {
  const changes = {
    ...NO_TLS,
    ...WITH_CREDENTIALS,
    template: { ironicAPI: LOAD_BALANCER_OVERRIDE, ironicInspector: LOAD_BALANCER_OVERRIDE },
  };
  const buildVersion = (release) =>
    buildObject(OPENSTACK_VERSION, "os/version", {
      metadata: { generation: 2 },
      status: {
        observedGeneration: 2,
        conditions: [{ type: "Initialized", status: "True" }],
        containerImages: Object.fromEntries(Object.values(IMAGE_FIELDS).map((field) => [field, `${field}:${release}`])),
      },
    });

  test("binds a config digest that is the same for each stack id", async () => {
    const config = buildConfig("os", { openStackVersion: undefined, images: buildImages("1") });
    const getValues = (settings) => getApprovalFields(settings, { ref: IRONIC }, {}).values;
    const context = { isSecret: false, stack: "site/test" };
    const args = await definition.resolveArgs("ironic", config, { ...context, stackId: "id-1" });
    expect(getValues(args)).toEqual(getValues(resolveSettings("ironic", config, context)));
  });

  test("allows issued credentials, and no images that were published after the review", () => {
    const config = { ...changes, openStackVersion: "version", images: null };
    const version = buildVersion("1");
    const desired = buildDesiredObjects(config, { version });
    const liveObjects = { version, ironic: buildLiveObject(desired.ironic, READY) };
    const reviewed = buildPlan(config, liveObjects);
    reviewed.allowances = reviewed.allowances.filter(({ isOnlyIfDeferred }) => !isOnlyIfDeferred);
    const findErrors = (overrides) => {
      const plan = buildPlan(config, { ...liveObjects, ...overrides });
      expect(listDueActions(plan)).toContain("patch ironic");
      return findUnapprovedChanges(toApproval(toApprovedChanges(reviewed)), plan.actions);
    };
    const credentials = Object.fromEntries(
      ["ac-ironic", "ac-ironic-inspector"].map((name) => [
        name,
        buildLiveObject(desired[name], { ...READY, secretName: name }),
      ]),
    );
    expect(findErrors({ credentials })).toEqual([]);
    expect(findErrors({ version: buildVersion("2") })).toMatchObject([
      { code: "plan/not-approved", message: expect.stringContaining("spec.images.api") },
    ]);
  });

  test.for([
    ["a misspelled field", 400, 'strict decoding error: unknown field "spec.replica"', undefined],
    ["an invalid value", 422, "spec.apiTimeout: Invalid value: 1", undefined],
    ["a webhook's denial", 400, 'admission webhook "validate.kyverno.svc" denied the request', "deferred"],
    ["an admission policy's denial", 422, "ValidatingAdmissionPolicy 'a' with binding 'b' denied request", "deferred"],
  ])("a dry run that reports %s", ([, status, reason, warningIf]) => {
    const dryRuns = { "Ironic os/ironic": { error: new ApiError("create Ironic", status, reason) } };
    expect(getErrors(buildPlan(changes, {}, { dryRuns })).map((error) => error.warningIf)).toEqual([warningIf]);
  });
});
