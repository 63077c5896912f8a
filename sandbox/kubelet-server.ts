// A simulated kubelet that serves logs and exec to the real API server. A "container" is a process on this machine.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import { type WebSocket, WebSocketServer } from "ws";
import { POD } from "../kubernetes/kinds.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import { getNamespacedName, isTerminating, type KubeObject } from "../kubernetes/objects.ts";
import type { ControlPlane } from "./control-plane.ts";
import { IMAGES } from "./kubelet.ts";
import type { Manifest } from "./manifests.ts";
import { buildNode } from "./nodes.ts";
import { LOOPBACK } from "./processes.ts";
import { buildStatusPatch } from "./simulator.ts";

interface Container {
  name: string;
  image: string;
  command?: string[];
  env?: { name: string; value?: string }[];
}

interface Pod extends KubeObject {
  spec: { nodeName?: string; containers: [Container, ...Container[]] };
  status: { phase: string; containerStatuses?: unknown[] };
}

const CHANNELS = { stdin: 0, stdout: 1, stderr: 2, status: 3, close: 255 };
const PROTOCOLS = ["v5.channel.k8s.io", "v4.channel.k8s.io"];
const NORMAL_CLOSURE = 1000;

export class KubeletServer {
  /** The URL of each request, which the API server's audit log would contain too. */
  readonly requestUrls: string[] = [];
  readonly #controlPlane: ControlPlane;
  readonly #server: Server;
  readonly #webSockets = new WebSocketServer({
    noServer: true,
    handleProtocols: (offered) => PROTOCOLS.find((protocol) => offered.has(protocol)) ?? false,
  });
  readonly #processes = new Set<ChildProcessWithoutNullStreams>();
  /** By the namespaced name of the pod. */
  readonly #containers = new Map<string, { uid: string; process: ChildProcessWithoutNullStreams; log: string }>();

  static async start(controlPlane: ControlPlane): Promise<KubeletServer> {
    const kubelet = new KubeletServer(controlPlane);
    await once(kubelet.#server.listen(0, LOOPBACK), "listening");
    return kubelet;
  }

  private constructor(controlPlane: ControlPlane) {
    this.#controlPlane = controlPlane;
    // Only the API server has the client certificate, so no other local user can start a process.
    const tlsOptions = { ...controlPlane.tls, ca: controlPlane.tls.cert, requestCert: true };
    this.#server = createServer(tlsOptions, (request, response) => this.#serveLog(request, response));
    this.#server.on("upgrade", (request, socket, head) =>
      this.#webSockets.handleUpgrade(request, socket, head, (webSocket) => this.#serveExec(request, webSocket)),
    );
  }

  /** A Node whose kubelet is this server. */
  buildNode(name: string): Manifest {
    const { port } = this.#server.address() as AddressInfo;
    const addresses = [{ type: "InternalIP", address: LOOPBACK }];
    return buildNode(name, {}, { addresses, daemonEndpoints: { kubeletEndpoint: { Port: port } } });
  }

  /** A simulator for the scheduled pods whose first container has the image `IMAGES.process` or `IMAGES.missing`. */
  async syncContainers(cache: ObjectCache): Promise<void> {
    const pods = (await cache.list<Pod>(POD)).filter((pod) => pod.spec.nodeName && !isTerminating(pod));
    const uids = new Set(pods.map(({ metadata }) => metadata.uid));
    for (const { uid, process } of this.#containers.values()) if (!uids.has(uid)) this.#kill(process);
    for (const pod of pods.filter(({ status }) => status.phase === "Pending" && !status.containerStatuses)) {
      const { image } = pod.spec.containers[0];
      const waiting = { reason: "ErrImagePull", message: `failed to pull image "${image}": not found` };
      if (image === IMAGES.missing) await this.#setStatus(pod, "Pending", { waiting });
      if (image === IMAGES.process && this.#containers.get(getNamespacedName(pod))?.uid !== pod.metadata.uid)
        void this.#runContainer(pod);
    }
  }

  /** Closes the exec connections without a status, as a network failure would. */
  dropConnections(): void {
    for (const webSocket of this.#webSockets.clients) webSocket.terminate();
  }

  stop(): void {
    this.dropConnections();
    for (const child of this.#processes) this.#kill(child);
    this.#server.close().closeAllConnections();
  }

  async #runContainer(pod: Pod): Promise<void> {
    const { command = [], env = [] } = pod.spec.containers[0];
    const variables = env.map(({ name, value = "" }) => [name, value.replaceAll("$$", "$")] as const);
    const child = this.#spawn(command, Object.fromEntries(variables));
    const container = { uid: pod.metadata.uid, process: child, log: "" };
    this.#containers.set(getNamespacedName(pod), container);
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (container.log += String(chunk)));
    const closed = once(child, "close").catch(() => [128]);
    await this.#setStatus(pod, "Running", { running: {} });
    const exitCode = Number((await closed)[0] ?? 137);
    await this.#setStatus(pod, exitCode === 0 ? "Succeeded" : "Failed", { terminated: { exitCode } });
  }

  /** Ignores the error for a pod that has been deleted. */
  async #setStatus(pod: Pod, phase: string, state: object): Promise<void> {
    const { name, image } = pod.spec.containers[0];
    const status = { phase, containerStatuses: [{ name, image, state }] };
    await this.#controlPlane.client.write(buildStatusPatch(pod, status)).catch(() => {});
  }

  /** `/containerLogs/NAMESPACE/POD/CONTAINER` */
  #serveLog(request: IncomingMessage, response: ServerResponse): void {
    const { pod, parameters } = this.#parseRequest(request);
    const lines = this.#containers.get(pod)?.log.match(/.*\n|.+/g) ?? [];
    const log = lines.slice(Math.max(lines.length - Number(parameters.get("tailLines") ?? Infinity), 0)).join("");
    response.end(Buffer.from(log).subarray(0, Number(parameters.get("limitBytes") ?? Infinity)));
  }

  /** `/exec/NAMESPACE/POD/CONTAINER`. As in a container, the command outlives its connection. */
  #serveExec(request: IncomingMessage, webSocket: WebSocket): void {
    const { pod, container, parameters } = this.#parseRequest(request);
    const command = parameters.getAll("command");
    const child = this.#spawn(command, { HOSTNAME: pod.slice(pod.indexOf("/") + 1), CONTAINER_NAME: container });
    const send = (channel: number, data: Buffer | string): void =>
      webSocket.send(Buffer.concat([Buffer.of(channel), Buffer.from(data)]));
    const sendStatus = (status: object): void => {
      send(CHANNELS.status, JSON.stringify({ metadata: {}, ...status }));
      // kubectl reports any other close code as an error.
      webSocket.close(NORMAL_CLOSURE);
    };
    // The kubelet confirms the connection with an empty message.
    send(CHANNELS.stdout, "");
    child.stdout.on("data", (chunk: Buffer) => send(CHANNELS.stdout, chunk));
    child.stderr.on("data", (chunk: Buffer) => send(CHANNELS.stderr, chunk));
    child.stdin.on("error", () => {});
    if (parameters.get("input") !== "1") child.stdin.end();
    webSocket.on("error", () => {}).on("close", () => child.stdin.end());
    webSocket.on("message", (data: Buffer) => {
      if (data[0] === CHANNELS.stdin) child.stdin.write(data.subarray(1));
      if (data[0] === CHANNELS.close) child.stdin.end();
    });
    const notFoundMessage = `Internal error occurred: exec: "${command[0]}": executable file not found in $PATH`;
    once(child, "close").then(
      ([exitCode]) => sendStatus(buildExitStatus(Number(exitCode ?? 137))),
      () => sendStatus({ status: "Failure", reason: "InternalError", message: notFoundMessage }),
    );
  }

  #parseRequest({ url = "" }: IncomingMessage): { pod: string; container: string; parameters: URLSearchParams } {
    this.requestUrls.push(url);
    const { pathname, searchParams } = new URL(url, `https://${LOOPBACK}`);
    const [, , namespace, name, container = ""] = pathname.split("/");
    return { pod: `${namespace}/${name}`, container, parameters: searchParams };
  }

  #spawn([program = "true", ...args]: string[], env: Record<string, string>): ChildProcessWithoutNullStreams {
    const options = { cwd: this.#controlPlane.directory, env: { PATH: process.env.PATH, ...env }, detached: true };
    const child = spawn(program, args, options);
    this.#processes.add(child);
    return child.on("exit", () => this.#processes.delete(child));
  }

  #kill(child: ChildProcessWithoutNullStreams): void {
    if (this.#processes.delete(child) && child.pid) process.kill(-child.pid, "SIGKILL");
  }
}

function buildExitStatus(exitCode: number): object {
  if (exitCode === 0) return { status: "Success" };
  return {
    status: "Failure",
    reason: "NonZeroExitCode",
    message: `command terminated with non-zero exit code: exit status ${exitCode}`,
    details: { causes: [{ reason: "ExitCode", message: String(exitCode) }] },
  };
}
