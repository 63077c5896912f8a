import { CONFIG_MAP, DAEMON_SET, type DataObject, DEPLOYMENT, SECRET, STATEFUL_SET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { Kind, ObjectRef } from "../../kubernetes/objects.ts";
import type { Workload } from "../../kubernetes/status/rollout.ts";
import type { RestartSpec } from "./schema.ts";

export interface RestartObservation {
  workloads: Workload[];
  /** The Secrets, then the ConfigMaps, each sorted by name. The order is part of the stored hash. */
  sources: (DataObject & { binaryData?: object })[];
  missingRefs: ObjectRef[];
}

export async function observeRestarts(spec: RestartSpec, cache: ObjectCache): Promise<RestartObservation> {
  const buildRefs = (kind: Kind, names: string[]): ObjectRef[] =>
    [...new Set(names)].toSorted().map((name) => ({ ...kind, namespace: spec.namespace, name }));
  const refs = [
    ...buildRefs(DEPLOYMENT, spec.deployments),
    ...buildRefs(STATEFUL_SET, spec.statefulSets),
    ...buildRefs(DAEMON_SET, spec.daemonSets),
    ...buildRefs(SECRET, spec.secrets),
    ...buildRefs(CONFIG_MAP, spec.configMaps),
  ];
  const objects = await Promise.all(refs.map((ref) => cache.get<Workload | DataObject>(ref)));
  // A Secret or a ConfigMap has no `spec`.
  const existing = objects.filter((object) => object !== undefined);
  return {
    workloads: existing.filter((object) => "spec" in object),
    sources: existing.filter((object) => !("spec" in object)),
    missingRefs: refs.filter((_, index) => !objects[index]),
  };
}
