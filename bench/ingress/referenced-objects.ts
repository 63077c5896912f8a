// Creates the Services, Secrets, ConfigMaps and authentication services that Ingresses name.
import { isIP } from "node:net";
import type { KubeObject } from "../../kubernetes/objects.ts";
import type { IngressManifest } from "../../sandbox/data-plane/manifest-types.ts";
import { Annotations } from "../../sandbox/data-plane/nginx/annotations.ts";
import type { ServiceOptions, Upstreams } from "../../sandbox/data-plane/upstreams.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../sandbox/tls.ts";

export const CREDENTIALS = "ann:secret";
/** `openssl passwd -6 -salt parity secret` */
export const PASSWORD_HASH =
  "$6$parity$uZVwY8nlvsxWLMF8Fu/QTFvUgt39VJrjT2EnyRh9kDTsDyYhl6zUNGmHrRe.iCg4W1G1plsQUWIR1HJlL1f8m1";
const FIRST_NAMED_PORT = 8000;

/** An object in `existing` takes precedence over the created one, unless it is a Service, which needs pods. */
export async function createReferencedObjects(
  ingresses: IngressManifest[],
  existing: KubeObject[],
  upstreams: Upstreams,
): Promise<KubeObject[]> {
  const objects = [
    ...ingresses.flatMap((ingress) => buildDataObjects(ingress, upstreams)),
    ...existing.filter(({ kind }) => kind === "Secret" || kind === "ConfigMap"),
  ];
  for (const service of listServices(ingresses)) objects.push(...(await upstreams.addService(service)));
  await addAuthServices(ingresses, upstreams);
  return [
    ...new Map(
      objects.map((object) => [`${object.kind}/${object.metadata.namespace}/${object.metadata.name}`, object]),
    ).values(),
  ];
}

export function listHosts({ spec }: IngressManifest): string[] {
  return [...new Set(spec?.rules?.flatMap(({ host }) => host ?? []))];
}

function listServices(ingresses: IngressManifest[]): ServiceOptions[] {
  const services = new Map<string, Required<Omit<ServiceOptions, "replicas">>>();
  for (const {
    metadata: { namespace = "", annotations },
    spec,
  } of ingresses) {
    const backends = [
      spec?.defaultBackend,
      ...(spec?.rules ?? []).flatMap(({ http }) => http?.paths.map(({ backend }) => backend)),
    ];
    const errorService = new Annotations(annotations).getString("default-backend");
    const references = backends.flatMap((backend) => backend?.service ?? []);
    for (const { name, port } of errorService
      ? [...references, { name: errorService, port: { number: 80 } }]
      : references) {
      const { ports } = services.getOrInsert(`${namespace}/${name}`, { namespace, name, ports: [] });
      const portName = port?.name ?? `port-${port?.number}`;
      if (!ports.some(({ name }) => name === portName))
        ports.push({ name: portName, port: port?.number ?? FIRST_NAMED_PORT + ports.length });
    }
  }
  return [...services.values()];
}

function buildDataObjects(ingress: IngressManifest, { keyPair }: Upstreams): KubeObject[] {
  const { namespace } = ingress.metadata;
  const annotations = new Annotations(ingress.metadata.annotations);
  const buildObject = (kind: string, reference: string | undefined, values: Record<string, string>): KubeObject[] => {
    const data = Object.fromEntries(Object.entries(values).map(([key, value]) => [key, encodeBase64(value)]));
    const metadata = { namespace, name: reference?.split("/").at(-1) };
    return reference ? [{ apiVersion: "v1", kind, metadata, data } as unknown as KubeObject] : [];
  };
  const [user = ""] = CREDENTIALS.split(":");
  const users =
    annotations.getString("auth-secret-type") === "auth-map"
      ? { [user]: PASSWORD_HASH }
      : { auth: `${user}:${PASSWORD_HASH}\n` };
  const trustData = { "ca.crt": keyPair.cert, "tls.crt": keyPair.cert, "tls.key": keyPair.key };
  const entriesBySecret = Map.groupBy(ingress.spec?.tls ?? [], ({ secretName }) => secretName);
  return [
    ...[...entriesBySecret].flatMap(([secretName, entries]) => {
      const { cert, key } = createSelfSignedCertificate([
        "example.com",
        ...entries.flatMap(({ hosts }) => hosts ?? listHosts(ingress)),
      ]);
      return buildObject("Secret", secretName, { "tls.crt": cert, "tls.key": key });
    }),
    ...buildObject("Secret", annotations.getString("auth-secret"), users),
    ...["auth-tls-secret", "proxy-ssl-secret"].flatMap((name) =>
      buildObject("Secret", annotations.getString(name), trustData),
    ),
    ...["auth-proxy-set-headers", "custom-headers", "fastcgi-params-configmap"].flatMap((name) =>
      buildObject("ConfigMap", annotations.getString(name), {}),
    ),
  ];
}

/** The host of each `auth-url` becomes a server outside the cluster, also if an Ingress has that host. */
async function addAuthServices(ingresses: IngressManifest[], upstreams: Upstreams): Promise<void> {
  const portsByHost = new Map<string, Set<number>>();
  upstreams.authPaths.clear();
  for (const ingress of ingresses) {
    const template = new Annotations(ingress.metadata.annotations).getString("auth-url") ?? "";
    for (const host of ["example.com", ...listHosts(ingress)]) {
      const url = URL.parse(template.replace(/\$(http_)?host/, host));
      if (!url) continue;
      upstreams.authPaths.add(url.pathname);
      portsByHost.getOrInsert(url.hostname, new Set()).add(Number(url.port) || (url.protocol === "https:" ? 443 : 80));
    }
  }
  for (const [host, ports] of portsByHost)
    if (!upstreams.hosts[host]) await upstreams.addHost(host, [...ports], isIP(host) ? host : undefined);
}

/** The Deployment and the ConfigMap from which the audit learns how the renderer's nginx is configured. */
export function buildNginxController(settings: Record<string, string> = {}): KubeObject[] {
  const metadata = { name: "ingress-nginx-controller", namespace: "ingress-nginx" };
  const args = [
    "/nginx-ingress-controller",
    "--enable-ssl-passthrough",
    `--configmap=${metadata.namespace}/${metadata.name}`,
  ];
  const containers = [{ name: "controller", image: "ingress-nginx/controller:v1.15.1", args }];
  const data = { ...settings, "allow-snippet-annotations": "true", "annotations-risk-level": "Critical" };
  return [
    { apiVersion: "apps/v1", kind: "Deployment", metadata, spec: { template: { spec: { containers } } } },
    { apiVersion: "v1", kind: "ConfigMap", metadata, data },
  ] as unknown as KubeObject[];
}
