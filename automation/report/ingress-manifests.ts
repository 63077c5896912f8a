// Builds the manifests that `runbook ingress audit -o yaml` prints.
import { FILES_CONFIG_MAP_NAME } from "../../integrations/haproxy/chart.ts";
import { isBlocking, type ObjectFindings } from "../../integrations/haproxy/conversion/findings.ts";
import type { Conversion, IngressConversion } from "../../integrations/haproxy/conversion/ingresses.ts";
import { DEFAULTED_NAMESPACE } from "../../integrations/ingress-nginx/manifest-reader.ts";
import { CONFIG_MAP } from "../../kubernetes/kinds.ts";
import { getDisplayName, type Kind, type KubeObject, LAST_APPLIED_ANNOTATION } from "../../kubernetes/objects.ts";
import { formatList } from "../../lib/text.ts";
import { REDACTED_SECRET } from "../../lib/secret-masking.ts";

const CONFIG_LABEL = "pulumi-runbooks/controller-config";
const FILES_LABEL = "pulumi-runbooks/controller-files";
const DEFAULT_CONFIG_MAP_NAME = "pulumi-runbooks-haproxy";

interface Manifest extends Kind {
  metadata: Pick<KubeObject["metadata"], "name" | "namespace" | "labels" | "annotations">;
  data?: Record<string, string>;
  stringData?: Record<string, string>;
}

export interface AuditedConversion extends Conversion {
  /** The results for the objects that configure the controller. */
  controller?: ObjectFindings[];
  /** The ConfigMap that HAProxy's controller reads, if it is known. */
  configMap?: Pick<Manifest, "metadata" | "data">;
}

export function isBlocked({ findings }: ObjectFindings): boolean {
  return findings.some(isBlocking);
}

/** Returns the objects to apply, each after the objects that it needs. Secrets have their values. */
export function buildManifests(conversion: AuditedConversion): Manifest[] {
  // The output must be safe to apply, and a protection that the controller loses is lost for every Ingress.
  const exposesAll = conversion.controller
    ?.flatMap(({ findings }) => findings)
    .some((finding) => isBlocking(finding) && finding.risk === "unprotected");
  const results = exposesAll ? [] : conversion.ingresses.map(buildIngressManifests);
  const manifests = results.flatMap(({ converted, generated }) => [...generated, ...(converted ? [converted] : [])]);
  if (manifests.length === 0) return [];
  // Several Ingresses can generate the same object.
  const uniqueManifests = new Map(manifests.map((manifest) => [getManifestName(manifest), manifest]));
  return [...buildControllerManifests(conversion), ...uniqueManifests.values()];
}

/** Returns no manifest if `result` has errors. */
export function buildIngressManifests(result: ObjectFindings & Partial<IngressConversion>): {
  converted?: Manifest;
  generated: Manifest[];
} {
  const { ingress, converted, generatedObjects = [] } = result;
  if (!ingress || isBlocked(result)) return { generated: [] };
  const namespace = DEFAULTED_NAMESPACE in ingress.metadata ? undefined : ingress.metadata.namespace;
  return {
    converted: converted && toManifest(converted, namespace),
    generated: generatedObjects.map((object) => toManifest(object, namespace)),
  };
}

/** Returns the ConfigMaps with the controller's Lua files and with its settings. An empty ConfigMap is omitted. */
export function buildControllerManifests({ controllerConfig, configMap }: AuditedConversion): Manifest[] {
  const { name = DEFAULT_CONFIG_MAP_NAME, namespace, labels } = configMap?.metadata ?? {};
  const { data, files } = controllerConfig;
  const filesMetadata = { name: FILES_CONFIG_MAP_NAME, namespace, labels: { [FILES_LABEL]: "true" } };
  const configMetadata = { name, namespace, labels: { ...labels, [CONFIG_LABEL]: "true" } };
  const manifests: Manifest[] = [];
  if (Object.keys(files).length > 0) manifests.push({ ...CONFIG_MAP, metadata: filesMetadata, data: files });
  // `kubectl apply` would delete the existing keys that the manifest lacks.
  if (Object.keys(data).length > 0)
    manifests.push({ ...CONFIG_MAP, metadata: configMetadata, data: { ...configMap?.data, ...data } });
  return manifests;
}

/** Omits the fields that the API server and kubectl add. */
function toManifest(object: KubeObject & { status?: unknown }, namespace: string | undefined): Manifest {
  const { apiVersion, kind, metadata, ...fields } = object;
  const entries = Object.entries(metadata.annotations ?? {}).filter(([key]) => key !== LAST_APPLIED_ANNOTATION);
  const annotations = entries.length > 0 ? Object.fromEntries(entries) : undefined;
  delete fields.status;
  return {
    apiVersion,
    kind,
    metadata: { name: metadata.name, namespace, labels: metadata.labels, annotations },
    ...fields,
  };
}

function getManifestName({ apiVersion, kind, metadata }: Manifest): string {
  return getDisplayName({ apiVersion, kind, name: metadata.name, namespace: metadata.namespace });
}

/** The placeholder is not base64, so the API server rejects a redacted Secret. */
export function redactSecret(manifest: Manifest): Manifest {
  if (manifest.kind !== "Secret") return manifest;
  const keys = Object.keys({ ...manifest.data, ...manifest.stringData });
  return { ...manifest, stringData: undefined, data: Object.fromEntries(keys.map((key) => [key, REDACTED_SECRET])) };
}

/** Returns what the user must know or do to apply `manifests`. */
export function listApplyNotices(manifests: Manifest[]): string[] {
  const notices: string[] = [];
  const secrets = manifests.filter(({ kind }) => kind === "Secret").map(getManifestName);
  if (secrets.length > 0)
    notices.push(`The output contains the values of ${formatList(secrets)}. Do not commit it or write it to a log.`);
  const [config, files] = [CONFIG_LABEL, FILES_LABEL].map((label) =>
    manifests.find(({ metadata }) => metadata.labels?.[label]),
  );
  if (config && !config.metadata.namespace)
    notices.push(
      `HAProxy's controller must read ${getManifestName(config)} (--configmap). To print the settings under the name of the controller's own ConfigMap, pass --haproxy-configmap.`,
    );
  if (config && manifests.some(({ kind, metadata }) => kind === "Ingress" && !metadata.namespace))
    notices.push(
      "Apply the objects that have no namespace in the namespace that --namespace names, by default `default`.",
    );
  if (files)
    notices.push(
      `Run HAProxy's controller with --configmap-patternfiles=${files.metadata.namespace ?? "NAMESPACE"}/${files.metadata.name}.`,
    );
  return notices;
}
