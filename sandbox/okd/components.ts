// Simulates the kubelets and operators of OKD. A kubelet starts when its guest has booted and reported its Ignition config.
import assert from "node:assert";
import { randomUUID } from "node:crypto";
import { dump } from "js-yaml";
import { CSR, type Csr } from "../../kubernetes/csr.ts";
import { CONFIG_MAP, SECRET } from "../../kubernetes/kinds.ts";
import { loadKubeconfig } from "../../kubernetes/kubeconfig.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getObjectRef, type Kind, type KubeObject } from "../../kubernetes/objects.ts";
import {
  AUTHENTICATION,
  CLUSTER_OPERATOR,
  CLUSTER_VERSION,
  ETCD,
  KUBELET_SIGNERS,
  MACHINE_CONFIG,
  NETWORK,
  NODE_BOOTSTRAPPER,
  type OperatorConfig,
  ROUTE,
  SCHEDULER,
} from "../apis/openshift.ts";
import type { ControlPlane } from "../control-plane.ts";
import { createImpersonatingClient } from "../csr-clients.ts";
import { buildManifest, createObjects, type Manifest } from "../manifests.ts";
import { buildStatusPatch } from "../simulator.ts";
import { createSigningRequestPem, encodeBase64 } from "../tls.ts";
import type { InstallConfig } from "./installer.ts";
import { canScheduleRouters } from "./topology.ts";

const NODE: Kind = { apiVersion: "v1", kind: "Node" };
const OKD_VERSION = "4.20.0-okd-scos.1";

export interface Ignition {
  storage: { files: { path: string; contents: { source: string } }[] };
  config?: InstallConfig;
  /** The Scheduler's manifest. */
  scheduler?: string;
}

interface Kubelet {
  address: string;
  role: string;
  ignition: Ignition;
  clientCsrName?: string;
  servingCsrName?: string;
  hasReported?: boolean;
}

export class OkdComponents {
  /** By host name. */
  readonly kubelets = new Map<string, Kubelet>();
  /** While set, the bootstrap node stays a member of etcd. */
  keepsBootstrapMember = false;
  /** While set, a kubelet that boots must request a new client certificate. */
  haveCertificatesExpired = false;
  readonly #controlPlane: ControlPlane;
  #reportedStates?: string;

  constructor(controlPlane: ControlPlane) {
    this.#controlPlane = controlPlane;
  }

  registerBoot(address: string, ignition: Ignition): void {
    const readFile = (path: string): string => {
      const file = ignition.storage.files.find((entry) => entry.path === path);
      assert(file, `The Ignition config has no ${path}.`);
      return file.contents.source.slice("data:,".length);
    };
    this.kubelets.set(readFile("/etc/hostname"), { address, role: readFile("/etc/sandbox-role"), ignition });
  }

