// Manifests for the orchestrator's releases, and for tests.
import { DEPLOYMENT, INGRESS, INGRESS_CLASS, JOB, SERVICE } from "../../kubernetes/kinds.ts";
import { CERTIFICATE, ISSUER } from "../apis/cert-manager.ts";
import { CLUSTER_POLICY } from "../apis/kyverno.ts";
import { buildManifest, type Manifest } from "../manifests.ts";

export function buildDeployment(
  path: string,
  image: string,
  replicas = 1,
  extraLabels: Record<string, string> = {},
  args?: string[],
): Manifest {
  const labels = { "app.kubernetes.io/name": path.split("/")[1], ...extraLabels };
  const spec = { nodeName: "sandbox", containers: [{ name: "main", image, args }] };
  return buildManifest(DEPLOYMENT, path, {
    spec: { replicas, selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  });
}

export function buildJob(path: string, image: string): Manifest {
  return buildManifest(JOB, path, {
    spec: {
      template: { spec: { nodeName: "sandbox", restartPolicy: "Never", containers: [{ name: "main", image }] } },
    },
  });
}

export function buildNodePortService(path: string): Manifest {
  return buildManifest(SERVICE, path, {
    spec: { type: "NodePort", ports: [{ name: "https", port: 443, nodePort: 31443 }] },
  });
}

export function buildExternalNameService(path: string, externalName: string): Manifest {
  return buildManifest(SERVICE, path, { spec: { type: "ExternalName", externalName } });
}

export function buildIngressClass(name: string): Manifest {
  return buildManifest(INGRESS_CLASS, name, { spec: { controller: `sandbox.test/${name}` } });
}

export function buildIngress(
  path: string,
  ingressClassName: string | undefined,
  host: string,
  route: object = {},
): Manifest {
  const backend = { service: { name: "backend", port: { number: 8080 } } };
  const paths = [{ path: "/", pathType: "Prefix", backend, ...route }];
  return buildManifest(INGRESS, path, { spec: { ingressClassName, rules: [{ host, http: { paths } }] } });
}

export function buildBootCertificate(host: string): Manifest[] {
  const issuerRef = { name: "boots-selfsigned-issuer" };
  return [
    buildManifest(ISSUER, `orch-boots/${issuerRef.name}`, { spec: { selfSigned: {} } }),
    buildManifest(CERTIFICATE, "orch-boots/tls-boots", {
      spec: { secretName: "tls-boots", dnsNames: [host], issuerRef },
    }),
  ];
}

export function buildClusterPolicy(name: string, metadata: object = {}): Manifest {
  return buildManifest(CLUSTER_POLICY, name, { metadata, spec: { rules: [] } });
}
