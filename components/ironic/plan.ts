// Plans an enabled Ironic. The order is: Certificates and Routes, Ironic, credentials, Ironic again, obsolete objects.
import { getControllerRef, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import type { Action } from "../../reconciler/change.ts";
import { createNote, hasWork, mergePlans, type Plan } from "../../reconciler/plan.ts";
import { getApprovalFields, planAllowances } from "./allowances.ts";
import { APPLICATION_CREDENTIAL, INSPECT_INTERFACE_ANNOTATION } from "./api.ts";
import { getIronicReadyCondition, planReadyWait } from "./conditions.ts";
import type { DesiredObject } from "./desired-object.ts";
import type { DesiredState } from "./desired-state.ts";
import { applyInspectInterface, listDependents, type ObservedState } from "./observe.ts";
import { buildOutputs } from "./outputs.ts";
import { checkControllers, checkOwners, getOwner } from "./ownership.ts";
import { type ObservedPrerequisite, planPrerequisites } from "./prerequisites.ts";
import { describeKeptSecrets, planDeletion } from "./removal.ts";
import type { Settings } from "./schema.ts";
import { getEnabledServices, resolveServices } from "./services.ts";
import { type DryRunResult, planWrite, type WritePlan } from "./writes.ts";

export interface Observation {
  observed: ObservedState;
  desired: DesiredState;
  prerequisites: ObservedPrerequisite[];
  /** By the object's display name. */
  dryRuns: Record<string, DryRunResult>;
}

export function planIronicInstall(
  settings: Settings,
  { observed, desired, prerequisites, dryRuns }: Observation,
): Plan {
  const { exposures, credentials, ovn } = desired;
  const planObject = (object: DesiredObject): WritePlan =>
    planWrite(settings, object, dryRuns[getDisplayName(object.ref)]);
  const ironicPlan = planObject(desired.ironic);
  const ready = getIronicReadyCondition(observed.ironic);
  const isSettled = !hasWork(ironicPlan) && ready.status === "True";
  // An error condition does not fail the step while a change to Ironic is pending.
  const ironicWaits = planReadyWait(observed.ironic, ready).map((wait) =>
    hasWork(ironicPlan) ? { ...wait, timeout: undefined } : wait,
  );
  const liveObjects = desired.objects.flatMap(({ live }) => live ?? []);
  const obsolete = listDependents(observed).filter(
    (object) => !liveObjects.includes(object) && getOwner(object) && !getControllerRef(object),
  );

  const plan = mergePlans(
    { diagnostics: checkControllers(settings, observed, liveObjects) },
    { diagnostics: checkImmutableFields(settings, observed) },
    { diagnostics: checkInspectorRemoval(settings, observed) },
    { diagnostics: checkRevokedSecrets(settings, observed, obsolete) },
    { diagnostics: checkUnusedOverrides(settings) },
    planPrerequisites(settings, observed, prerequisites),
    ...[...exposures, ovn].flatMap(({ objects }) => objects.map(planObject)),
    ironicPlan,
    // A credential needs its Keystone user, which ironic-operator creates.
    ...credentials.objects.map((object) =>
      planObject(object.live || isSettled ? object : { ...object, blockedUntil: "Ironic is ready" }),
    ),
    { actions: credentials.isPending ? [buildCredentialSwitch(settings, desired.ironic)] : [] },
    ...obsolete.map((object) => {
      const action = object.kind === APPLICATION_CREDENTIAL.kind ? "revoke the credential" : "delete the unused object";
      return planDeletion(object, `${action} once Ironic is ready without it`, isSettled);
    }),
    { waits: [...[credentials, ...exposures, ovn].flatMap(({ waits }) => waits), ...ironicWaits] },
    { diagnostics: [...describeTraffic(observed, ironicPlan.changesSpec, obsolete), ...describeKeptSecrets(obsolete)] },
    { outputs: { ...buildOutputs(settings, observed, exposures) } },
  );
  plan.diagnostics.unshift(...checkOwners(settings, [...liveObjects, ...obsolete], plan.actions.length > 0));
  plan.allowances.push(...planAllowances(settings, observed.version, desired.objects, hasWork(plan)));
  // A progress line shows only two waits, so the waits that can fail the step come first.
  plan.waits.sort((a, b) => Number(Boolean(b.timeout)) - Number(Boolean(a.timeout)));
  return plan;
}

/** Only lists the patch in the preview. When the credentials are ready, `planWrite` builds the real patch. */
function buildCredentialSwitch(settings: Settings, ironic: DesiredObject): Action {
  const change = { verb: "patch", ref: ironic.ref, body: {} } as const;
  const reason = "switch to the application credentials, once they are ready";
  const approvalFields = getApprovalFields(settings, ironic, {}, []);
  return { verb: "patch", object: getDisplayName(ironic.ref), reason, isDue: false, change, ...approvalFields };
}

function checkImmutableFields({ entry, template, protect }: Settings, { ironic }: ObservedState): Diagnostic[] {
  const buses = [
    ["template", template, ironic?.spec],
    ["template.ironicNeutronAgent", template.ironicNeutronAgent, ironic?.spec?.ironicNeutronAgent],
  ] as const;
  const errors = buses.flatMap(([parentPath, { rabbitMqClusterName: name }, live]) => {
    if (!name || !live || live.rabbitMqClusterName === name) return [];
    const path = `${entry}.${parentPath}.rabbitMqClusterName`;
    return createError("config/invalid", `${path} is deprecated and immutable.`, "Use messagingBus.cluster.", path);
  });
  const { databaseInstance = template.databaseInstance } = ironic?.spec ?? {};
  if (!protect || databaseInstance === template.databaseInstance) return errors;
  const path = `${entry}.template.databaseInstance`;
  const message = `Ironic's data is in Galera ${databaseInstance}, but ${path} is ${template.databaseInstance}.`;
  const hint = `Set databaseInstance to ${databaseInstance}. If you have moved the data, run up with protect: false.`;
  return [...errors, createError("ironic/protected", message, hint, path)];
}

/** An update of the OpenStackVersion can select `agent`, and ironic-operator then drops the inspector's database. */
function checkInspectorRemoval(settings: Settings, observed: ObservedState): Diagnostic[] {
  const { entry, protect, inspectInterface, template } = settings;
  const { metadata, spec } = observed.ironic ?? {};
  const hasInspector =
    metadata &&
    metadata.annotations?.[INSPECT_INTERFACE_ANNOTATION] !== "agent" &&
    spec?.ironicInspector?.replicas !== 0;
  const isRemovalConfigured = inspectInterface !== undefined || template.ironicInspector.replicas === 0;
  if (
    !protect ||
    !hasInspector ||
    isRemovalConfigured ||
    applyInspectInterface(settings, observed).inspectInterface !== "agent"
  )
    return [];
  const path = `${entry}.inspectInterface`;
  const message = `OpenStackVersion ${settings.openStackVersion} selects the inspect interface agent, which deletes the inspector with its database.`;
  return [
    createError("ironic/protected", message, `Set ${path} to agent to accept that, or to inspector to keep it.`, path),
  ];
}

function checkRevokedSecrets(settings: Settings, observed: ObservedState, obsolete: KubeObject[]): Diagnostic[] {
  const { entry } = settings;
  return resolveServices(settings).flatMap(({ credentialName, user }) => {
    const credential = observed.credentials[credentialName];
    const secretName = user.auth?.applicationCredentialSecret;
    if (!secretName || credential?.status?.secretName !== secretName || !obsolete.includes(credential)) return [];
    const message = `${entry}.template uses Secret ${secretName}, which is revoked when ${getDisplayName(credential)} is deleted.`;
    const hint = `Use another Secret, or enable ${entry}.applicationCredential instead.`;
    return createError("ironic/credential-in-use", message, hint, getDisplayName(credential));
  });
}

/** Ignores labels and annotations, because a control plane's webhook sets them even for a service without a Route. */
function checkUnusedOverrides(settings: Settings): Diagnostic[] {
  return getEnabledServices(settings).flatMap((service) => {
    const { route, tls } = service.routeOverride;
    if (service.routing || !(tls?.secretName || Object.keys(route?.spec ?? {}).length > 0)) return [];
    const path = `${settings.entry}.${service.overrideKey}`;
    const specPath = `template.${service.specField}`;
    const message = `${path} configures a Route, but ${specPath}.override.service.public disables the Route.`;
    const hint = `Remove ${path}. Use endpointURL in that override, or ${specPath}.tls.api.public.secretName.`;
    return createError("config/invalid", message, hint, path);
  });
}

function describeTraffic(
  { ironic, routes }: ObservedState,
  changesSpec: boolean,
  obsolete: KubeObject[],
): Diagnostic[] {
  const url = ironic?.status?.apiEndpoints?.ironic?.public;
  const isReady = getIronicReadyCondition(ironic).status === "True";
  const interruptions = Object.values(routes)
    .filter((route) => obsolete.includes(route))
    .map(({ metadata, spec }) => `Route ${metadata.name} stops serving ${spec?.host ?? "its host"}.`);
  if (changesSpec) interruptions.unshift("ironic-operator restarts the pods that the change affects.");
  const serving = isReady ? `Ironic is ready${url ? ` at ${url}` : ""}` : "Ironic is not ready";
  return [createNote("serving", serving), ...interruptions.map((text) => createNote("traffic", text))];
}
