// A sandbox with an edge orchestrator whose upgrade to HAProxy gets stuck.
import { writeFileSync } from "node:fs";
import type { Server } from "node:https";
import { join } from "node:path";
import { INGRESS, NAMESPACE } from "../../kubernetes/kinds.ts";
import { isTerminating, type ObjectRef } from "../../kubernetes/objects.ts";
import { formatList } from "../../lib/text.ts";
import { APPLICATION, type Application } from "../apis/argocd.ts";
import { CERT_MANAGER_CRDS } from "../apis/cert-manager.ts";
import { CLUSTER_POLICY, CLUSTER_POLICY_CRD } from "../apis/kyverno.ts";
import type { ArgoOptions } from "../argocd.ts";
import { ControlPlane } from "../control-plane.ts";
import { IMAGES } from "../kubelet.ts";
import { buildManifest, buildSchemalessCrd } from "../manifests.ts";
import { listenOnLoopback, waitUntil } from "../processes.ts";
import { isSyncedAndHealthy, Sandbox } from "../sandbox.ts";
import { type AdmissionBehaviour, createAdmissionServer, simulateKyverno } from "./admission.ts";
import { simulateCertManager, simulateExternalIssuer } from "./cert-manager.ts";
import { Dkam, IMAGE_PATH } from "./dkam.ts";
import {
  buildApplicationSpec,
  buildRelease,
  buildRepositoryDirectories,
  buildSyncPolicy,
  DOMAIN,
  type Layout,
  type Release,
} from "./releases.ts";
import { buildClusterPolicy, buildJob } from "./workloads.ts";

export interface OrchestratorOptions extends Layout, ArgoOptions {
  rootPolicy: object;
  certManagerReissues: boolean;
  /** Changes a release before it is committed. */
  transformChildApplications: (children: Release, version: string) => void;
}

const DEFAULTS: OrchestratorOptions = {
  targetEnv: "edge",
  isMultiSource: true,
  hasCertManager: true,
  certManagerReissues: false,
  followsBranch: false,
  extraApplications: 0,
  argoNamespace: "argocd",
  tracking: "annotation",
  waveDelaySeconds: 2,
  rootPolicy: buildSyncPolicy(100, "ApplyOutOfSyncOnly=true"),
  transformChildApplications: () => {},
};

const DEFAULT_BEHAVIOUR: AdmissionBehaviour = { kyvernoDenies: "all", kyvernoStopsCleanly: true };

export class Orchestrator extends Sandbox {
  readonly options: OrchestratorOptions;
  readonly behaviour = { ...DEFAULT_BEHAVIOUR };
  readonly dkam = new Dkam();
  readonly #admission = createAdmissionServer(this.behaviour);

  #ports = { admission: 0, boot: 0 };
  #version = "v1";
  readonly #versionsBySnapshot = new Map<string, string>();

  /** Resolves when v1 is installed and healthy. */
  static async start(directory: string, options: Partial<OrchestratorOptions> = {}): Promise<Orchestrator> {
    const orchestrator = new Orchestrator(await ControlPlane.create(directory), { ...DEFAULTS, ...options });
    try {
      await orchestrator.#install();
      return orchestrator;
    } catch (error) {
      await orchestrator.stop();
      throw error;
    }
  }

  private constructor(controlPlane: ControlPlane, options: OrchestratorOptions) {
    super(controlPlane, options);
    this.options = options;
  }

  get envFile(): string {
    return join(this.controlPlane.directory, "edge.env");
  }

  getApplicationRef(name: string): ObjectRef {
    return { ...APPLICATION, namespace: this.options.targetEnv, name };
  }

  readApplication(name: string): Promise<Application | undefined> {
    return this.client.get<Application>(this.getApplicationRef(name));
  }

