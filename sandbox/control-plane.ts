// A real etcd, API server and controller manager, on loopback.
import assert from "node:assert";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { get } from "node:https";
import { join } from "node:path";
import { Client } from "../kubernetes/client.ts";
import { NAMESPACE } from "../kubernetes/kinds.ts";
import { HISTORY_USER_AGENT } from "../reconciler/history/record.ts";
import { LOOPBACK, ProcessSupervisor, reservePorts, toFlags, waitUntil } from "./processes.ts";
import { createSelfSignedCertificate, encodeBase64, type KeyPair } from "./tls.ts";

/** The group of each user. Runbooks run as `operator`. `guest` has no permissions until a test grants them. */
const USERS = { admin: "system:masters", operator: "system:masters", guest: "guests" };

/** At the default of 20 requests per second, a controller needs minutes to create the pods of 100 Nodes. */
const CLIENT_RATE_LIMITS = { "kube-api-qps": 500, "kube-api-burst": 1000 };

export type User = keyof typeof USERS;

export interface AuditedWrite {
  verb: string;
  resource: string;
  namespace?: string;
  name?: string;
  status: number;
}

interface AuditEvent {
  verb: string;
  requestURI: string;
  userAgent?: string;
  objectRef: Omit<AuditedWrite, "verb" | "status">;
  responseStatus: { code: number };
}

export class ControlPlane {
  readonly directory: string;
  readonly processes: ProcessSupervisor;
  readonly tls: KeyPair;
  readonly tokens = { admin: randomUUID(), operator: randomUUID(), guest: randomUUID() };
  readonly ports: Record<"etcd" | "peer" | "api", number>;
  #client: Client | undefined;

  /** `extraNames` are additional subject alternative names of the serving certificate. */
  static async create(directory: string, extraNames: string[] = []): Promise<ControlPlane> {
    const controlPlane = new ControlPlane(directory, await reservePorts("etcd", "peer", "api"), extraNames);
    controlPlane.#client = await Client.connect({ kubeconfig: controlPlane.getKubeconfigPath("admin") });
    return controlPlane;
  }

  private constructor(directory: string, ports: ControlPlane["ports"], extraNames: string[]) {
    this.tls = createSelfSignedCertificate(["localhost", LOOPBACK, ...extraNames]);
    this.directory = directory;
    this.ports = ports;
    this.processes = new ProcessSupervisor(directory);
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    const rules = [
      {
        level: "Metadata",
        users: ["operator", "guest"],
        verbs: ["create", "update", "patch", "delete", "deletecollection"],
      },
    ];
    const files = {
      "tls.crt": this.tls.cert,
      "tls.key": this.tls.key,
      "tokens.csv": Object.entries(USERS)
        .map(([user, group]) => `${this.tokens[user as User]},${user},${user},${group}\n`)
        .join(""),
      "audit-policy.json": JSON.stringify({
        apiVersion: "audit.k8s.io/v1",
        kind: "Policy",
        omitStages: ["RequestReceived"],
        rules,
      }),
      "audit.log": "",
    };
    for (const [name, contents] of Object.entries(files)) writeFileSync(join(directory, name), contents);
    for (const user of Object.keys(USERS) as User[])
      writeFileSync(this.getKubeconfigPath(user), this.renderKubeconfig(user), { mode: 0o600 });
  }

