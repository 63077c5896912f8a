// Keeps the cost of a request independent of the number of Ingresses that have the same rules on one Service.
// Each Ingress of a pool names it in a header, and a generated Ingress carries the one snippet for all of them.
import { buildBackendSnippet, getProgramSignature, type Program } from "./backend-snippet.ts";
import { POOL_PREFIX, PRIVATE_PATH } from "./frontend.ts";
import type { HostRouting, NativeRoute } from "./native-routes.ts";
import type { Source } from "./route-table.ts";
import { getShortHash } from "./services.ts";

/** Up to this many Ingresses on one Service each add their snippet to its backend. */
export const MAX_SNIPPETS_PER_BACKEND = 8;

export interface Pool {
  id: string;
  /** The snippet for the Services of one member. */
  snippetLines: string[];
}

interface Member {
  source: Source;
  routes: NativeRoute[];
  hosts: Set<HostRouting>;
}

type ProgramsByHost = Map<HostRouting, Map<string, Program>>;

export function listServiceIds({ routes }: Member): string[] {
  return [...new Set(routes.map(({ upstream }) => upstream.serviceId))];
}

/** Groups the `members` that are connected by their hosts. A header applies to every host of an Ingress. */
function* listComponents<T extends Member>(members: T[]): Generator<{ members: Set<T>; hosts: Set<HostRouting> }> {
  const membersByHost = new Map<HostRouting, T[]>();
  for (const member of members) for (const host of member.hosts) membersByHost.getOrInsert(host, []).push(member);
  for (const start of membersByHost.keys()) {
    const component = { members: new Set<T>(), hosts: new Set([start]) };
    for (const host of component.hosts) {
      for (const member of membersByHost.get(host) ?? []) {
        if (!component.members.has(member)) for (const other of member.hosts) component.hosts.add(other);
        component.members.add(member);
      }
      membersByHost.delete(host);
    }
    yield component;
  }
}

/** Equal for the hosts that have the same route table. Undefined if `host` needs its own header or its own routes. */
function getHostSignature(host: HostRouting, programs: ProgramsByHost): string | undefined {
  if (host.selector || host.table.foreignRoutes.length > 0) return undefined;
  const signatures = [...(programs.get(host) ?? [])].map(([id, program]) => `${id} ${getProgramSignature(program)}`);
  return signatures.sort().join("\n");
}

/** `isEligible` selects the members whose backend is shared by many Ingresses. Returns the pool of each pooled member. */
export function assignPools<T extends Member>(
  members: T[],
  programs: ProgramsByHost,
  isEligible: (member: T) => boolean,
): Map<T, Pool> {
  const pools = new Map<T, Pool>();
  if (!members.some(isEligible)) return pools;
  const groups = new Map<string, T[]>();
  for (const component of listComponents(members)) {
    const [signature, ...others] = new Set(component.hosts.values().map((host) => getHostSignature(host, programs)));
    if (signature !== undefined && others.length === 0 && component.members.values().some(isEligible))
      groups.getOrInsert(signature, []).push(...component.members);
  }
  for (const [signature, group] of groups) {
    if (group.length <= MAX_SNIPPETS_PER_BACKEND) continue;
    const id = POOL_PREFIX + getShortHash(signature);
    const poolsByKey = new Map<string, Pool>();
    for (const member of group) {
      const [[host], serviceIds, { backendLines }] = [member.hosts, listServiceIds(member).sort(), member.source.rules];
      const buildPool = (): Pool => {
        const own = serviceIds.flatMap((serviceId) => (host && programs.get(host)?.get(serviceId)) ?? []);
        const shared = own.map((program) => ({ ...program, serverId: id }));
        return { id, snippetLines: buildBackendSnippet(shared, backendLines, true) };
      };
      pools.set(member, poolsByKey.getOrInsertComputed([...serviceIds, ...backendLines].join("\n"), buildPool));
    }
  }
  return pools;
}

/** Only a route that the controller selects sets the header, so a pooled host needs a route for every path. */
export function replaceFallback(route: NativeRoute): NativeRoute {
  return route.path === PRIVATE_PATH ? { ...route, path: "/", pathType: "Prefix" } : route;
}
