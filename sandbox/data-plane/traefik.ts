// Runs real Traefik with its ingress-nginx provider. A read-only stand-in for the API server lists the objects, because a real one
// rejects endpoints on loopback.
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, type Server } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { listenOnLoopback, LOOPBACK, ProcessSupervisor, reservePorts, toFlags, waitUntil } from "../processes.ts";
import { sendRequest } from "./client.ts";
import type { DataPlane, DataPlaneOptions } from "./data-plane.ts";

const START_TIMEOUT_MS = 60_000;
/** Traefik has loaded the objects when this host redirects. */
const READINESS_HOST = "readiness.invalid";

const KINDS_BY_RESOURCE: Record<string, string> = {
  configmaps: "ConfigMap",
  endpointslices: "EndpointSlice",
  ingressclasses: "IngressClass",
  ingresses: "Ingress",
  namespaces: "Namespace",
  secrets: "Secret",
  services: "Service",
};

/** `update` restarts Traefik. Traefik uses the machine's resolver, so `options.hosts` has no effect. */
export async function startTraefik(
  objects: KubeObject[],
  options: Pick<DataPlaneOptions, "ingressClass"> = {},
): Promise<DataPlane> {
  const { ingressClass = "nginx" } = options;
  const directory = mkdtempSync(join(tmpdir(), "runbooks-traefik-"));
  const processes = new ProcessSupervisor(directory);
  let listedObjects: object[] = [];
  const apiServer = createApiServer(() => listedObjects);
  const apiPort = await listenOnLoopback(apiServer);
  const ports = await reservePorts("http", "https");
  const listeners = { address: LOOPBACK, httpPort: ports.http, httpsPort: ports.https };
  const flags = toFlags({
    "global.checknewversion": false,
    "global.sendanonymoususage": false,
    "entrypoints.web.address": `${LOOPBACK}:${ports.http}`,
    "entrypoints.websecure.address": `${LOOPBACK}:${ports.https}`,
    "providers.providersthrottleduration": "10ms",
    "providers.kubernetesingressnginx.endpoint": `http://${LOOPBACK}:${apiPort}`,
    "providers.kubernetesingressnginx.ingressclass": ingressClass,
    "providers.kubernetesingressnginx.allowsnippetannotations": true,
    "providers.kubernetesingressnginx.httpentrypoint": "web",
    "providers.kubernetesingressnginx.httpsentrypoint": "websecure",
  });
  const isReady = async (): Promise<boolean> =>
    (await sendRequest(listeners, { url: `http://${READINESS_HOST}/` })).status === 301;
  const update = async (newObjects: KubeObject[]): Promise<void> => {
    await processes.stop();
    listedObjects = [...newObjects, ...buildOwnObjects(ingressClass)];
    processes.start("traefik", "traefik", flags, { KUBE_FEATURE_WatchListClient: "false" });
    await waitUntil(`Traefik serves the Ingresses (logs: ${directory})`, isReady, START_TIMEOUT_MS);
  };
  const stop = async (): Promise<void> => {
    await processes.stop();
    await once(apiServer.close(), "close");
    rmSync(directory, { recursive: true, force: true });
  };
  try {
    await update(objects);
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...listeners, update, stop };
}

function buildOwnObjects(ingressClassName: string): object[] {
  const apiVersion = "networking.k8s.io/v1";
  const metadata = { name: "readiness", namespace: "traefik" };
  const annotations = { "nginx.ingress.kubernetes.io/permanent-redirect": "https://example.com" };
  const paths = [
    { path: "/", pathType: "Prefix", backend: { service: { name: metadata.name, port: { number: 80 } } } },
  ];
  return [
    {
      apiVersion,
      kind: "IngressClass",
      metadata: { name: ingressClassName },
      spec: { controller: "k8s.io/ingress-nginx" },
    },
    { apiVersion: "v1", kind: "Service", metadata, spec: { ports: [{ port: 80 }] } },
    {
      apiVersion,
      kind: "Ingress",
      metadata: { ...metadata, annotations },
      spec: { ingressClassName, rules: [{ host: READINESS_HOST, http: { paths } }] },
    },
  ];
}

/** A watch stays open, and gets no event. */
function createApiServer(listObjects: () => Partial<KubeObject>[]): Server {
  return createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://api");
    const [, apiVersion, resource = ""] = /^\/apis?\/(.+)\/(\w+)$/.exec(pathname) ?? [];
    const kind = KINDS_BY_RESOURCE[resource];
    response.writeHead(kind ? 200 : 404, { "content-type": "application/json" });
    if (searchParams.has("watch")) return response.flushHeaders();
    const items = listObjects().filter((object) => object.kind === kind);
    response.end(JSON.stringify({ apiVersion, kind: `${kind}List`, metadata: { resourceVersion: "1" }, items }));
  });
}