  /** A client of the user `admin`, whose writes are not audited. */
  get client(): Client {
    assert(this.#client, "ControlPlane.create connects the client.");
    return this.#client;
  }

  getKubeconfigPath(user: User): string {
    return join(this.directory, user === "operator" ? "kubeconfig" : `kubeconfig-${user}`);
  }

  renderKubeconfig(user: User, port = this.ports.api): string {
    const name = "sandbox";
    const config = {
      apiVersion: "v1",
      kind: "Config",
      clusters: [
        {
          name,
          cluster: { server: `https://${LOOPBACK}:${port}`, "certificate-authority-data": encodeBase64(this.tls.cert) },
        },
      ],
      users: [{ name: user, user: { token: this.tokens[user] } }],
      contexts: [{ name, context: { cluster: name, user } }],
      "current-context": name,
    };
    return JSON.stringify(config, null, 2);
  }

  startEtcd(): void {
    const [client, peer] = [`http://${LOOPBACK}:${this.ports.etcd}`, `http://${LOOPBACK}:${this.ports.peer}`];
    const settings = {
      "data-dir": "etcd",
      "listen-client-urls": client,
      "advertise-client-urls": client,
      "listen-peer-urls": peer,
      "initial-advertise-peer-urls": peer,
      "initial-cluster": `default=${peer}`,
      "heartbeat-interval": 10,
      "election-timeout": 100,
      "unsafe-no-fsync": true,
    };
    this.processes.start("etcd", "etcd", toFlags(settings));
  }

  async startApiServer(): Promise<void> {
    const settings = {
      "etcd-servers": `http://${LOOPBACK}:${this.ports.etcd}`,
      "bind-address": LOOPBACK,
      "advertise-address": LOOPBACK,
      "secure-port": this.ports.api,
      "tls-cert-file": "tls.crt",
      "tls-private-key-file": "tls.key",
      "service-account-key-file": "tls.crt",
      "service-account-signing-key-file": "tls.key",
      "service-account-issuer": "https://sandbox.test",
      "service-cluster-ip-range": "127.96.0.0/16",
      "client-ca-file": "tls.crt",
      "kubelet-client-certificate": "tls.crt",
      "kubelet-client-key": "tls.key",
      // The simulated kubelet has no SPDY, so the API server must pass kubectl's WebSocket through.
      "feature-gates": "TranslateStreamCloseWebsocketRequests=false",
      "token-auth-file": "tokens.csv",
      "authorization-mode": "RBAC",
      "endpoint-reconciler-type": "none",
      "disable-admission-plugins": "ServiceAccount",
      "audit-policy-file": "audit-policy.json",
      "audit-log-path": "audit.log",
    };
    this.processes.start("kube-apiserver", "kube-apiserver", toFlags(settings));
    await waitUntil(
      `the API server responds (logs: ${this.directory})`,
      () => this.client.get({ ...NAMESPACE, name: "default" }),
      60_000,
    );
  }

  /** Whether a GET of `path` succeeds. The client would instead sleep for the 5 s Retry-After of a starting API server. */
  async isServed(path: string): Promise<boolean> {
    const options = { ca: this.tls.cert, headers: { authorization: `Bearer ${this.tokens.admin}` }, agent: false };
    const request = get(`https://${LOOPBACK}:${this.ports.api}${path}`, options);
    const [response] = (await once(request, "response")) as [IncomingMessage];
    return response.resume().statusCode === 200;
  }

  /** Install CRDs first: the garbage collector discovers new kinds only every 30 s. */
  startControllerManager(extraControllers: string[] = []): void {
    const controllers = ["garbagecollector,namespace,deployment,replicaset,job", ...extraControllers].join();
    const settings = {
      kubeconfig: this.getKubeconfigPath("admin"),
      "leader-elect": false,
      "secure-port": 0,
      controllers,
      ...(extraControllers.length > 0 && CLIENT_RATE_LIMITS),
    };
    this.processes.start("kube-controller-manager", "kube-controller-manager", toFlags(settings));
  }

  startScheduler(): void {
    const settings = { kubeconfig: this.getKubeconfigPath("admin"), "leader-elect": false, "secure-port": 0 };
    this.processes.start("kube-scheduler", "kube-scheduler", toFlags({ ...settings, ...CLIENT_RATE_LIMITS }));
  }

  /** The writes of `operator` and `guest` in the API server's audit log, without dry runs, history and Events. */
  readAuditedWrites(): AuditedWrite[] {
    const events = readFileSync(join(this.directory, "audit.log"), "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line) as AuditEvent);
    return events
      .filter(({ requestURI, userAgent }) => !requestURI.includes("dryRun=") && userAgent !== HISTORY_USER_AGENT)
      .map(({ verb, objectRef: { resource, namespace, name }, responseStatus }) => ({
        verb,
        resource,
        namespace,
        name,
        status: responseStatus.code,
      }));
  }
}
