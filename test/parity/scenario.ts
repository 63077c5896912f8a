// A scenario is a few Ingresses with requests, and the responses that ingress-nginx gives. Each has its own namespace and host.
import { parseCase } from "../../sandbox/data-plane/case-file.ts";
import { ANNOTATION_PREFIX } from "../../sandbox/data-plane/nginx/annotations.ts";
import { SERVICE_PORT } from "../../sandbox/data-plane/upstreams.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../sandbox/tls.ts";

/**
 * In all fields, `HOST` and `NAMESPACE` are the scenario's own. `AUTH` is the address and port of the authentication service, and
 * `CLOSED_PORT` is that address with a port on which nothing listens. `HTTPS_PORT` is the port of the proxy itself.
 */
export interface Scenario {
  /** Ingresses from `buildIngress`, and other objects. The older Ingress comes first. */
  objects: object[];
  /** Lines for `parseCase`, sent in order. A URL that starts with a slash is on `http://HOST`. */
  cases?: string[];
  /** For behavior that takes several requests. It must resolve to `expected` on both proxies. */
  probe?: (send: (line: string, options?: object) => Promise<object>) => Promise<unknown>;
  expected?: unknown;
  /** The key of the finding that must report any difference. Without it, the conversion must be exact. */
  findingKey?: string;
}

/** Any other Service has one replica. A Service named `missing` is not created. */
const REPLICA_COUNTS = { pool: 3, idle: 0 };

/** A route is `[HOSTNAME]PATH [Exact|Prefix] [SERVICE]`. The defaults are `HOST`, ImplementationSpecific and `web`. `_` is no host. */
export function buildIngress(routes: string[], annotations = {}, spec = {}) {
  const paths = routes.map((route) => {
    const [, host, path, pathType = "ImplementationSpecific", name = "web"] =
      /^([^/]*)(\S+)(?: (Exact|Prefix))?(?: (\S+))?$/.exec(route);
    return { host: host || "HOST", path: { path, pathType, backend: buildBackend(name) } };
  });
  const rules = [...Map.groupBy(paths, ({ host }) => host)].map(([host, group]) => ({
    host: host === "_" ? undefined : host,
    http: { paths: group.map(({ path }) => path) },
  }));
  const entries = Object.entries(annotations).map(([name, value]) => [ANNOTATION_PREFIX + name, String(value)]);
  return {
    apiVersion: "networking.k8s.io/v1",
    kind: "Ingress",
    metadata: { annotations: Object.fromEntries(entries) },
    spec: { ingressClassName: "nginx", rules: rules.length > 0 ? rules : undefined, ...spec },
  };
}

/** `service` is `NAME` or `NAME:PORT`. */
export function buildBackend(service: string) {
  const [name, port = SERVICE_PORT] = service.split(":");
  return { service: { name, port: Number(port) ? { number: Number(port) } : { name: port } } };
}

/** The `spec` of an Ingress with a certificate for `HOST` and its subdomains. */
export const WITH_TLS = { tls: [{ hosts: ["HOST"], secretName: "tls" }] };

export function buildSecret(name: string, data: Record<string, string>) {
  const entries = Object.entries(data).map(([key, value]) => [key, encodeBase64(value)]);
  return { apiVersion: "v1", kind: "Secret", metadata: { name }, data: Object.fromEntries(entries) };
}

/** Starts the Services that the scenario names, and replaces its placeholders. */
export async function instantiateScenario(scenario: Scenario, index: number, upstreams, httpsPort = 443) {
  const [namespace, host] = [`scenario-${index}`, `s${index}.example.com`];
  const authAddress = upstreams.hosts["auth.example.com"] ?? (await upstreams.addHost("auth.example.com"));
  const expand = (text) =>
    text
      .replaceAll("NAMESPACE", namespace)
      .replaceAll("HOST", host)
      .replaceAll("HTTPS_PORT", httpsPort)
      .replaceAll("AUTH", `${authAddress}:${SERVICE_PORT}`)
      .replaceAll("CLOSED_PORT", `${authAddress}:${SERVICE_PORT + 1}`);
  const text = expand(JSON.stringify(scenario.objects));
  const objects = JSON.parse(text);
  if (text.includes('"secretName":"tls"')) {
    const { cert, key } = createSelfSignedCertificate([host, `*.${host}`]);
    objects.push({ ...buildSecret("tls", { "tls.crt": cert, "tls.key": key }), type: "kubernetes.io/tls" });
  }
  for (const [objectIndex, object] of objects.entries()) {
    const creationTimestamp = new Date(Date.UTC(2026, 0, 1, 0, objectIndex)).toISOString();
    object.metadata = { name: `ingress-${objectIndex}`, namespace, creationTimestamp, ...object.metadata };
  }
  const definedNames = objects.filter(({ kind }) => kind === "Service").map(({ metadata }) => metadata.name);
  const serviceNames = new Set(
    text.matchAll(/(?:"service":\{"name"|\/default-backend"):"([^"]+)"/g).map(([, name]) => name),
  );
  for (const name of serviceNames.difference(new Set(["missing", ...definedNames])))
    objects.push(...(await upstreams.addService({ namespace, name, replicas: REPLICA_COUNTS[name] })));
  const parseLine = (line) => parseCase(expand(line.replace(/^(\w+) \//, "$1 http://HOST/")));
  return { namespace, objects, parseLine, cases: (scenario.cases ?? []).map(parseLine) };
}
