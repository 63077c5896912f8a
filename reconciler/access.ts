// The RBAC preflight: whether the identity may make the writes of a plan.
import { type AccessRequest, type Client, SYSTEM_NAMESPACE } from "../kubernetes/client.ts";
import { LEASE, NAMESPACE } from "../kubernetes/kinds.ts";
import { getApiGroup } from "../kubernetes/objects.ts";
import { createError, throwError } from "../lib/diagnostics.ts";
import { memoizeByIdentity } from "../lib/memoize.ts";
import { formatList } from "../lib/text.ts";
import { getLeaseNamespaces } from "./lease.ts";
import { getOverrideAccess } from "./overrides.ts";
import { getWrites, type Plan, type PlanDiagnostic } from "./plan.ts";
import type { Session } from "./session.ts";

/** Access reviews by description. One cluster-wide review of a kind usually answers for all of its objects, in every step. */
export type AccessCache = Map<string, Promise<boolean>>;

const READ_VERBS = ["get", "list", "watch"];

/** By namespaces. The steps that share an AccessCache also share the list of Leases. */
const getLeaseAccessCache = memoizeByIdentity<AccessCache, Map<string, Promise<AccessRequest[]>>>(() => new Map());

/** A preview by a read-only identity only warns, because another identity runs `up`. */
export async function checkAccess(
  { client, lease }: Session,
  plan: Plan<unknown>,
  accessCache: AccessCache,
): Promise<PlanDiagnostic[]> {
  const writes = getWrites(plan);
  const { stateNamespace } = client;
  if (writes.some(({ verb, ref }) => verb === "delete" && ref.kind === NAMESPACE.kind && ref.name === stateNamespace)) {
    const message = `The plan deletes Namespace ${stateNamespace}, which contains this stack's Lease and records.`;
    throwError("cluster/state-namespace-deleted", message, "Set cluster.stateNamespace to another namespace.");
  }
  const planAccess: AccessRequest[] = [
    // A role cannot name an object that does not exist yet.
    ...writes.map(({ verb, ref, subresource }) => ({
      ...ref,
      verb,
      subresource,
      name: verb === "create" ? undefined : ref.name,
    })),
    ...plan.actions.flatMap(({ requiredAccess = [] }) => requiredAccess),
    ...plan.overrides.flatMap(({ target }) => getOverrideAccess(target, stateNamespace)),
    ...plan.allowances.flatMap(({ requiredAccess = [], isOnlyIfDeferred }) => (isOnlyIfDeferred ? [] : requiredAccess)),
  ];
  if (planAccess.length === 0) return [];
  const namespaces = getLeaseNamespaces(plan);
  // The reviews that do not depend on the list of Leases run concurrently with that list.
  const [leaseAccess] = await Promise.all([
    getLeaseAccessCache(accessCache).getOrInsertComputed(namespaces.join(), () => lease.getRequiredAccess(namespaces)),
    lease
      .getRequiredAccess([])
      .then((stateAccess) => findDeniedAccess(client, [...planAccess, ...stateAccess], accessCache)),
  ]);
  const required = [...planAccess, ...leaseAccess];
  const denied = await findDeniedAccess(client, required, accessCache);
  if (denied.size === 0) return [];
  const isDenied = (access: AccessRequest): boolean => denied.has(describeAccess(access));
  const isReadOnly = required.every((access) => READ_VERBS.includes(access.verb) || isDenied(access));
  const message = `This identity lacks permission to: ${formatList([...denied], 30)}.`;
  const leaseHint = getLeaseHint(leaseAccess.filter(isDenied), stateNamespace);
  const error = createError(
    "rbac/forbidden",
    message,
    `Run up with an identity that has these permissions.${leaseHint}`,
  );
  return [{ ...error, warningIf: isReadOnly ? "previewing" : undefined }];
}

/** Whether the identity may not create the Lease that every writing run needs. */
export async function lacksLeaseAccess({ client }: Session): Promise<boolean> {
  return !(await client.isAllowed({ ...LEASE, namespace: client.stateNamespace, verb: "create" }));
}

function getLeaseHint(deniedLeases: AccessRequest[], stateNamespace: string): string {
  if (deniedLeases.length === 0) return "";
  if (!deniedLeases.some(({ namespace }) => namespace === SYSTEM_NAMESPACE))
    return " The Lease in a namespace excludes other stacks that write there; see docs/access.md.";
  return stateNamespace === SYSTEM_NAMESPACE
    ? " To keep the Lease in another namespace, set cluster.stateNamespace."
    : ` The Lease in ${SYSTEM_NAMESPACE} is required to write a cluster-scoped object.`;
}

/** Returns the descriptions of the denied `requests`. */
async function findDeniedAccess(client: Client, requests: AccessRequest[], cache: AccessCache): Promise<Set<string>> {
  const isAllowed = (access: AccessRequest): Promise<boolean> =>
    cache.getOrInsertComputed(JSON.stringify([getApiGroup(access), access.resource, describeAccess(access)]), () =>
      client.isAllowed(access),
    );
  const reviews = requests.map(async (access) => {
    // The widest scope comes first, because its review answers for the most objects.
    for (const scope of [{ namespace: undefined, name: undefined }, { name: undefined }, {}])
      if (await isAllowed({ ...access, ...scope })) return [];
    return [describeAccess(access)];
  });
  return new Set((await Promise.all(reviews)).flat());
}

function describeAccess({ verb, kind, subresource, namespace, name }: AccessRequest): string {
  return [verb, subresource ? `${kind}/${subresource}` : kind, name, namespace && `in ${namespace}`]
    .filter(Boolean)
    .join(" ");
}