  /** Creates a real CSR with a kubelet's identity, and returns its name. */
  async createCsr(name: string, kind: keyof typeof KUBELET_SIGNERS, altNames: string[] = []): Promise<string> {
    const isClient = kind === "client";
    const user = `system:node:${name}`;
    const request = encodeBase64(await createSigningRequestPem(`/O=system:nodes/CN=${user}`, altNames));
    const admin = await loadKubeconfig({ kubeconfig: this.#controlPlane.getKubeconfigPath("admin") });
    const spec = {
      request,
      signerName: KUBELET_SIGNERS[kind],
      usages: ["digital signature", isClient ? "client auth" : "server auth"],
    };
    const csr = buildManifest(CSR, `csr-${randomUUID().slice(0, 8)}`, { spec });
    await createObjects(
      isClient
        ? createImpersonatingClient(admin, NODE_BOOTSTRAPPER)
        : createImpersonatingClient(admin, user, "system:nodes"),
      csr,
    );
    return csr.metadata.name;
  }

  async simulate(cache: ObjectCache): Promise<number> {
    const { config, scheduler = "" } = this.kubelets.get("bootstrap")?.ignition ?? {};
    if (config) {
      for (const manifest of buildInstallManifests(config, scheduler)) await ensureObject(cache, manifest);
      for (const [name, kubelet] of this.kubelets)
        if (kubelet.role !== "bootstrap") await this.#joinCluster(cache, name, kubelet);
      await this.#runOperators(cache, config);
    }
    return 100;
  }

  async #joinCluster(cache: ObjectCache, name: string, kubelet: Kubelet): Promise<void> {
    const isApproved = async (csrName: string): Promise<boolean> => {
      const csr = (await cache.list<Csr>(CSR)).find(({ metadata }) => metadata.name === csrName);
      // The bootstrap node approves the CSRs of the controllers.
      if (csr && !csr.status?.conditions && kubelet.role === "master" && !this.haveCertificatesExpired)
        await cache.write({
          ...buildStatusPatch(csr, { conditions: [{ type: "Approved", status: "True" }] }),
          subresource: "approval",
        });
      return csr?.status?.conditions?.[0]?.type === "Approved";
    };
    if (kubelet.hasReported) {
      if (kubelet.servingCsrName) await isApproved(kubelet.servingCsrName);
      return;
    }
    const isRegistered = (await cache.list(NODE)).some(({ metadata }) => metadata.name === name);
    if (!isRegistered || this.haveCertificatesExpired) {
      kubelet.clientCsrName ??= await this.createCsr(name, "client");
      if (!(await isApproved(kubelet.clientCsrName))) return;
    }
    const node = await ensureObject(cache, buildManifest(NODE, name));
    await cache.write(
      buildStatusPatch(node, {
        conditions: [{ type: "Ready", status: "True", lastHeartbeatTime: new Date().toISOString() }],
      }),
    );
    if (kubelet.clientCsrName) kubelet.servingCsrName = await this.createCsr(name, "serving", [name, kubelet.address]);
    kubelet.hasReported = true;
  }

  async #runOperators(cache: ObjectCache, config: InstallConfig): Promise<void> {
    const { controlPlane, metadata, baseDomain } = config;
    const etcd = await ensureObject<OperatorConfig>(cache, buildManifest(ETCD, "cluster"));
    const authentication = await ensureObject<OperatorConfig>(cache, buildManifest(AUTHENTICATION, "cluster"));
    const controllers = [...this.kubelets.values()].filter(({ role, hasReported }) => role === "master" && hasReported);
    // Both operators accept a single controller by its topology: GetBootstrapScalingStrategy, getExpectedMinimumNumberOfMasters.
    if (controllers.length < controlPlane.replicas) return;
    await ensureObject(cache, buildManifest(CONFIG_MAP, "kube-system/bootstrap", { data: { status: "complete" } }));
    if (this.keepsBootstrapMember) return;

    // Backdated, so that no test waits for the 30 s for which operators must be stable.
    const lastTransitionTime = new Date(Date.now() - 60_000).toISOString();
    const buildStatus = (states: Record<string, string>): { conditions: object[] } => ({
      conditions: Object.entries(states).map(([type, status]) => ({ type, status, lastTransitionTime })),
    });
    const storage = { files: [{ path: "/etc/sandbox-role", contents: { source: "data:,worker" } }] };
    const userData = JSON.stringify({ ignition: { version: "3.4.0" }, storage, origin: "the cluster" });
    for (const object of [
      buildManifest(SECRET, "openshift-machine-api/worker-user-data", { stringData: { userData } }),
      buildManifest(ROUTE, "openshift-console/console", {
        spec: { host: `console.apps.${metadata.name}.${baseDomain}` },
      }),
      buildManifest(CLUSTER_OPERATOR, "ingress", { status: buildStatus({ Progressing: "False" }) }),
    ])
      await ensureObject(cache, object);
    if (!etcd.status)
      await cache.write({
        verb: "patch",
        ref: getObjectRef(etcd),
        body: { status: buildStatus({ EtcdBootstrapMemberRemoved: "True" }) },
      });

    const scheduler = await cache.get<OperatorConfig>({ ...SCHEDULER, name: "cluster" });
    const workers = (await cache.list(NODE)).filter((node) => this.kubelets.get(node.metadata.name)?.role === "worker");
    const hasRouters = canScheduleRouters(config, scheduler?.spec?.mastersSchedulable === true, workers.length);
    // library-go's unsupportedconfigoverridescontroller blocks upgrades for any value, including an empty object.
    const hasOverrides = [etcd, authentication].some(({ spec }) => spec?.unsupportedConfigOverrides);
    const [Available, Failing] = hasRouters ? ["True", "False"] : ["False", "True"];
    const states = { Available, Failing, Progressing: "False", Upgradeable: hasOverrides ? "False" : "True" };
    const version = await ensureObject(cache, buildManifest(CLUSTER_VERSION, "version"));
    if (this.#reportedStates === JSON.stringify(states)) return;
    const status = { ...buildStatus(states), history: [{ version: OKD_VERSION }] };
    await cache.write({ verb: "patch", ref: getObjectRef(version), body: { status } });
    this.#reportedStates = JSON.stringify(states);
  }
}

/** Sources: installer, pkg/asset/manifests/{operators,network,scheduler}.go and machines/machineconfig/authorizedkeys.go. */
function buildInstallManifests(config: InstallConfig, scheduler: string): Manifest[] {
  const { sshKey, pullSecret, networking } = config;
  const passwd = { users: [{ name: "core", sshAuthorizedKeys: [sshKey] }] };
  return [
    buildManifest(SCHEDULER, "cluster", { spec: { mastersSchedulable: scheduler.includes("Schedulable: true") } }),
    buildManifest(NETWORK, "cluster", { spec: networking }),
    buildManifest(CONFIG_MAP, "kube-system/cluster-config-v1", {
      data: { "install-config": dump({ ...config, pullSecret: "" }) },
    }),
    buildManifest(SECRET, "openshift-config/pull-secret", {
      type: "kubernetes.io/dockerconfigjson",
      stringData: { ".dockerconfigjson": pullSecret },
    }),
    ...(sshKey ? ["master", "worker"] : []).map((role) =>
      buildManifest(MACHINE_CONFIG, `99-${role}-ssh`, {
        metadata: { labels: { "machineconfiguration.openshift.io/role": role } },
        spec: { config: { ignition: { version: "3.2.0" }, passwd } },
      }),
    ),
  ];
}

async function ensureObject<T extends KubeObject>(cache: ObjectCache, body: Manifest): Promise<T> {
  const ref = {
    apiVersion: body.apiVersion,
    kind: body.kind,
    name: body.metadata.name,
    namespace: body.metadata.namespace,
  };
  if (!(await cache.get(ref))) await cache.write({ verb: "create", ref, body });
  const object = await cache.get<T>(ref);
  assert(object, `${ref.kind} ${ref.name} does not exist after its creation.`);
  return object;
}
