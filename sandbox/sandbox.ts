// A control plane with its simulators and, optionally, Argo CD.
import assert from "node:assert";
import { setMaxListeners } from "node:events";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Client } from "../kubernetes/client.ts";
import { getObjectRef } from "../kubernetes/objects.ts";
import { toKubernetesTimestamp } from "../reconciler/records.ts";
import { APPLICATION, type Application } from "./apis/argocd.ts";
import { ARGO_CONTROLLER, ARGO_CRDS, type ArgoOptions, buildArgoManifests, startRepoServer } from "./argocd.ts";
import { ControlPlane } from "./control-plane.ts";
import { type EtcdKeys, readEtcdKeys, restoreEtcdKeys } from "./etcd.ts";
import { simulateKubelet } from "./kubelet.ts";
import { createObjects, installCrds, type Manifest } from "./manifests.ts";
import { createNodeKubelets, NODE_CONTROLLERS, simulateNodes } from "./nodes.ts";
import { waitUntil } from "./processes.ts";
import { Repository } from "./repository.ts";
import { runSimulator, type Simulator } from "./simulator.ts";

const RESYNC_INTERVAL_MS = 10_000;

export interface SandboxOptions {
  argo?: ArgoOptions;
  crds?: Manifest[];
  objects?: Manifest[];
  /** From `buildNode`. Also starts the scheduler and `NODE_CONTROLLERS`. A pod then runs only after it is scheduled. */
  nodes?: Manifest[];
  simulators?: Simulator[];
}

export async function startSandbox(directory: string, options: SandboxOptions): Promise<Sandbox> {
  const sandbox = new Sandbox(await ControlPlane.create(directory), options.argo, options.nodes);
  sandbox.simulators.push(...(options.simulators ?? []));
  try {
    await sandbox.install(options.crds, options.objects);
    return sandbox;
  } catch (error) {
    await sandbox.stop();
    throw error;
  }
}

export function isSyncedAndHealthy(app: Application): boolean {
  return !app.operation && app.status?.sync?.status === "Synced" && app.status.health?.status === "Healthy";
}

export class Sandbox {
  readonly controlPlane: ControlPlane;
  readonly repository: Repository;
  /** These run after each start of the cluster. */
  readonly simulators: Simulator[];
  readonly #nodes: Manifest[] | undefined;
  readonly #argo: ArgoOptions | undefined;
  #simulation = new AbortController();
  #startController?: (kubeconfig?: string) => Promise<void>;

  constructor(controlPlane: ControlPlane, argo?: ArgoOptions, nodes?: Manifest[]) {
    this.simulators = nodes ? [simulateNodes, createNodeKubelets()] : [simulateKubelet];
    this.#nodes = nodes;
    this.controlPlane = controlPlane;
    this.#argo = argo;
    this.repository = new Repository(join(controlPlane.directory, "git"));
  }

  get client(): Client {
    return this.controlPlane.client;
  }

  /** Starts the cluster for the first time, and creates `crds` and `objects`. */
  install(crds: Manifest[] = [], objects: Manifest[] = []): Promise<void> {
    return this.#boot(async () => {
      await installCrds(this.client, ...crds, ...(this.#argo ? ARGO_CRDS : []));
      await createObjects(this.client, ...(this.#nodes ?? []));
      await createObjects(this.client, ...(this.#argo ? buildArgoManifests(this.#argo) : []), ...objects);
    });
  }

  async listApplications(): Promise<Application[]> {
    return (await this.client.list<Application>(APPLICATION)).items;
  }

  /** Touches each Application periodically until `awaited` settles. That recovers a write that Argo CD's cache lost. */
  async waitWithArgoResync<T>(awaited: Promise<T>): Promise<T> {
    const touchApplications = async (): Promise<unknown> => {
      const touchApplication = (app: Application): Promise<unknown> =>
        this.client.write({
          verb: "patch",
          ref: getObjectRef(app),
          body: { status: { observedAt: toKubernetesTimestamp(Date.now()) } },
        });
      return Promise.all((await this.listApplications()).map(touchApplication));
    };
    const timer = setInterval(() => void touchApplications().catch(() => {}), RESYNC_INTERVAL_MS);
    return awaited.finally(() => clearInterval(timer));
  }

  /** Runs `simulators` until the cluster stops. */
  startSimulators(...simulators: Simulator[]): void {
    for (const simulator of simulators) void runSimulator(this.client, simulator, this.#simulation.signal);
  }

  /** Saves a snapshot of etcd as `name`. `restoreSnapshot` is faster than a new install. */
  saveSnapshot(name: string): void {
    const etcdPath = join(this.controlPlane.directory, "etcd");
    const copySnapshot = (): void => cpSync(etcdPath, `${etcdPath}-${name}`, { recursive: true });
    this.controlPlane.processes.runWhileSuspended("etcd", copySnapshot);
  }

  async restoreSnapshot(name: string): Promise<void> {
    await this.stopProcesses();
    const etcdPath = join(this.controlPlane.directory, "etcd");
    rmSync(etcdPath, { recursive: true });
    cpSync(`${etcdPath}-${name}`, etcdPath, { recursive: true });
    await this.#boot();
  }

  saveObjects(): Promise<EtcdKeys> {
    return readEtcdKeys(this.controlPlane.ports.etcd);
  }

  /** Faster than `restoreSnapshot`, because the API server keeps running. Only for a sandbox without Argo CD. */
  async restoreObjects(saved: EtcdKeys): Promise<void> {
    // A controller would react to the partly restored objects.
    this.#simulation.abort();
    await this.controlPlane.processes.stop(["kube-controller-manager", "kube-scheduler"]);
    await restoreEtcdKeys(this.controlPlane.ports.etcd, saved);
    await this.#startControllers();
  }

  /** `kubeconfig` can route the controller through a proxy. */
  async restartArgoController(kubeconfig?: string): Promise<void> {
    await this.controlPlane.processes.stop([ARGO_CONTROLLER]);
    assert(this.#startController, "The sandbox has no Argo CD.");
    await this.#startController(kubeconfig);
  }

  /** Subclasses also close their own servers. */
  stop(): Promise<void> {
    return this.stopProcesses();
  }

  async #boot(prepare?: () => Promise<void>): Promise<void> {
    this.controlPlane.startEtcd();
    [this.#startController] = await Promise.all([
      this.#argo && startRepoServer(this.controlPlane, this.#argo),
      this.controlPlane.startApiServer(),
    ]);
    await prepare?.();
    // A restarted API server serves the built-in kinds before the custom kinds.
    if (this.#argo)
      await waitUntil("Applications are served", () =>
        this.controlPlane.isServed(`/apis/${APPLICATION.apiVersion}/applications`),
      );
    await this.#startControllers();
  }

  async #startControllers(): Promise<void> {
    this.controlPlane.startControllerManager(this.#nodes && NODE_CONTROLLERS);
    if (this.#nodes) this.controlPlane.startScheduler();
    await this.#startController?.();

    this.#simulation = new AbortController();
    setMaxListeners(0, this.#simulation.signal);
    this.startSimulators(...this.simulators);
  }

  /** Stops the processes and simulators. `restoreSnapshot` restarts them. */
  async stopProcesses(): Promise<void> {
    this.#simulation.abort();
    await this.controlPlane.processes.stop();
  }
}
