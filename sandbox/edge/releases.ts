// A small edge orchestrator in two releases: v1 with ingress-nginx, v2 with HAProxy. Object names match upstream.
import { CONFIG_MAP } from "../../kubernetes/kinds.ts";
import { parseNamespacedName } from "../../kubernetes/objects.ts";
import { APPLICATION } from "../apis/argocd.ts";
import { buildManifest, type Manifest } from "../manifests.ts";
import { buildWebhook, buildWebhookConfiguration } from "../webhooks.ts";
import {
  buildBootCertificate,
  buildClusterPolicy,
  buildDeployment,
  buildExternalNameService,
  buildIngress,
  buildIngressClass,
  buildJob,
  buildNodePortService,
} from "./workloads.ts";

export const DOMAIN = "edge.test";

const DEFAULT_OPTIONS = ["ApplyOutOfSyncOnly=true"];
const REPLACE_OPTIONS = [...DEFAULT_OPTIONS, "Replace=true"];
const SERVER_SIDE_OPTIONS = [...DEFAULT_OPTIONS, "ServerSideApply=true"];
/** Client-side apply copies an object into an annotation, and the annotations of an object are limited to this size. */
const MAX_ANNOTATIONS_BYTES = 256 * 1024;

interface ChildApplication {
  wave: number;
  namespace: string;
  manifests: Manifest[];
  syncPolicy: object;
}

export type Release = Record<string, ChildApplication>;

interface TreeLayout {
  targetEnv: string;
  isMultiSource: boolean;
  /** Applications follow the branch `main`, and not a tag per release. */
  followsBranch: boolean;
}

export interface Layout extends TreeLayout {
  hasCertManager: boolean;
  /** The number of additional Applications, with one ConfigMap each, to make the tree larger. */
  extraApplications: number;
}

export function buildSyncPolicy(retries: number, ...options: string[]): object {
  return {
    automated: { prune: true, selfHeal: true },
    retry: { limit: retries, backoff: { duration: "5s", factor: 2, maxDuration: "3m0s" } },
    syncOptions: ["CreateNamespace=true", ...options],
  };
}

function buildChild(
  wave: number,
  namespace: string,
  manifests: Manifest[],
  options = DEFAULT_OPTIONS,
): ChildApplication {
  return { wave, namespace, manifests, syncPolicy: buildSyncPolicy(5, ...options) };
}