  /** Commits a release and sets it as the root's target revision, as `helm upgrade` of the root does. */
  async publishRelease(
    version: string,
    transformChildApplications = this.options.transformChildApplications,
  ): Promise<void> {
    this.#commitRelease(version, transformChildApplications);
    const ref = this.getApplicationRef("root-app");
    await this.client.write({ verb: "patch", ref, body: { spec: this.#buildRootSpec(version) } });
  }

  /** Publishes v2, and waits until Argo CD is stuck on the node port and on finalizers. */
  async publishStuckRelease(): Promise<void> {
    await this.publishRelease("v2");
    const isStuck = async (): Promise<boolean | undefined> => {
      const [haproxy, policies, ingresses] = await Promise.all([
        this.readApplication("ingress-haproxy"),
        this.client.list(CLUSTER_POLICY),
        this.client.list(INGRESS),
      ]);
      const hasPortConflict = haproxy?.status?.operationState?.message?.includes("already allocated");
      return hasPortConflict && [policies, ingresses].every(({ items }) => items.some(isTerminating));
    };
    await this.waitWithArgoResync(waitUntil("the upgrade is stuck", isStuck));
  }

  async waitUntilHealthy(): Promise<void> {
    const isTreeHealthy = async (): Promise<boolean> => {
      const apps = await this.listApplications();
      const states = apps.filter((app) => !isSyncedAndHealthy(app)).map(formatApplicationStatus);
      if (states.length > 0) throw new Error(`Timed out waiting for ${formatList(states)}.`);
      return apps.length > 1;
    };
    const timeoutMs = 90_000 + this.options.extraApplications * 1000;
    await this.waitWithArgoResync(waitUntil("the root has its children", isTreeHealthy, timeoutMs));
  }

  override saveSnapshot(name: string): void {
    super.saveSnapshot(name);
    this.#versionsBySnapshot.set(name, this.#version);
  }

  override restoreSnapshot(name: string): Promise<void> {
    Object.assign(this.behaviour, DEFAULT_BEHAVIOUR);
    const version = this.#versionsBySnapshot.get(name);
    if (version === undefined) throw new Error(`There is no snapshot named ${name}.`);
    this.#commitRelease(version, this.options.transformChildApplications);
    return super.restoreSnapshot(name);
  }

  override async stop(): Promise<void> {
    await super.stop();
    for (const server of [this.dkam.server, this.#admission.server] as Server[]) server.close().closeAllConnections();
  }

  async #install(): Promise<void> {
    const { targetEnv, argoNamespace, hasCertManager, certManagerReissues, rootPolicy } = this.options;
    this.#ports = {
      admission: await listenOnLoopback(this.#admission.server),
      boot: await listenOnLoopback(this.dkam.server),
    };
    writeFileSync(this.envFile, `TARGET_ENV=${targetEnv}\nCLUSTER_FQDN=${DOMAIN}:${this.#ports.boot}\n`);
    this.#commitRelease("v1", this.options.transformChildApplications);
    this.simulators.push(
      hasCertManager ? simulateCertManager(certManagerReissues) : simulateExternalIssuer,
      simulateKyverno(this.behaviour, this.#ports.admission, this.#admission.caBundle),
      this.dkam.reconcileRoutes,
      this.dkam.buildImage,
    );

    const crds = [...(hasCertManager ? CERT_MANAGER_CRDS : []), CLUSTER_POLICY_CRD];
    // Two Applications that create the same Namespace would race, and one sync would fail.
    const namespaces = [targetEnv, "orch-boots", "orch-iam", "orch-infra", "orch-ui", "ns-label", "billing"];
    await this.install(
      crds.map((crd) => buildSchemalessCrd(crd, crd.plural, crd.scope)),
      [
        ...namespaces.filter((name) => name !== argoNamespace).map((name) => buildManifest(NAMESPACE, name)),
        // Unrelated objects, which the upgrade must not change.
        buildJob("ns-label/nightly-backup", IMAGES.neverDone),
        buildJob("billing/tenancy-datamodel", IMAGES.neverDone),
        buildClusterPolicy("require-labels"),
        buildManifest(APPLICATION, `${targetEnv}/root-app`, {
          spec: { ...this.#buildRootSpec("v1"), syncPolicy: rootPolicy },
          operation: { sync: {}, retry: { limit: 5 } },
        }),
      ],
    );
    await this.waitUntilHealthy();
    await waitUntil("DKAM has built its image", () => this.dkam.files.has(IMAGE_PATH));
  }

  #commitRelease(version: string, transformChildApplications: OrchestratorOptions["transformChildApplications"]): void {
    const webhookServer = { port: this.#ports.admission, caBundle: this.#admission.caBundle };
    const children = buildRelease(version, this.options, webhookServer);
    transformChildApplications(children, version);
    this.repository.commit(version, buildRepositoryDirectories(children, this.options, this.repository.url, version));
    this.#version = version;
  }

  #buildRootSpec(version: string): object {
    return buildApplicationSpec(this.options, this.repository.url, "root-app", version, this.options.targetEnv);
  }
}

function formatApplicationStatus({ metadata, status }: Application): string {
  const { sync, health, operationState, conditions = [] } = status ?? {};
  const details = [sync?.status, health?.status, operationState?.message, ...conditions.map(({ message }) => message)];
  return `${metadata.name}: ${details.filter(Boolean).join(", ") || "no status"}`;
}
