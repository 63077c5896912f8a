// The pods, Service addresses and DNS names behind the proxies. The servers run in the current process.
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import type { Server, Socket } from "node:net";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { createSelfSignedCertificate } from "../tls.ts";
import { buildAuthResponse, buildEchoResponse, type Echo } from "./echo.ts";
import {
  type EndpointSliceManifest,
  SERVICE_NAME_LABEL,
  type ServiceManifest,
  type ServicePort,
} from "./manifest-types.ts";
import { createUpstreamServer } from "./upstream-server.ts";

/** The default port of a test Service. Binding it needs no root. */
export const SERVICE_PORT = 8480;
const FIRST_TARGET_PORT = 9480;
const HOSTS_PATH = "/etc/hosts";

/** The request header by which `authRequests` is keyed. */
export const REQUEST_KEY_HEADER = "x-test-request";

export interface ServiceOptions {
  namespace: string;
  name: string;
  /** The default is one port named `http`, with the number `SERVICE_PORT`. */
  ports?: { name?: string; port: number }[];
  replicas?: number;
}

/** Whether the process runs under in-namespace.sh. */
export function isInNetworkNamespace(): boolean {
  return process.env.RUNBOOKS_NETWORK_NAMESPACE === "true";
}

export class Upstreams {
  /** The address of each DNS name. */
  readonly hosts: Record<string, string> = {};
  /** Every upstream responds to these paths as an authentication service. */
  readonly authPaths = new Set(["/verify"]);
  /** The last request to the authentication service for each value of `REQUEST_KEY_HEADER`. */
  readonly authRequests = new Map<string, Echo>();
  /** The certificate of every upstream that is reached over TLS. */
  readonly keyPair = createSelfSignedCertificate(["upstream.example.com"]);
  /** Keyed by namespace and the pod label `app`. */
  readonly #podAddresses = new Map<string, string[]>();
  readonly #usedAddresses = new Set<string>();
  readonly #servers: Server[] = [];
  readonly #sockets = new Set<Socket>();

  /** Starts the Service's pods and its cluster IP. Returns the Service and its EndpointSlice. */
  async addService(options: ServiceOptions): Promise<KubeObject[]> {
    const { namespace, name, replicas = 1 } = options;
    const ports = (options.ports ?? [{ name: "http", port: SERVICE_PORT }]).map((port, index) => ({
      ...port,
      protocol: "TCP",
      targetPort: FIRST_TARGET_PORT + index,
    }));
    const targetPorts = ports.map(({ targetPort }) => targetPort);
    const pods = Array.from({ length: replicas }, (_, replica) => this.#startServers(name, replica, targetPorts));
    this.#podAddresses.set(`${namespace}/${name}`, await Promise.all(pods));
    const clusterIP = await this.#startServers(name, 0, replicas > 0 ? ports.map(({ port }) => port) : []);
    for (const suffix of ["", ".svc", ".svc.cluster.local"])
      this.registerHost(`${name}.${namespace}${suffix}`, clusterIP);
    const spec = { type: "ClusterIP", clusterIP, selector: { app: name }, ports };
    const service = { apiVersion: "v1", kind: "Service", metadata: { namespace, name }, spec } as unknown as KubeObject;
    return [service, ...this.buildEndpointSlices([service])];
  }

  /** Starts a server outside the cluster, whose echo has `hostname` as its Service. Returns its address. */
  async addHost(hostname: string, ports = [SERVICE_PORT], address?: string): Promise<string> {
    return this.registerHost(hostname, await this.#startServers(hostname, 0, ports, address));
  }

  registerHost(hostname: string, address: string): string {
    this.hosts[hostname] = address;
    if (isInNetworkNamespace()) appendFileSync(HOSTS_PATH, `${address} ${hostname}\n`);
    return address;
  }

  /** The result of the EndpointSlice controller for the Services among `objects` that have a selector. */
  buildEndpointSlices(objects: KubeObject[]): EndpointSliceManifest[] {
    const services = objects.filter((object): object is ServiceManifest => object.kind === "Service");
    const toSlicePort = ({ name = "", port, targetPort }: ServicePort): object => ({
      name,
      port: targetPort ?? port,
      protocol: "TCP",
    });
    return services.flatMap(({ metadata: { namespace, name }, spec: { selector, ports = [] } }) => {
      if (!selector) return [];
      const addresses = this.#podAddresses.get(`${namespace}/${selector.app}`) ?? [];
      const slice = {
        apiVersion: "discovery.k8s.io/v1",
        kind: "EndpointSlice",
        metadata: { namespace, name, labels: { [SERVICE_NAME_LABEL]: name } },
        addressType: "IPv4",
        ports: ports.map(toSlicePort),
        endpoints: addresses.map((address) => ({ addresses: [address], conditions: { ready: true } })),
      };
      return [slice as unknown as EndpointSliceManifest];
    });
  }

  /** Removes all Services and hosts. New ones can be added afterwards. */
  async stop(): Promise<void> {
    if (isInNetworkNamespace()) {
      const lines = readFileSync(HOSTS_PATH, "utf8").split("\n");
      const ownLines = new Set(Object.entries(this.hosts).map(([hostname, address]) => `${address} ${hostname}`));
      writeFileSync(HOSTS_PATH, lines.filter((line) => !ownLines.has(line)).join("\n"));
    }
    for (const hostname of Object.keys(this.hosts)) delete this.hosts[hostname];
    this.#podAddresses.clear();
    const closed = this.#servers.splice(0).map((server) => once(server.close(), "close"));
    for (const socket of this.#sockets) socket.destroy();
    await Promise.all(closed);
  }

  /** Random, because other test processes allocate from the same range. */
  #allocateAddress(): string {
    const prefix = isInNetworkNamespace() ? `198.${randomInt(18, 20)}` : `127.${randomInt(1, 255)}`;
    const address = `${prefix}.${randomInt(256)}.${randomInt(1, 255)}`;
    if (this.#usedAddresses.has(address)) return this.#allocateAddress();
    this.#usedAddresses.add(address);
    return address;
  }

  async #startServers(
    service: string,
    replica: number,
    ports: number[],
    address = this.#allocateAddress(),
  ): Promise<string> {
    for (const port of ports) {
      const server = createUpstreamServer(async (request) => {
        const echo = { service, replica, ...request };
        if (!this.authPaths.has(request.path.replace(/\?.*/s, ""))) return buildEchoResponse(echo);
        this.authRequests.set(request.headers[REQUEST_KEY_HEADER] ?? "", echo);
        return buildAuthResponse(echo);
      }, this.keyPair);
      server.on("connection", (socket) => this.#sockets.add(socket.on("close", () => this.#sockets.delete(socket))));
      await once(server.listen(port, address), "listening");
      this.#servers.push(server);
    }
    return address;
  }
}
