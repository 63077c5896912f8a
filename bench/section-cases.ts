// For each section for plain objects: the initial objects, the config entries, and the equivalent kubectl script.
import type { Client } from "../kubernetes/client.ts";
import { APPLICATION, CONFIG_MAP, DEPLOYMENT, type Deployment, SECRET } from "../kubernetes/kinds.ts";
import { buildDeployment } from "../sandbox/edge/workloads.ts";
import { buildHAProxyManifests, buildNginxIngress, buildNginxManifests } from "../sandbox/ingress.ts";
import { buildManifest, type Manifest } from "../sandbox/manifests.ts";
import { waitUntil } from "../sandbox/processes.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../sandbox/tls.ts";
import { buildWebhook, buildWebhookConfiguration } from "../sandbox/webhooks.ts";
import { generateNames } from "./measure.ts";

export const SECTION_NAMES = [
  "patches",
  "applicationPatches",
  "absent",
  "restarts",
  "webhookRemovals",
  "gates",
  "certificates",
  "ingressCutovers",
] as const;

export type SectionName = (typeof SECTION_NAMES)[number];

export interface SectionCase {
  objects: Manifest[];
  entries: Record<string, object>;
  script: string;
}

/** Argo CD would never stop rewriting the status of an Application without a destination. */
const UNMANAGED = { annotations: { "argocd.argoproj.io/skip-reconcile": "true" } };
const { cert, key } = createSelfSignedCertificate(["shop.test"]);

/** `id` is the namespace of the namespaced objects, and the name prefix of all objects. */
export function buildSectionCases(id: string, count: number): Record<SectionName, SectionCase> {
  const names = generateNames(id, count);
  const nameList = names.join(" ");
  const kubectl = `kubectl -n ${id}`;
  const buildObjects = (build: (path: string, name: string) => Manifest): Manifest[] =>
    names.map((name) => build(`${id}/${name}`, name));
  const buildEntries = (build: (name: string) => object): Record<string, object> =>
    Object.fromEntries(names.map((name) => [name, build(name)]));
  const deployments = buildObjects((path) => buildDeployment(path, "sandbox.test/web"));
  const haproxy = `haproxy-${id}`;

  return {
    patches: {
      objects: deployments,
      entries: buildEntries((name) => ({
        kind: DEPLOYMENT.kind,
        namespace: id,
        name,
        set: { "spec.revisionHistoryLimit": 1 },
      })),
      script: `${kubectl} patch deployment ${nameList} -p '{"spec":{"revisionHistoryLimit":1}}'`,
    },
    applicationPatches: {
      objects: buildObjects((path) =>
        buildManifest(APPLICATION, path, { metadata: UNMANAGED, spec: { syncPolicy: { automated: { prune: true } } } }),
      ),
      entries: buildEntries((name) => ({ application: `${id}/${name}`, autoSync: false })),
      script: `${kubectl} patch application ${nameList} --type merge -p '{"spec":{"syncPolicy":{"automated":null}}}'`,
    },
    absent: {
      objects: buildObjects((path) => buildManifest(CONFIG_MAP, path)),
      entries: { [id]: { kind: CONFIG_MAP.kind, namespace: id, names } },
      script: `${kubectl} delete configmap ${nameList}`,
    },
    restarts: {
      objects: deployments,
      entries: { [id]: { namespace: id, deployments: names, token: "1" } },
      script: `${kubectl} rollout restart deployment ${nameList}; ${kubectl} rollout status deployment ${nameList}`,
    },
    webhookRemovals: {
      objects: buildObjects((_, name) => buildWebhookConfiguration(name, [buildWebhook("gone.example.test", "gone")])),
      entries: { [id]: { names } },
      script: `kubectl delete validatingwebhookconfiguration ${nameList}`,
    },
    gates: {
      objects: deployments,
      entries: { [id]: { objects: names.map((name) => ({ kind: DEPLOYMENT.kind, name: `${id}/${name}` })) } },
      script: `${kubectl} wait deployment ${nameList} --for=condition=Available`,
    },
    certificates: {
      objects: buildObjects((path) =>
        buildManifest(SECRET, path, { data: { "tls.crt": encodeBase64(cert), "tls.key": encodeBase64(key) } }),
      ),
      entries: buildEntries((name) => ({ secret: `${id}/${name}`, names: ["shop.test"] })),
      script: `${kubectl} get secret ${nameList} -o jsonpath='{range .items[*]}{.data.tls\\.crt}{"\\n"}{end}' |
        while read -r crt; do echo "$crt" | base64 -d | openssl x509 -noout -checkend 0 -checkhost shop.test; done`,
    },
    ingressCutovers: {
      objects: [
        ...buildNginxManifests(id),
        ...buildHAProxyManifests(haproxy, id),
        // The Ingresses have no host, which avoids DNS lookups.
        ...buildObjects((path, name) =>
          buildNginxIngress(path, id, "", { "whitelist-source-range": "10.0.0.0/8" }, { path: `/${name}` }),
        ),
      ],

      entries: {
        [id]: {
          phase: "retire",
          nginxClass: id,
          haproxyClass: haproxy,
          acceptOffline: { [`IngressClass ${id}`]: ["dns"] },
          acceptDifferences: ["unverified"],
        },
      },
      script: `${kubectl} patch ingress ${nameList} -p '${JSON.stringify({
        metadata: { annotations: { "haproxy.org/allow-list": "10.0.0.0/8" } },
        spec: { ingressClassName: haproxy },
      })}'
        ${kubectl} delete validatingwebhookconfiguration,deployment,service,configmap,clusterrole,ingressclass -l app.kubernetes.io/instance=${id}`,
    },
  };
}

/** Ensures that the controllers are idle when a run starts. */
export async function waitForRollouts(client: Client): Promise<void> {
  await waitUntil(
    "every Deployment is available",
    async () => (await client.list<Deployment>(DEPLOYMENT)).items.every(({ status }) => status?.availableReplicas),
    600_000,
  );
}
