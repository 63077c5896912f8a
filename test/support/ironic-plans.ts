// Builds Ironic's settings, desired objects and plans without a cluster.
import { buildOwnerRecord } from "../../components/ironic/desired-object.ts";
import { buildDesiredState } from "../../components/ironic/desired-state.ts";
import { OWNER_ANNOTATION } from "../../components/ironic/ownership.ts";
import { planIronicInstall } from "../../components/ironic/plan.ts";
import { resolveSettings } from "../../components/ironic/settings.ts";
import { getErrors } from "../../reconciler/plan.ts";
import { encodeRecord } from "../../reconciler/records.ts";
import { buildImages } from "../../sandbox/ironic/openstack.ts";
import { buildConfig, buildRouteOverride, NO_TLS } from "./ironic.ts";
import { buildObject } from "./objects.ts";
import { issueTestCertificate } from "./pki.ts";

export const HOST = "ironic.example.com";
export const READY = { observedGeneration: 2, conditions: [{ type: "Ready", status: "True" }] };
export const PLAIN_HTTP = {
  ...NO_TLS,
  apiOverride: buildRouteOverride(HOST),
  template: { ironicInspector: { replicas: 0 } },
};
export const keyPair = issueTestCertificate("own", { names: [HOST] });
export const otherKeyPair = issueTestCertificate("other", { names: ["other.example.com"] });
export const EMPTY_STATE = {
  routes: {},
  certificates: {},
  credentials: {},
  secrets: {},
  loadBalancers: {},
  routedServices: {},
  controlPlanes: [],
  now: Date.now(),
};

export const buildSettings = (changes) =>
  resolveSettings("ironic", buildConfig("os", { openStackVersion: undefined, images: buildImages("1"), ...changes }));

export function buildPlan(
  changes,
  liveObjects = {},
  { prerequisites = [], dryRuns = {}, isSecret, stack, stackId } = {},
) {
  const settings = { ...buildSettings(changes), isSecret, stack, stackId };
  const observed = { ...EMPTY_STATE, ...liveObjects };
  return planIronicInstall(settings, {
    observed,
    desired: buildDesiredState(settings, observed),
    prerequisites,
    dryRuns,
  });
}

/** The desired objects by name. */
export function buildDesiredObjects(changes, liveObjects) {
  const { objects } = buildDesiredState(buildSettings(changes), { ...EMPTY_STATE, ...liveObjects });
  return Object.fromEntries(objects.map((object) => [object.ref.name, object]));
}

/** The live object just after the entry has written `desired`. */
export function buildLiveObject(desired, status, stack, stackId) {
  const record = encodeRecord(buildOwnerRecord({ entry: "ironic", stack, stackId }, desired));
  const annotations = { ...desired.annotations, [OWNER_ANNOTATION]: record };
  const metadata = { generation: 2, labels: desired.labels, annotations };
  return buildObject(desired.ref, `os/${desired.ref.name}`, {
    metadata,
    spec: JSON.parse(JSON.stringify(desired.spec)),
    status,
  });
}

export const listDueActions = (plan) =>
  plan.actions.filter(({ isDue }) => isDue).map(({ verb, change }) => `${verb} ${change.ref.name}`);

/** Each error as `code object`. */
export const listErrors = (plan) => getErrors(plan).map(({ code, object }) => `${code} ${object}`);
