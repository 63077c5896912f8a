import assert from "node:assert";
import type { Client } from "../kubernetes/client.ts";
import type { Kind } from "../kubernetes/objects.ts";
import { waitUntil } from "./processes.ts";

export interface Manifest extends Kind {
  metadata: { name: string; namespace?: string; [field: string]: unknown };
  [field: string]: unknown;
}

/** `path` is `namespace/name`, or only the name. */
export function buildManifest(
  kind: Kind,
  path: string,
  { metadata, ...fields }: { metadata?: object; [field: string]: unknown } = {},
): Manifest {
  const [name = "", namespace] = path.split("/").toReversed();
  return { ...kind, metadata: { name, namespace, ...metadata }, ...fields };
}

export async function createObjects(client: Client, ...manifests: Manifest[]): Promise<void> {
  for (const body of manifests) {
    await client.write({
      verb: "create",
      ref: { apiVersion: body.apiVersion, kind: body.kind, ...body.metadata },
      body,
    });
  }
}

/** Installs CRDs, and waits until they are served. */
export async function installCrds(client: Client, ...crds: Manifest[]): Promise<void> {
  await createObjects(client, ...crds);
  for (const crd of crds) {
    const { group, names, versions } = crd.spec as { group: string; names: Kind; versions: { name: string }[] };
    const version = versions.at(-1);
    assert(version, `CRD ${crd.metadata.name} has no versions.`);
    const kind = { apiVersion: `${group}/${version.name}`, kind: names.kind };
    await waitUntil(`${names.kind} is served`, async () => (await client.list(kind)).resourceVersion);
  }
}

/** A CRD that accepts any fields. Argo CD and the runbooks need only the kind. */
export function buildSchemalessCrd(
  { apiVersion, kind }: Kind,
  plural: string,
  scope: "Namespaced" | "Cluster",
  versionFields: object = {},
): Manifest {
  const [group, version] = apiVersion.split("/");
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return buildManifest(
    { apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" },
    `${plural}.${group}`,
    {
      spec: {
        group,
        scope,
        names: { kind, plural },
        versions: [{ name: version, served: true, storage: true, schema, ...versionFields }],
      },
    },
  );
}
