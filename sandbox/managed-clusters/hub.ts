// Simulates an Open Cluster Management hub: its webhook and controllers, the CSR signer, and the agents of all clusters.
import type { Server } from "node:https";
import { setTimeout as delay } from "node:timers/promises";
import pLimit from "p-limit";
import { ApiError } from "../../kubernetes/api-error.ts";
import { CSR } from "../../kubernetes/csr.ts";
import { type Endpoint, loadKubeconfig } from "../../kubernetes/kubeconfig.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { OCM_CRDS } from "../apis/ocm.ts";
import type { ControlPlane } from "../control-plane.ts";
import { loadCrds } from "../crds.ts";
import { buildCsrRoleBinding } from "../csr-clients.ts";
import { waitUntil } from "../processes.ts";
import type { Simulator } from "../simulator.ts";
import { type AgentFaults, planHubWrites } from "./controllers.ts";
import { createRegistrationCsr, createRequesterClient, type CsrOptions } from "./registration.ts";
import { type AdmissionPolicy, startWebhook } from "./webhook.ts";

const PASS = { maxWrites: 128, concurrency: 8, pauseMs: 10, requeueAfterMs: 100 };

export class SimulatedHub implements AgentFaults {
  readonly crds = loadCrds(OCM_CRDS);
  readonly objects = [buildCsrRoleBinding("system:hub-bootstrap", { kind: "Group", name: "system:authenticated" })];
  readonly offlineClusters = new Set<string>();
  readonly brokenAddOns = new Set<string>();
  policy: AdmissionPolicy = () => undefined;
  isPaused = false;
  #webhookServer: Server | undefined;
  #connection: { controlPlane: ControlPlane; admin: Endpoint } | undefined;
  /** The object versions that already caused a write, whose result the watch has not delivered yet. */
  readonly #handledVersions = new WeakSet<object>();

  static async create(): Promise<SimulatedHub> {
    const hub = new SimulatedHub();
    const { server, configuration } = await startWebhook((cluster) => hub.policy(cluster));
    hub.#webhookServer = server;
    hub.objects.push(configuration);
    return hub;
  }

  /** Starts the simulation on `controlPlane`. */
  async attach(controlPlane: ControlPlane): Promise<void> {
    const admin = await loadKubeconfig({ kubeconfig: controlPlane.getKubeconfigPath("admin") });
    // The API server creates its default roles shortly after it starts serving.
    const requester = createRequesterClient(admin);
    await waitUntil("agents may create CSRs", () => requester.isAllowed({ ...CSR, verb: "create" }));
    this.#connection = { controlPlane, admin };
  }

  /** Creates the registration CSR of `cluster`, and returns its name. */
  register(cluster: string, options?: CsrOptions): Promise<string> {
    if (!this.#connection) throw new Error("Call SimulatedHub.attach before SimulatedHub.register.");
    return createRegistrationCsr(this.#connection.admin, cluster, options);
  }

  close(): void {
    this.#webhookServer?.close().closeAllConnections();
  }

  readonly simulator: Simulator = async (cache) => {
    if (this.#connection && !this.isPaused) await this.#reconcile(cache, this.#connection.controlPlane);
    await delay(PASS.pauseMs);
    return PASS.requeueAfterMs;
  };

  async #reconcile(cache: ObjectCache, { client, tls }: ControlPlane): Promise<void> {
    const writes = await planHubWrites(cache, this, tls.cert);
    const batch = writes.filter(({ source }) => !this.#handledVersions.has(source)).slice(0, PASS.maxWrites);
    await pLimit(PASS.concurrency).map(batch, async ({ source, write }) => {
      try {
        await client.write(write);
        if (write.verb !== "create") this.#handledVersions.add(source);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
      }
    });
  }
}
