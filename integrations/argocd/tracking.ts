// Argo CD's resource tracking: the annotation or label that names the Application that owns an object.
import { getApiGroup, type KubeObject } from "../../kubernetes/objects.ts";

const TRACKING_ANNOTATION = "argocd.argoproj.io/tracking-id";
const ARGO_INSTANCE_LABEL = "argocd.argoproj.io/instance";
const DEFAULT_INSTANCE_LABEL = "app.kubernetes.io/instance";

/** Undefined if `object` has no tracking id. `isCopied`: the id names another object, from which it was copied. */
function parseTrackingId(object: KubeObject): { instance: string; isCopied: boolean } | undefined {
  const { annotations, namespace, name } = object.metadata;
  const [instance, groupKind, path = ""] = annotations?.[TRACKING_ANNOTATION]?.split(/:(.*?):(.*)/s) ?? [];
  if (instance === undefined) return undefined;
  // The id of a cluster-scoped object contains the destination's namespace.
  const isSameName = namespace ? path === `${namespace}/${name}` : path.endsWith(`/${name}`);
  return { instance, isCopied: !isSameName || groupKind !== `${getApiGroup(object)}/${object.kind}` };
}

/** The instance name of the Application that tracks `object` by annotation. */
export function getTrackingIdOwner(object: KubeObject): string | undefined {
  const id = parseTrackingId(object);
  return id?.isCopied ? undefined : id?.instance;
}

/** The instance name of the owning Application, or a description of another owner that matches no Application. */
export function getTrackedOwner(object: KubeObject): string | undefined {
  const id = parseTrackingId(object);
  if (id) return id.isCopied ? `a copy from ${id.instance}` : id.instance;
  const { annotations = {}, labels = {} } = object.metadata;
  // Charts set the default label too, so that label cannot distinguish a Helm release from an Application.
  const release = annotations["meta.helm.sh/release-name"];
  if (release !== undefined && labels[ARGO_INSTANCE_LABEL] === undefined) return `Helm release ${release}`;
  return [labels[ARGO_INSTANCE_LABEL], labels[DEFAULT_INSTANCE_LABEL]].find(Boolean);
}

/** An Application outside Argo CD's own namespace has the instance name `namespace_name`. */
function getInstanceNames({ namespace, name }: { namespace?: string; name: string }): string[] {
  return [name, `${namespace}_${name}`];
}

/** The name, without the namespace, of each Application for which `isTrackedBy` can be true. */
export function getTrackedApplicationName(object: KubeObject): string | undefined {
  return /^(?:[a-z\d-]+_)?([a-z\d.-]+)$/.exec(getTrackedOwner(object) ?? "")?.[1];
}

export function isTrackedBy(object: KubeObject, app: { namespace?: string; name: string }): boolean {
  const owner = getTrackedOwner(object);
  return owner !== undefined && getInstanceNames(app).includes(owner);
}

/** Indexes `apps` by instance name, so that looking up an object's owners takes constant time. */
export function createOwnerLookup<App extends KubeObject>(apps: Iterable<App>): (object: KubeObject) => App[] {
  const appsByName = new Map<string | undefined, App[]>();
  for (const app of apps) for (const name of getInstanceNames(app.metadata)) appsByName.getOrInsert(name, []).push(app);
  return (object) => appsByName.get(getTrackedOwner(object)) ?? [];
}
