// Declares one @pulumi/kubernetes resource for each object of a `manifests` entry.
import { hash } from "node:crypto";
import { parseSection } from "../../config/schema.ts";
import { getApiGroup, getNamespacedName, LAST_APPLIED_ANNOTATION } from "../../kubernetes/objects.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import type { ClusterComponent } from "../../pulumi/cluster.ts";
import { createKubernetesProvider, declareDeletionGuard } from "../../pulumi/kubernetes-provider.ts";
import * as pulumi from "../../pulumi/sdk.ts";
import type { UpstreamResult } from "../../pulumi/upstream-packages.ts";
import { type DeclaredObject, readObjects } from "./objects.ts";
import { isProtected } from "./protection.ts";
import { manifestsSchema } from "./schema.ts";

/** These are created first, because the entry's other objects may require them. */
const PREREQUISITE_KINDS = ["Namespace", "CustomResourceDefinition"];
const SECRET_FIELDS = ["data", "stringData"];

/** The classes of @pulumi/kubernetes only set the type token, and exist only for built-in kinds. */
class KubernetesObject extends pulumi.CustomResource {}

export async function declare(
  cluster: ClusterComponent,
  args: unknown,
  isSecret: boolean,
  options: pulumi.CustomResourceOptions,
  entry: string,
): Promise<UpstreamResult> {
  const settings = parseSection(entry, manifestsSchema, args);
  const objects = await readObjects(entry, settings);
  const { namespace } = settings;
  // The provider would otherwise update a ConfigMap or a Secret by deleting and recreating it.
  const providerArgs = { namespace, enableConfigMapMutable: true, enableSecretMutable: true };
  const provider = cluster.handle.sharedProviders.getOrInsertComputed(
    namespace ? `manifests-${namespace}` : "manifests",
    (name) => createKubernetesProvider(name, cluster, providerArgs),
  );
  const timeout = `${toMilliseconds(settings.timeout)}ms`;

  // A resource is named after its object and has no parent, so that renaming the entry recreates nothing.
  const declareObject = (object: DeclaredObject, prerequisites: pulumi.Resource[]): pulumi.CustomResource => {
    const { ref } = object;
    const type = `kubernetes:${getApiGroup(ref) ? "" : "core/"}${ref.apiVersion}:${ref.kind}`;
    return new KubernetesObject(type, getNamespacedName(ref), buildResourceInputs(object, isSecret), {
      ...options,
      provider,
      protect: isProtected(ref, settings, options.retainOnDelete),
      dependsOn: [options.dependsOn as pulumi.Resource, ...prerequisites],
      additionalSecretOutputs: ref.kind === "Secret" ? SECRET_FIELDS : [],
      customTimeouts: { create: timeout, update: timeout, delete: timeout },
    });
  };
  const isPrerequisite = ({ ref }: DeclaredObject): boolean => PREREQUISITE_KINDS.includes(ref.kind);
  const prerequisites = objects.filter(isPrerequisite).map((object) => declareObject(object, []));
  const others = objects
    .filter((object) => !isPrerequisite(object))
    .map((object) => declareObject(object, prerequisites));
  const resources = [...prerequisites, ...others];
  declareDeletionGuard(entry, cluster, resources, options.retainOnDelete);
  return { revision: pulumi.all(resources.map(({ id }) => id)).apply(() => hash("sha256", JSON.stringify(objects))) };
}

/** Pulumi does not report where in a section a secret is, so every field that could contain it is marked as secret. */
export function buildResourceInputs({ manifest, isInline }: DeclaredObject, isSecretEntry: boolean): pulumi.Inputs {
  const { apiVersion, kind, metadata, ...fields } = manifest;
  const mayContainSecret = isSecretEntry && isInline;
  // The output of `kubectl get` can repeat a Secret's data in this annotation.
  const hasDataCopy = kind === "Secret" && LAST_APPLIED_ANNOTATION in Object(metadata.annotations);
  const secretMetadata = mayContainSecret ? ["annotations", "labels"] : hasDataCopy ? ["annotations"] : [];
  const secretFields = mayContainSecret ? Object.keys(fields) : kind === "Secret" ? SECRET_FIELDS : [];
  return { apiVersion, kind, metadata: markSecrets(metadata, secretMetadata), ...markSecrets(fields, secretFields) };
}

function markSecrets(values: object, secretKeys: string[]): pulumi.Inputs {
  return Object.fromEntries(
    Object.entries(values).map(([key, value]) => [key, secretKeys.includes(key) ? pulumi.secret(value) : value]),
  );
}
