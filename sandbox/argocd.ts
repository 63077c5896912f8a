// Argo CD's real application controller and repo server, with the Redis that they share.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { CONFIG_MAP, NAMESPACE, SECRET } from "../kubernetes/kinds.ts";
import { APPLICATION } from "./apis/argocd.ts";
import type { ControlPlane } from "./control-plane.ts";
import { buildManifest, buildSchemalessCrd, type Manifest } from "./manifests.ts";
import { LOOPBACK, reservePorts, toFlags, waitUntil } from "./processes.ts";

export interface ArgoOptions {
  argoNamespace: string;
  tracking: "annotation" | "label";
  /** The delay between sync waves. Argo CD's default is 2. */
  waveDelaySeconds: number;
}

export const ARGO_CONTROLLER = "argocd-application-controller";

const APP_PROJECT = { ...APPLICATION, kind: "AppProject" };

export const ARGO_CRDS = [
  buildSchemalessCrd(APPLICATION, "applications", "Namespaced"),
  buildSchemalessCrd(APP_PROJECT, "appprojects", "Namespaced"),
];

/** A Lua health check that makes a parent's sync waves wait for its child Applications. */
const APPLICATION_HEALTH_CHECK = `
local health = obj.status and obj.status.health
return { status = health and health.status or "Progressing", message = health and health.message or "" }`;

export function buildArgoManifests({ argoNamespace: namespace, tracking }: ArgoOptions): Manifest[] {
  const metadata = { labels: { "app.kubernetes.io/part-of": "argocd" } };
  const data = {
    "application.resourceTrackingMethod": tracking,
    "resource.customizations.health.argoproj.io_Application": APPLICATION_HEALTH_CHECK,
  };
  const unrestrictedSpec = {
    sourceRepos: ["*"],
    sourceNamespaces: ["*"],
    destinations: [{ server: "*", namespace: "*" }],
    clusterResourceWhitelist: [{ group: "*", kind: "*" }],
  };
  return [
    buildManifest(NAMESPACE, namespace),
    buildManifest(CONFIG_MAP, `${namespace}/argocd-cm`, { metadata, data }),
    buildManifest(SECRET, `${namespace}/argocd-secret`, { metadata, stringData: { "server.secretkey": randomUUID() } }),
    buildManifest(APP_PROJECT, `${namespace}/default`, { spec: unrestrictedSpec }),
  ];
}

/** Starts Redis and the repo server. The result starts the controller, and must be called once the API server is up. */
export async function startRepoServer(
  controlPlane: ControlPlane,
  options: ArgoOptions,
): Promise<(kubeconfig?: string) => Promise<void>> {
  const ports = await reservePorts("redis", "repo", "repoMetrics", "metrics");
  const common = { redis: `${LOOPBACK}:${ports.redis}`, logformat: "text", loglevel: "warn" };
  const startComponent = (
    name: string,
    flags: Record<string, string | number | boolean>,
    kubeconfig = controlPlane.getKubeconfigPath("admin"),
  ): void =>
    controlPlane.processes.start(name, process.env.RUNBOOKS_ARGOCD ?? "argocd", toFlags({ ...common, ...flags }), {
      ARGOCD_BINARY_NAME: name,
      ARGOCD_FAKE_IN_CLUSTER: "true",
      ARGOCD_GPG_ENABLED: "false",
      ARGOCD_PLUGINSOCKFILEPATH: controlPlane.directory,
      ARGOCD_SYNC_WAVE_DELAY: String(options.waveDelaySeconds),
      KUBECONFIG: kubeconfig,
    });

  const redisArgs = ["--bind", LOOPBACK, "--port", String(ports.redis), "--save", ""];
  controlPlane.processes.start("redis", "redis-server", redisArgs);
  startComponent("argocd-repo-server", {
    address: LOOPBACK,
    port: ports.repo,
    "metrics-address": LOOPBACK,
    "metrics-port": ports.repoMetrics,
    "disable-tls": true,
  });
  return async (kubeconfig) => {
    await waitUntil("the repo server listens", async () => {
      const socket = connect(ports.repo, LOOPBACK);
      return once(socket, "connect").finally(() => socket.destroy());
    });
    const controllerFlags = {
      namespace: options.argoNamespace,
      "application-namespaces": "*",
      "repo-server": `${LOOPBACK}:${ports.repo}`,
      "repo-server-plaintext": true,
      "metrics-port": ports.metrics,
    };
    startComponent(ARGO_CONTROLLER, controllerFlags, kubeconfig);
  };
}
