// Finds the addresses of the controllers, and sends the configured HTTP requests to HAProxy.
import { once } from "node:events";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import type { Routing } from "../../integrations/haproxy/routing.ts";
import { getServiceAddresses } from "../../integrations/ingress-nginx/controllers.ts";
import { type ControllerAddress, parseControllerAddress } from "../../integrations/ingress-verification/address.ts";
import { readConnection } from "../../integrations/tls/download.ts";
import type { Ingress, Service } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { Wait } from "../../reconciler/plan.ts";
import type { Probe, Settings } from "./schema.ts";

const REQUEST_TIMEOUT_MS = 5000;

/** Returns a wait for each probe that does not pass. */
export async function observeProbes(cache: ObjectCache, settings: Settings, { haproxy }: Routing): Promise<Wait[]> {
  const address = settings.probeAddress ?? getServiceAddresses(haproxy.services)[0];
  const hint = "Check HAProxy's log and the Ingress, then run again, or increase `patience`.";
  const waits = settings.probes.map(async (probe, index) => {
    const object = `the probe of ${probe.tls ? "https" : "http"}://${probe.host}${probe.path}`;
    if (address === undefined || haproxy.workloads.length === 0) return [{ object, state: "HAProxy has no address" }];
    const port = probe.port ?? getPort(probe.tls ? 443 : 80, haproxy.services);
    const key = `probe ${settings.entry} ${index} ${address}`;
    const state = await cache.poll(key, (signal) => runProbe(probe, address, port, signal));
    return state ? [{ object, state, timeout: { ms: settings.degradedTimeoutMs, hint } }] : [];
  });
  return (await Promise.all(waits)).flat();
}

/** An address is undefined if neither the config nor the cluster has it. */
export function getControllerAddresses(
  { verifyAddresses, probeAddress }: Settings,
  { nginx, haproxy, ingresses }: Routing,
): Record<"nginx" | "haproxy", ControllerAddress | undefined> {
  const toAddress = (
    text: string | undefined,
    host: string | undefined,
    services: Service[],
  ): ControllerAddress | undefined => {
    if (text !== undefined) return parseControllerAddress(text);
    // A load balancer and an external IP have the Service's own ports.
    const nodeServices = getServiceAddresses(services).includes(host ?? "") ? [] : services;
    const [http, https] = [getPort(80, nodeServices), getPort(443, nodeServices)];
    return host ? { http: { host, port: http }, https: { host, port: https }, hasDefaultPorts: true } : undefined;
  };
  const usesNodePorts = ({ services }: Routing["nginx"]): boolean =>
    services.length > 0 && services.every(({ spec }) => spec?.type === "NodePort");
  // With host ports, nginx publishes the addresses of its nodes in the status of its Ingresses.
  const statuses = ingresses.map(({ status }: Ingress & Pick<Service, "status">) => ({ status }));
  const nodeAddress = usesNodePorts(nginx) && usesNodePorts(haproxy) ? probeAddress : undefined;
  const nginxHost = getServiceAddresses(nginx.services)[0] ?? nodeAddress ?? getServiceAddresses(statuses)[0];
  const haproxyHost = probeAddress ?? getServiceAddresses(haproxy.services)[0];
  return {
    nginx: toAddress(verifyAddresses.nginx, nginxHost, nginx.services),
    haproxy: toAddress(verifyAddresses.haproxy, haproxyHost, haproxy.services),
  };
}

/** The node port of `defaultPort` in a NodePort Service, or else `defaultPort`. */
function getPort(defaultPort: number, services: Service[]): number {
  const servicePorts = services.flatMap(({ spec }) => (spec?.type === "NodePort" && spec.ports) || []);
  return servicePorts.find((servicePort) => servicePort.port === defaultPort)?.nodePort ?? defaultPort;
}

/** Returns the failure, or undefined if the response has the expected status. */
async function runProbe(probe: Probe, address: string, port: number, signal: AbortSignal): Promise<string | undefined> {
  const { host, path, status, tls, ca } = probe;
  const options = { host: address, port, path, headers: { host }, servername: host, ca, rejectUnauthorized: true };
  const requestSignal = AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
  const request = (tls ? https : http).get({ ...options, agent: false, signal: requestSignal });
  const result = await readConnection(request, signal, () => once(request, "response"));
  if ("error" in result) return `the request to ${address}:${port} failed: ${result.error}`;
  const [{ statusCode }] = result as [IncomingMessage];
  return statusCode === status ? undefined : `${address}:${port} returned status ${statusCode}, expected ${status}`;
}
