import { expect, test } from "vitest";
import { definition } from "../../../components/webhook-removals/definition.ts";
import { findServiceApplication } from "../../../integrations/admission-webhooks/plan.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION, DEPLOYMENT, SERVICE, VALIDATING_WEBHOOKS } from "../../../kubernetes/kinds.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../../sandbox/webhooks.ts";
import {
  buildFakeApplication,
  buildObject,
  buildResourceStatus,
  buildTrackingMetadata,
  createFakeCache,
  EMPTY_HISTORY,
} from "../../support/objects.ts";

test("orphaned: true fails if Argo CD is installed and listing Applications is forbidden", async () => {
  const args = definition.resolveArgs("webhookRemovals.test", { orphaned: true });
  const forbidden = new ApiError("list", 403, "cannot list applications");
  const observe = (servedKind) =>
    definition.steps.main.observe(args, {
      ...createFakeCache([]),
      list: async ({ kind }) => (kind === APPLICATION.kind ? Promise.reject(forbidden) : []),
      findKind: async () => servedKind,
    });
  await expect(observe(APPLICATION)).rejects.toBe(forbidden);
  await expect(observe(undefined)).resolves.toMatchObject({ apps: [] });
});

test("a webhook is not orphaned while its Application cannot be compared with Git", () => {
  const webhook = {
    configuration: buildObject(VALIDATING_WEBHOOKS, "hook"),
    serviceRef: { ...SERVICE, namespace: "a", name: "b" },
  };
  const resources = [buildResourceStatus(VALIDATING_WEBHOOKS, "hook", { requiresPruning: true })];
  const hasServiceApplication = (sync) =>
    findServiceApplication(webhook, [buildFakeApplication("owner", { sync, resources })]) !== undefined;
  expect([hasServiceApplication("Unknown"), hasServiceApplication("OutOfSync")]).toEqual([true, false]);
});

async function planRemoval(objects, config, overrideCache = () => ({})) {
  const args = definition.resolveArgs("webhookRemovals.test", { names: ["guard"], ...config });
  const cache = createFakeCache([
    buildWebhookConfiguration("guard", [buildWebhook("guard.test", "guard")]),
    ...objects,
  ]);
  const { observe, plan } = definition.steps.main;
  return plan(args, await observe(args, { ...cache, ...overrideCache(cache) }), EMPTY_HISTORY);
}

test("a named webhook needs allowLive if the Applications that may declare its Service cannot be listed", async () => {
  const forbidApplications = ({ list }) => ({
    list: (query) => (query.kind === APPLICATION.kind ? Promise.reject(new ApiError("list", 403, "")) : list(query)),
    findKind: async () => APPLICATION,
  });
  expect(getErrors(await planRemoval([], {}))).toEqual([]);
  expect(getErrors(await planRemoval([], {}, forbidApplications))).toEqual([
    {
      code: "webhook/not-orphaned",
      severity: "error",
      object: "webhook guard.test in ValidatingWebhookConfiguration guard",
      message: expect.stringContaining("cannot list the Applications"),
      hint: expect.stringContaining("allowLive"),
    },
  ]);
  expect(getErrors(await planRemoval([], { allowLive: true }, forbidApplications))).toEqual([]);
});

test.for([
  ["delete", APPLICATION, "owner", true],
  ["delete", DEPLOYMENT, "operator", true],
  ["delete", APPLICATION, "other", false],
  ["patch", APPLICATION, "owner", false],
])("whether a predecessor's %s of %o %s orphans a live webhook: %s", async ([verb, kind, name, expected]) => {
  const metadata = {
    ...buildTrackingMetadata("owner", SERVICE, "default/guard"),
    ownerReferences: [{ ...DEPLOYMENT, name: "operator" }],
  };
  const [{ isResolvedBy }] = getErrors(await planRemoval([buildObject(SERVICE, "default/guard", { metadata })], {}));
  expect(isResolvedBy({ verb, ref: { ...kind, name } })).toBe(expected);
});