/** `server` is the endpoint of nginx's simulated webhook. */
export function buildRelease(version: string, layout: Layout, server: { port: number; caBundle: string }): Release {
  const getImage = (name: string): string => `sandbox.test/${name}:${version}`;

  const buildJobChild = (wave: number, path: string): ChildApplication =>
    buildChild(wave, parseNamespacedName(path).namespace, [buildJob(path, getImage("job"))]);
  const buildConfigMap = (path: string): Manifest => buildManifest(CONFIG_MAP, path, { data: { version } });
  const buildBootRoute = (controller: string): Manifest[] => [
    buildIngress("orch-infra/tinkerbell-nginx-ingress", controller, `tinkerbell-${controller}.${DOMAIN}`),
    ...(layout.hasCertManager ? buildBootCertificate(`tinkerbell-${controller}.${DOMAIN}`) : []),
  ];

  const admission = {
    namespace: "orch-boots",
    name: "ingress-nginx-controller-admission",
    port: server.port,
    path: "/nginx",
  };
  const nginx: Release = {
    "ingress-nginx": buildChild(1, "orch-boots", [
      buildDeployment("orch-boots/ingress-nginx-controller", getImage("nginx")),
      buildNodePortService("orch-boots/ingress-nginx-controller"),
      buildExternalNameService(`orch-boots/${admission.name}`, "localhost"),
      buildConfigMap("orch-boots/ingress-nginx-controller"),
      buildIngressClass("nginx"),
      buildSingleWebhookConfiguration(
        "ingress-nginx-admission",
        "validate.nginx.ingress.kubernetes.io",
        "networking.k8s.io/ingresses",
        { service: admission, caBundle: server.caBundle },
      ),
    ]),
    "nginx-ingress-pxe-boots": buildChild(2, "orch-boots", buildBootRoute("nginx"), REPLACE_OPTIONS),
  };
  const haproxy: Release = {
    "ingress-haproxy": buildChild(
      1,
      "orch-boots",
      [
        buildDeployment("orch-boots/ingress-haproxy-kubernetes-ingress", getImage("haproxy")),
        buildNodePortService("orch-boots/ingress-haproxy-kubernetes-ingress"),
        buildIngressClass("haproxy"),
      ],
      [],
    ),
    "haproxy-ingress-pxe-boots": buildChild(
      2,
      "orch-boots",
      [
        ...buildBootRoute("haproxy"),
        buildExternalNameService(
          "orch-boots/ingress-nginx-controller",
          "ingress-haproxy-kubernetes-ingress.orch-boots.svc",
        ),
      ],
      REPLACE_OPTIONS,
    ),
  };

  const isV1 = version === "v1";
  const buildRetiredPolicy = (name: string): Manifest[] =>
    isV1 ? [buildClusterPolicy(`restart-${name}-deployment-on-secret-change`)] : [];
  const extras = Array.from(
    { length: layout.extraApplications },
    (_, index) => [`extra-${index}`, buildChild(3, "orch-ui", [buildConfigMap(`orch-ui/extra-${index}`)])] as const,
  );
  return {
    kyverno: buildChild(0, "kyverno", [
      buildDeployment("kyverno/kyverno-admission-controller", "sandbox.test/kyverno", 3, {
        "app.kubernetes.io/component": "admission-controller",
      }),
    ]),
    "kyverno-policies": buildChild(1, "kyverno", [
      buildClusterPolicy("restrict-registries"),
      ...buildRetiredPolicy("mps"),
    ]),
    "namespace-label": buildJobChild(0, "ns-label/namespace-label"),
    "wait-istio-job": buildJobChild(0, "ns-label/wait-istio-job"),
    ...(isV1 ? nginx : haproxy),
    "tenancy-api-mapping": buildJobChild(2, "orch-iam/tenancy-api-mapping"),
    "tenancy-datamodel": buildJobChild(2, "orch-iam/tenancy-datamodel"),
    "infra-core": buildJobChild(3, "orch-infra/migrate"),
    "infra-external": buildChild(
      3,
      "orch-infra",
      [
        buildJob("orch-infra/init-amt-vault-job", getImage("job")),
        ...buildRetiredPolicy("rps"),
        // The wave after the immutable Job's, so that the sync that follows the Job's replacement has to apply it.
        buildManifest(CONFIG_MAP, "orch-infra/large-config", {
          metadata: { annotations: { "argocd.argoproj.io/sync-wave": "1" } },
          data: { version, padding: isV1 ? "" : "x".repeat(MAX_ANNOTATIONS_BYTES) },
        }),
      ],
      SERVER_SIDE_OPTIONS,
    ),
    "infra-managers": buildChild(3, "orch-infra", [
      buildDeployment("orch-infra/os-resource-manager", "sandbox.test/os-resource-manager"),
    ]),
    "infra-onboarding": buildChild(3, "orch-infra", [buildDeployment("orch-infra/dkam", "sandbox.test/dkam")]),
    "web-ui": buildChild(3, "orch-ui", [buildDeployment("orch-ui/web-ui", getImage("web-ui"), 2)]),
    ...Object.fromEntries(extras),
  };
}

/** The Git directories of a release: one for each child, and one for the root. */
export function buildRepositoryDirectories(
  children: Release,
  layout: TreeLayout,
  repoURL: string,
  revision: string,
): Record<string, Manifest[]> {
  const applications = Object.entries(children).map(([name, { wave, namespace, syncPolicy }]) =>
    buildManifest(APPLICATION, `${layout.targetEnv}/${name}`, {
      metadata: {
        annotations: { "argocd.argoproj.io/sync-wave": String(wave) },
        finalizers: ["resources-finalizer.argocd.argoproj.io"],
      },
      spec: { ...buildApplicationSpec(layout, repoURL, name, revision, namespace), syncPolicy },
    }),
  );
  return {
    ...Object.fromEntries(Object.entries(children).map(([name, { manifests }]) => [name, manifests])),
    "root-app": applications,
  };
}

export function buildApplicationSpec(
  layout: TreeLayout,
  repoURL: string,
  path: string,
  revision: string,
  namespace: string,
): object {
  const targetRevision = layout.followsBranch ? "main" : revision;
  const source = { repoURL, targetRevision, path };
  const sources = layout.isMultiSource ? { sources: [source, { repoURL, targetRevision, ref: "values" }] } : { source };
  return { project: "default", destination: { server: "https://kubernetes.default.svc", namespace }, ...sources };
}

export function buildSingleWebhookConfiguration(
  name: string,
  webhookName: string,
  resource: string,
  clientConfig: object,
): Manifest {
  return buildWebhookConfiguration(name, [
    buildWebhook(webhookName, "", { clientConfig, failurePolicy: "Fail" }, resource),
  ]);
}
