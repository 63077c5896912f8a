// Resolves Ingress hosts, to show which controller their clients connect to.
import { lookup, Resolver } from "node:dns/promises";
import { isIP } from "node:net";
import pLimit from "p-limit";
import { type AcceptedRisks, isAccepted } from "../../integrations/haproxy/conversion/findings.ts";
import type { Routing } from "../../integrations/haproxy/routing.ts";
import { getIngressHosts } from "../../integrations/ingress-nginx/classes.ts";
import { getServiceAddresses } from "../../integrations/ingress-nginx/controllers.ts";
import type { Ingress, Service } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, getNamespacedName } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic, getErrorMessage } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { createNote } from "../../reconciler/plan.ts";

type ControllerName = "nginx" | "HAProxy";

/** A name that does not exist has empty `addresses`. Any other failure is an `error`. */
type DnsAnswer = { addresses?: string[]; error?: string };

export interface DnsObservation {
  /** The IP addresses and host names of each controller. */
  endpoints: Record<ControllerName, string[]>;
  answers: Map<string, DnsAnswer>;
}

const OTHER_CONTROLLER = { nginx: "HAProxy", HAProxy: "nginx" } as const;
const QUERY_TIMEOUT_MS = 2500;
const MAX_CONCURRENT_QUERIES = 50;

export async function observeDns(
  cache: ObjectCache,
  { dnsServers }: { dnsServers: string[] },
  routing: Routing,
  ingresses: Ingress[],
): Promise<DnsObservation> {
  // Behind an external load balancer, nginx's address is only in the status of its Ingresses.
  const statuses = routing.ingresses.map(({ status }: Ingress & Pick<Service, "status">) => ({ status }));
  const nginx = getServiceAddresses([...routing.nginx.services, ...statuses]);
  const haproxy = getServiceAddresses(routing.haproxy.services);
  const names = [...new Set([...nginx, ...haproxy, ...ingresses.flatMap(getIngressHosts)])];
  const answers = await cache.poll(JSON.stringify([dnsServers, names]), () => resolveNames(names, dnsServers));
  return { endpoints: { nginx, HAProxy: haproxy }, answers };
}

async function resolveNames(names: string[], servers: string[]): Promise<Map<string, DnsAnswer>> {
  const resolver = new Resolver({ timeout: QUERY_TIMEOUT_MS, tries: 2 });
  if (servers.length > 0) resolver.setServers(servers);
  const ignoreNotFound = (error: NodeJS.ErrnoException): string[] => {
    if (error.code === "ENOTFOUND" || error.code === "ENODATA") return [];
    throw error;
  };
  const resolveName = async (name: string): Promise<DnsAnswer> => {
    if (isIP(name)) return { addresses: [name] };
    const host = name.replace(/^\*/, "wildcard-check");
    const queries =
      servers.length > 0
        ? [resolver.resolve4(host), resolver.resolve6(host)]
        : [lookup(host, { all: true }).then((records) => records.map(({ address }) => address))];
    return Promise.all(queries.map((query) => query.catch(ignoreNotFound))).then(
      (lists) => ({ addresses: lists.flat() }),
      (error: unknown) => ({ error: getErrorMessage(error) }),
    );
  };
  const limit = pLimit(MAX_CONCURRENT_QUERIES);
  return new Map(await limit.map(names, async (name) => [name, await resolveName(name)] as const));
}

/** Returns why `host` may resolve to an address that only `controller` has, or undefined if it does not. */
function explainResolution(host: string, controller: ControllerName, dns: DnsObservation): string | undefined {
  const { endpoints, answers } = dns;
  const failedName = [host, ...endpoints[controller]].find((name) => answers.get(name)?.error);
  if (failedName) return `${failedName} could not be resolved (${answers.get(failedName)?.error})`;
  const resolve = (names: string[]): Set<string> =>
    new Set(names.flatMap((name) => answers.get(name)?.addresses ?? []));
  const exclusive = resolve(endpoints[controller]).difference(resolve(endpoints[OTHER_CONTROLLER[controller]]));
  const [address] = resolve([host]).intersection(exclusive);
  return address && `${host} resolves to ${address}`;
}

/** Returns why DNS does not show that all clients of `ingress` connect to `expected`, or undefined if it does. */
export function explainUnverifiedDns(
  ingress: Ingress,
  expected: ControllerName,
  dns: DnsObservation,
): string | undefined {
  const rules = ingress.spec?.rules ?? [];
  if (rules.length === 0 || rules.some(({ host }) => !host)) return "the Ingress has a route without a host to resolve";
  const lookupError = dns.endpoints[expected].map((name) => dns.answers.get(name)?.error).find(Boolean);
  const explainHost = (host: string): string | undefined => {
    const addresses = dns.answers.get(host)?.addresses ?? [];
    if (addresses.length === 0) return `${host} has no DNS record (for a private zone, set dnsServers)`;
    if (lookupError) return `the address of ${expected} could not be resolved (${lookupError})`;
    if (explainResolution(host, expected, dns)) return undefined;
    return `${host} resolves to ${formatList(addresses)}, which does not identify ${expected} (a CDN, an external load balancer or a shared address)`;
  };
  return getIngressHosts(ingress)
    .map((host) => explainResolution(host, OTHER_CONTROLLER[expected], dns) ?? explainHost(host))
    .find(Boolean);
}

/**
 * Blocks the retirement until DNS shows that the clients of `ingresses` connect to HAProxy, and that no migrated
 * Ingress resolves to nginx. A probe is no substitute, because it succeeds while a CDN still forwards to nginx.
 */
export function checkDns(
  ingresses: Ingress[],
  { migrated, nginxClassRef }: Routing,
  dns: DnsObservation,
  { acceptOffline }: AcceptedRisks,
): Diagnostic[] {
  const target = dns.endpoints.HAProxy.join(", ") || "HAProxy, once its Service has an address,";
  const checkIngress = (ingress: Ingress, unverifiedReason?: string): Diagnostic | [] => {
    const object = getDisplayName(ingress);
    const [nginxReason] = getIngressHosts(ingress).flatMap((host) => explainResolution(host, "nginx", dns) ?? []);
    const reason = nginxReason ?? unverifiedReason;
    if (!reason) return [];
    // An acceptance for the whole class does not cover a host that may resolve to nginx.
    if (isAccepted(acceptOffline, ingress, "dns") || (!nginxReason && isAccepted(acceptOffline, nginxClassRef, "dns")))
      return createNote("traffic", `${object} may go offline (accepted): dns: ${reason}.`, object);
    const acceptance = `list "${getNamespacedName(ingress)}": [dns] under acceptOffline`;
    const hint = nginxReason
      ? `Point DNS at ${target} and wait for the TTL, or ${acceptance}.`
      : `Point DNS at ${target} or verify that the proxy in front forwards to HAProxy. For a proxy, ${acceptance}, or "${getDisplayName(nginxClassRef)}": [dns] for all such Ingresses.`;
    const message = `${object} may still be reached through nginx: ${reason}.`;
    return createError("ingress/dns-unverified", message, hint, object);
  };
  return [
    ...ingresses.flatMap((ingress) => checkIngress(ingress, explainUnverifiedDns(ingress, "HAProxy", dns))),
    ...migrated.flatMap((ingress) => checkIngress(ingress)),
  ];
}
