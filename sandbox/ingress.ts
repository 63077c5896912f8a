// The manifests that the charts of nginx and HAProxy render, and a simulated load balancer for each controller.
import { CONFIG_MAP, INGRESS, type Ingress, INGRESS_CLASS, SERVICE, type Service } from "../kubernetes/kinds.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import { buildDeployment, buildIngress } from "./edge/workloads.ts";
import { buildManifest, type Manifest } from "./manifests.ts";
import { LOOPBACK } from "./processes.ts";
import { buildStatusPatch } from "./simulator.ts";
import { buildWebhook, buildWebhookConfiguration } from "./webhooks.ts";

export const LOAD_BALANCER_ADDRESSES = { nginx: "127.0.0.2", haproxy: LOOPBACK };

interface ChartValues {
  /** The data of the controller's ConfigMap. */
  config?: object;
  /** Additional fields of the Service's spec. */
  service?: object;
}

interface NginxValues extends ChartValues {
  /** The data of the TCP services ConfigMap. */
  tcp?: object;
  /** The annotations of the Service. */
  annotations?: object;
  isDefault?: boolean;
  args?: string[];
}

/** Adds nginx's prefix to each key of `annotations` that has no prefix. */
export function buildNginxIngress(
  path: string,
  className: string | undefined,
  host: string,
  annotations: Record<string, string> = {},
  route: object = {},
): Manifest {
  const ingress = buildIngress(path, className, host, route);
  const addPrefix = (key: string): string => (key.includes("/") ? key : `nginx.ingress.kubernetes.io/${key}`);
  const entries = Object.entries(annotations).map(([key, value]) => [addPrefix(key), value] as const);
  ingress.metadata.annotations = Object.fromEntries(entries);
  return ingress;
}

/** The controller runs in the namespace `className`. */
export function buildNginxManifests(className: string, values: NginxValues = {}): Manifest[] {
  const { config = {}, tcp, service, annotations, isDefault, args = [] } = values;
  const labels = { "app.kubernetes.io/name": "ingress-nginx", "app.kubernetes.io/instance": className };
  const path = `${className}/controller`;
  const admission = { clientConfig: { service: { namespace: className, name: "admission" } } };
  return [
    buildDeployment(path, "registry.test/ingress-nginx/controller", 1, labels, [
      "/nginx-ingress-controller",
      `--controller-class=k8s.io/${className}`,
      "--ingress-class=nginx",
      "--configmap=$(POD_NAMESPACE)/controller",
      "--tcp-services-configmap=$(POD_NAMESPACE)/tcp",
      ...args,
    ]),
    buildManifest(SERVICE, path, {
      metadata: { annotations },
      spec: { type: "LoadBalancer", selector: labels, ports: [{ port: 443 }], ...service },
    }),
    buildManifest(SERVICE, `${className}/admission`, { spec: { selector: labels, ports: [{ port: 443 }] } }),
    buildManifest(CONFIG_MAP, path, { data: config }),
    buildManifest(CONFIG_MAP, `${className}/tcp`, { data: tcp }),
    buildManifest({ apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole" }, className),
    buildManifest(INGRESS_CLASS, className, {
      metadata: { annotations: isDefault && { "ingressclass.kubernetes.io/is-default-class": "true" } },
      spec: { controller: `k8s.io/${className}` },
    }),
    buildWebhookConfiguration(`${className}-admission`, [
      buildWebhook("validate.nginx.ingress.kubernetes.io", "", admission),
    ]),
  ].map((manifest) => ({ ...manifest, metadata: { ...manifest.metadata, labels } }));
}

export function buildHAProxyManifests(className: string, namespace: string, values: ChartValues = {}): Manifest[] {
  const path = `${namespace}/${className}`;
  const selector = { "app.kubernetes.io/name": className };
  const args = [`--ingress.class=${className}`, `--configmap=${path}`];
  return [
    buildDeployment(path, "registry.test/haproxytech/kubernetes-ingress", 1, {}, args),
    buildManifest(CONFIG_MAP, path, { data: values.config ?? { "syslog-server": "address:stdout, facility:daemon" } }),
    buildManifest(SERVICE, path, {
      spec: { type: "LoadBalancer", selector, ports: [{ port: 443 }], ...values.service },
    }),
  ];
}

export async function simulateLoadBalancers(cache: ObjectCache): Promise<void> {
  type Exposed = Service & Ingress;
  const [services, ingresses] = await Promise.all([cache.list<Exposed>(SERVICE), cache.list<Exposed>(INGRESS)]);
  for (const object of [...services.filter(({ spec }) => spec?.type === "LoadBalancer"), ...ingresses]) {
    if (object.status?.loadBalancer?.ingress) continue;
    const controller = (object.spec?.ingressClassName ?? object.metadata.name).includes("haproxy")
      ? "haproxy"
      : "nginx";
    await cache.write(
      buildStatusPatch(object, { loadBalancer: { ingress: [{ ip: LOAD_BALANCER_ADDRESSES[controller] }] } }),
    );
  }
}
