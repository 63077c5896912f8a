// An `ObjectReader` over manifest files, for an audit without a cluster.
import { stat } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { type ManifestFile, readManifestFile } from "../../kubernetes/manifest-file.ts";
import { getApiGroup, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { createError, createWarning, type Diagnostic, RunbookError } from "../../lib/diagnostics.ts";
import { expandHome } from "../../lib/home.ts";
import type { ObjectReader } from "./controllers.ts";
import { readManifestDirectory } from "./manifest-directory.ts";

/** A key of `metadata` if the manifest had no namespace, so that the converted manifest omits it too. */
export const DEFAULTED_NAMESPACE = Symbol("defaulted namespace");

const scalar = z.union([z.string(), z.number(), z.boolean()]).transform(String);
const stringMap = z.record(z.string(), scalar).optional();
const stringList = z.array(scalar).optional();
const metadata = { name: scalar, namespace: scalar.optional(), labels: stringMap, annotations: stringMap };
const buildObject = (shape: z.ZodRawShape): z.ZodType => z.looseObject(shape).optional();
const buildList = (shape: z.ZodRawShape = {}): z.ZodType => z.array(z.looseObject(shape)).optional();
const podSpec = buildObject({ containers: buildList({ command: stringList, args: stringList }) });
const workload = { spec: z.looseObject({ template: z.looseObject({ spec: podSpec }) }) };
const data = { data: stringMap, stringData: stringMap };
const issuer = { spec: buildObject({ acme: buildObject({ solvers: buildList() }) }) };
const http = buildObject({ paths: z.array(z.looseObject({ path: z.string().optional() })) });

/** The fields that the audit reads, by `group/kind`. Other kinds are skipped. */
const SHAPES: Record<string, z.ZodRawShape> = {
  "networking.k8s.io/Ingress": {
    spec: z.looseObject({
      tls: buildList({ hosts: stringList }),
      rules: buildList({ host: z.string().optional(), http }),
    }),
  },
  "networking.k8s.io/IngressClass": {},
  "apps/Deployment": workload,
  "apps/DaemonSet": workload,
  "/Service": {
    spec: buildObject({ ports: buildList(), loadBalancerSourceRanges: stringList, externalIPs: stringList }),
  },
  "/ConfigMap": data,
  "/Secret": data,
  "cert-manager.io/Issuer": issuer,
  "cert-manager.io/ClusterIssuer": issuer,
};
const SCHEMAS = new Map<string, z.ZodType>(
  Object.entries(SHAPES).map(([key, shape]) => [key, z.looseObject({ metadata: z.looseObject(metadata), ...shape })]),
);
/** Skipping a mistyped Ingress would pass the audit. The Ingress kinds of OpenShift and Knative do not match. */
const INGRESS_LIKE = /^(.*k8s.*|\s*extensions|)\/\W*ingress(es)?\W*$/i;

export interface ManifestReader extends ObjectReader {
  /** Warnings about skipped files, and about Ingresses that have several definitions. */
  diagnostics: Diagnostic[];
}

/** Each of `paths` is a file, a directory, or `-` for standard input. */
export async function readManifests(paths: string[], defaultNamespace = "default"): Promise<ManifestReader> {
  const definitions = new Map<string, { object: KubeObject; path: string }[]>();
  const diagnostics: Diagnostic[] = [];
  let manifestCount = 0;
  const readFile = async (path: string): Promise<void> => {
    const file = await readManifestFile(path);
    for (const object of parseObjects(file, defaultNamespace)) {
      const others = definitions.getOrInsert(getDisplayName(object), []);
      if (others.some((other) => isDeepStrictEqual(other.object, object))) continue;
      if (object.kind === "Ingress" && others[0])
        diagnostics.push(createDuplicateWarning(object, others[0].path, path));
      others.push({ object, path });
    }
    manifestCount += file.manifests.length;
  };
  for (const path of paths) {
    const stats = path === "-" ? undefined : await stat(expandHome(path)).catch(() => undefined);
    if (stats?.isDirectory()) diagnostics.push(...(await readManifestDirectory(expandHome(path), readFile)));
    else await readFile(path);
  }
  // An earlier command of a pipeline may have failed.
  if (manifestCount === 0) {
    const hint = "Check the files, or the command that prints them.";
    const error = createError("ingress/empty-input", "The input contains no Kubernetes object.", hint);
    throw new RunbookError(...diagnostics, error);
  }

  const objects = [...definitions.values()].flat().map(({ object }) => object);
  const byKind = Map.groupBy(objects, ({ kind }) => kind);
  const byName = new Map(objects.map((object) => [getDisplayName(object), [object]]));
  const list = <T extends KubeObject>({ name, ...query }: ObjectQuery): Promise<T[]> => {
    const matches = name === undefined ? byKind.get(query.kind) : byName.get(getDisplayName({ ...query, name }));
    return Promise.resolve((matches ?? []) as T[]);
  };
  return { list, isPartial: true, diagnostics };
}

/** Returns the objects of the kinds that the audit reads. */
function parseObjects({ manifests, throwFileError }: ManifestFile, defaultNamespace: string): KubeObject[] {
  return manifests.flatMap(({ manifest, location }) => {
    const { apiVersion, kind } = manifest;
    const groupKind = `${getApiGroup(manifest)}/${kind}`;
    const isIngress = apiVersion === "networking.k8s.io/v1" && kind === "Ingress";
    if (!isIngress && INGRESS_LIKE.test(groupKind.normalize("NFKC"))) {
      const cause = `has apiVersion "${apiVersion}" and kind "${kind}" in ${location}, which no cluster serves`;
      throwFileError(cause, "Use apiVersion networking.k8s.io/v1 and kind Ingress.");
    }
    const result = SCHEMAS.get(groupKind)?.safeParse(manifest);
    const issue = result?.error?.issues[0];
    if (issue) throwFileError(`has a malformed ${kind} in ${location}: ${issue.path.join(".")}: ${issue.message}`);
    return result ? applyServerDefaults(result.data as KubeObject, defaultNamespace) : [];
  });
}

function createDuplicateWarning(ingress: KubeObject, firstPath: string, secondPath: string): Diagnostic {
  const object = getDisplayName(ingress);
  const message = `${object} has different definitions in ${firstPath} and in ${secondPath}.`;
  return createWarning("ingress/duplicate-input", message, "Pass the files of one cluster at a time.", object);
}

function applyServerDefaults(
  manifest: KubeObject & { data?: object; stringData?: Record<string, string> },
  namespace: string,
): KubeObject {
  for (const [key, text] of Object.entries(manifest.stringData ?? {}))
    manifest.data = { ...manifest.data, [key]: Buffer.from(text).toString("base64") };
  if (!manifest.metadata.namespace && !["IngressClass", "ClusterIssuer"].includes(manifest.kind))
    Object.assign(manifest.metadata, { namespace, [DEFAULTED_NAMESPACE]: true });
  return manifest;
}
