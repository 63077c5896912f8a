// The Keystone application credentials, and the credential Secret that each service should use.
import { isTerminating } from "../../kubernetes/objects.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { APPLICATION_CREDENTIAL, type ApplicationCredential, type OpenStackCondition } from "./api.ts";
import { buildProgressCondition, getReadyCondition, planReadyWait } from "./conditions.ts";
import { type DesiredObject, getAppliedObject } from "./desired-object.ts";
import type { ObservedState } from "./observe.ts";
import { getOwnerRecord } from "./ownership.ts";
import type { Settings } from "./schema.ts";
import { getEnabledServices, type IronicService } from "./services.ts";
import { resolveTemplate, type SpecInputs } from "./spec.ts";

export interface DesiredCredentials {
  objects: DesiredObject[];
  waits: Wait[];
  secretNames: SpecInputs["credentialSecrets"];
  /** Some credential is not ready, so Ironic will need another update. */
  isPending: boolean;
}

export function buildCredentials(settings: Settings, observed: ObservedState): DesiredCredentials {
  const credentials = (settings.applicationCredential.enabled ? getEnabledServices(settings) : []).map((service) => {
    const desired = buildCredential(settings, observed, service);
    return { service, desired, ready: getCredentialReadyCondition(getAppliedObject(desired)) };
  });
  const pending = credentials.filter(({ ready }) => ready?.status !== "True");
  // Both services switch in one rollout, unless a credential has failed.
  const canSwitch = pending.every(({ ready }) => ready?.severity === "Warning" || ready?.severity === "Error");
  const secretNames: SpecInputs["credentialSecrets"] = {};
  for (const { service, desired, ready } of credentials) {
    // A deleted credential is revoked, so the service falls back to its password.
    if (!desired.live || isTerminating(desired.live)) continue;
    const liveUser = service.name === "api" ? observed.ironic?.spec : observed.ironic?.spec?.ironicInspector;
    const currentSecret = liveUser?.auth?.applicationCredentialSecret || undefined;
    secretNames[service.name] = canSwitch && ready?.status === "True" ? desired.live.status?.secretName : currentSecret;
  }
  const waits = pending.flatMap(({ desired, ready }) => planReadyWait(desired.live, ready));
  return { objects: credentials.map(({ desired }) => desired), waits, secretNames, isPending: pending.length > 0 };
}

function getCredentialReadyCondition(credential: ApplicationCredential | undefined): OpenStackCondition | undefined {
  const ready = credential && getReadyCondition(credential);
  const lacksSecret = ready?.status === "True" && !credential?.status?.secretName;
  return lacksSecret ? buildProgressCondition("status.secretName is not set") : ready;
}

function buildCredential(
  settings: Settings,
  { ironic, credentials }: ObservedState,
  { user, credentialName: name }: IronicService,
): DesiredObject<ApplicationCredential> {
  const { expirationDays, gracePeriodDays, roles, unrestricted, accessRules } = settings.applicationCredential;
  const { serviceUser, passwordSelectors } = user;
  const hasUser = ironic !== undefined && !isTerminating(ironic);
  const isOrphaned = !hasUser && getOwnerRecord(credentials[name]) !== undefined;
  return {
    ref: { ...APPLICATION_CREDENTIAL, namespace: settings.namespace, name },
    live: credentials[name],
    description: `for the user ${serviceUser}`,
    // Without this annotation, keystone-operator waits for data plane nodes before it cleans up.
    annotations: { "keystone.openstack.org/edpm-service": "false" },
    spec: {
      userName: serviceUser,
      secret: resolveTemplate(settings).secret,
      passwordSelector: passwordSelectors.service,
      expirationDays,
      gracePeriodDays,
      roles,
      unrestricted,
      accessRules: accessRules.length > 0 ? accessRules : undefined,
    },
    blockedUntil: hasUser || (isOrphaned && !ironic) ? undefined : "Ironic is ready",
    replaceReason: isOrphaned ? "the Keystone user was deleted with the previous Ironic" : undefined,
  };
}
