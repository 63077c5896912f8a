// Reads the objects of the cluster that the planners use.
import { Client } from "../../kubernetes/client.ts";
import { CSR, type Csr, type DecodedCsr } from "../../kubernetes/csr.ts";
import { CONFIG_MAP, type DataObject, NAMESPACE, POD, ROUTE, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { type Condition, findStatusCondition, type Kind, type KubeObject } from "../../kubernetes/objects.ts";
import { getErrorMessage } from "../../lib/diagnostics.ts";
import { parseYaml } from "../../lib/yaml.ts";
import type { Pod } from "../../operations/drain/pods.ts";
import { getEndpoint } from "./credentials.ts";
import { decodeKubeletCsrs } from "./csr.ts";
import type { Networking } from "./installer.ts";
import type { Settings } from "./settings.ts";

export const NODE: Kind = { apiVersion: "v1", kind: "Node" };
const ETCD: Kind = { apiVersion: "operator.openshift.io/v1", kind: "Etcd" };
const AUTHENTICATION: Kind = { ...ETCD, kind: "Authentication" };
const CLUSTER_VERSION: Kind = { apiVersion: "config.openshift.io/v1", kind: "ClusterVersion" };
const CLUSTER_OPERATOR: Kind = { ...CLUSTER_VERSION, kind: "ClusterOperator" };
const SCHEDULER: Kind = { ...CLUSTER_VERSION, kind: "Scheduler" };
const NETWORK: Kind = { ...CLUSTER_VERSION, kind: "Network" };
export const MACHINE_CONFIG: Kind = { apiVersion: "machineconfiguration.openshift.io/v1", kind: "MachineConfig" };
export const MACHINE_ROLES = ["master", "worker"];
const PROBE_TIMEOUT_MS = 10_000;

/** A Node, Route, ClusterVersion, ClusterOperator, Scheduler, Etcd or Authentication. */
export interface OkdResource extends KubeObject {
  spec?: {
    unschedulable?: boolean;
    mastersSchedulable?: boolean;
    host?: string;
    unsupportedConfigOverrides?: Record<string, unknown> | null;
  };
  status?: { conditions?: (Condition & { lastHeartbeatTime?: string })[]; history?: { version?: string }[] };
}

export interface MachineConfig extends KubeObject {
  spec?: { config?: { passwd?: { users?: { name: string; sshAuthorizedKeys?: string[] }[] } } };
}

/** The objects into which the installer has written the settings. */
interface ClusterSettings {
  scheduler?: OkdResource;
  networking?: Networking;
  pullSecret?: DataObject;
  /** In the order of `MACHINE_ROLES`. */
  sshConfigs: (MachineConfig | undefined)[];
  installedSshKey?: string;
}

export interface ApiState extends ClusterSettings {
  nodes: OkdResource[];
  csrs: DecodedCsr[];
  bootstrapStatus?: string;
  etcd?: OkdResource;
  authentication?: OkdResource;
  clusterVersion?: OkdResource;
  operators: OkdResource[];
  consoleHost?: string;
  workerIgnition?: string;
  /** Listed only while a compute node is being removed. */
  pods: Pod[];
  /** The current time in ms by the cluster's clock, which is `clockSkewMs` ahead of the local clock. */
  now: number;
  clockSkewMs: number;
}

export interface ApiObservation {
  api?: ApiState;
  /** Why `api` is absent. The API is unavailable for most of an install. */
  apiError?: string;
}

export async function observeApi(settings: Settings, cache: ObjectCache, needsPods: boolean): Promise<ApiObservation> {
  const client = new Client(getEndpoint(settings));
  const apiError = await cache.poll("api", (signal) =>
    client
      .get({ ...NAMESPACE, name: "kube-system" }, AbortSignal.any([signal, AbortSignal.timeout(PROBE_TIMEOUT_MS)]))
      .then(
        () => undefined,
        (error: unknown) => getErrorMessage(error).replace(/\n.*/s, ""),
      ),
  );
  if (apiError) return { apiError };
  const consoleRoute = { ...ROUTE, namespace: "openshift-console", name: "console" };
  const [
    nodes,
    csrs,
    bootstrapConfigMap,
    etcd,
    authentication,
    clusterVersion,
    operators,
    route,
    workerIgnition,
    pods,
    clusterSettings,
  ] = await Promise.all([
    cache.list<OkdResource>(NODE),
    cache.list<Csr>(CSR).then(decodeKubeletCsrs),
    cache.get<DataObject>({ ...CONFIG_MAP, namespace: "kube-system", name: "bootstrap" }),
    cache.get<OkdResource>({ ...ETCD, name: "cluster" }),
    cache.get<OkdResource>({ ...AUTHENTICATION, name: "cluster" }),
    cache.get<OkdResource>({ ...CLUSTER_VERSION, name: "version" }),
    cache.list<OkdResource>(CLUSTER_OPERATOR),
    // An aggregated API server serves Routes, and is unavailable for much of an install.
    cache.poll("console", (signal) => client.get<OkdResource>(consoleRoute, signal).catch(() => undefined)),
    readWorkerIgnition(cache),
    needsPods ? cache.list<Pod>({ ...POD, omit: ["metadata.managedFields"] }) : [],
    readClusterSettings(cache),
  ]);
  const fields = { bootstrapStatus: bootstrapConfigMap?.data?.status, consoleHost: route?.spec?.host, workerIgnition };
  const clock = { now: cache.now(), clockSkewMs: cache.now() - Date.now() };
  const objects = { nodes, csrs, etcd, authentication, clusterVersion, operators, pods };
  return { api: { ...objects, ...clusterSettings, ...fields, ...clock } };
}

export function isConditionTrue(object: OkdResource | undefined, type: string): boolean {
  return findStatusCondition(object ?? {}, type)?.status === "True";
}

async function readClusterSettings(cache: ObjectCache): Promise<ClusterSettings> {
  const [scheduler, network, pullSecret, installConfig, sshConfigs] = await Promise.all([
    cache.get<OkdResource>({ ...SCHEDULER, name: "cluster" }),
    cache.get<KubeObject & { spec?: Networking }>({ ...NETWORK, name: "cluster" }),
    cache.get<DataObject>({ ...SECRET, namespace: "openshift-config", name: "pull-secret" }),
    cache.get<DataObject>({ ...CONFIG_MAP, namespace: "kube-system", name: "cluster-config-v1" }),
    Promise.all(MACHINE_ROLES.map((role) => cache.get<MachineConfig>({ ...MACHINE_CONFIG, name: `99-${role}-ssh` }))),
  ]);
  const text = installConfig?.data?.["install-config"] ?? "";
  const [document] = await parseYaml(text, "ConfigMap kube-system/cluster-config-v1", { maxAliases: 100 });
  const { sshKey: installedSshKey } = Object(document) as { sshKey?: string };
  return { scheduler, networking: network?.spec, pullSecret, sshConfigs, installedSshKey };
}

async function readWorkerIgnition(cache: ObjectCache): Promise<string | undefined> {
  const readSecret = (name: string): Promise<DataObject | undefined> =>
    cache.get({ ...SECRET, namespace: "openshift-machine-api", name });
  const [managedSecret, installerSecret] = await Promise.all(
    ["worker-user-data-managed", "worker-user-data"].map(readSecret),
  );
  const userData = (managedSecret ?? installerSecret)?.data?.userData;
  return userData && Buffer.from(userData, "base64").toString();
}
