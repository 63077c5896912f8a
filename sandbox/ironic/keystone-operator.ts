// Simulates keystone-operator's application credentials, without a Keystone.
import { randomUUID } from "node:crypto";
import { SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  buildRemoveFinalizersRequest,
  getObjectRef,
  isTerminating,
} from "../../kubernetes/objects.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import { APPLICATION_CREDENTIAL, type ApplicationCredential, IRONIC, type Ironic } from "../apis/openstack.ts";
import { buildStatusPatch, type Simulator } from "../simulator.ts";
import { buildCondition } from "./ironic-operator.ts";
import { reconcileAll, type SimulatedLatency } from "./latency.ts";

const FINALIZER = "openstack.org/applicationcredential";
const DAY_MS = 86_400_000;
/** A credential with this role fails. */
export const UNKNOWN_ROLE = "no-such-role";

/** Appends to `revokedInUseSecrets` the Secret of each credential that is revoked while an Ironic uses it. */
export function simulateKeystoneOperator(latency: SimulatedLatency, revokedInUseSecrets: string[]): Simulator {
  return async (cache) => {
    if ((await findRevokedInUseSecrets(cache)).length > 0) {
      // A watch can lag, so the result is confirmed with fresh lists.
      cache.reset();
      revokedInUseSecrets.push(...(await findRevokedInUseSecrets(cache)));
    }
    const credentials = await cache.list<ApplicationCredential>(APPLICATION_CREDENTIAL);
    return reconcileAll(credentials, async (credential) => {
      const { metadata, status } = credential;
      if (isTerminating(credential)) {
        return latency.runAfterDelay(credential, "revoke", () =>
          cache.write(buildRemoveFinalizersRequest(credential, (name) => name === FINALIZER)),
        );
      }
      const isRotationDue = Date.parse(status?.rotationEligibleAt ?? "") <= Date.now();
      if (status?.observedGeneration === metadata.generation && !isRotationDue) return;
      return latency.runAfterDelay(credential, "issue", async () => {
        if (!metadata.finalizers)
          await cache.write(buildPatchRequest(credential, { metadata: { finalizers: [FINALIZER] } }));
        const newStatus = await issueCredential(cache, credential, isRotationDue);
        await cache.write(buildStatusPatch(credential, { ...newStatus, observedGeneration: metadata.generation }));
      });
    });
  };
}

async function findRevokedInUseSecrets(cache: ObjectCache): Promise<string[]> {
  const revoked = (await cache.list<ApplicationCredential>(APPLICATION_CREDENTIAL)).filter(isTerminating);
  const ironics = JSON.stringify(await cache.list<Ironic>(IRONIC));
  return revoked.flatMap(({ status }) => status?.secretName ?? []).filter((name) => ironics.includes(name));
}

async function issueCredential(
  cache: ObjectCache,
  credential: ApplicationCredential,
  isRotationDue: boolean,
): Promise<object> {
  const { roles, unrestricted, accessRules, expirationDays, gracePeriodDays } = credential.spec;
  if (roles.includes(UNKNOWN_ROLE))
    return { conditions: [buildCondition("Ready", `Keystone has no role ${UNKNOWN_ROLE}`, "Error", "Warning")] };
  const conditions = [buildCondition("Ready", "Setup complete")];
  const securityHash = JSON.stringify([roles, unrestricted, accessRules]);
  if (securityHash === credential.status?.securityHash && !isRotationDue) return { conditions };
  const { name, namespace, uid } = credential.metadata;
  const id = randomUUID();
  const secretName = `${name}-${id.slice(0, 5)}-secret`;
  const metadata = { ownerReferences: [{ ...getObjectRef(credential), namespace: undefined, uid }] };
  const stringData = { AC_ID: id, AC_SECRET: randomUUID() };
  await cache.write(
    buildCreateRequest({ ...SECRET, namespace, name: secretName }, { metadata, immutable: true, stringData }),
  );
  const addDays = (days: number): string => toKubernetesTimestamp(Date.now() + days * DAY_MS);
  const dates = { expiresAt: addDays(expirationDays), rotationEligibleAt: addDays(expirationDays - gracePeriodDays) };
  return { conditions, securityHash, secretName, ...dates };
}
