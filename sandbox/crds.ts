// The CRDs of a scenario: upstream CRDs from the directory RUNBOOKS_CRDS if available, and schemaless CRDs otherwise.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import { getApiGroup, type Kind } from "../kubernetes/objects.ts";
import { buildSchemalessCrd, type Manifest } from "./manifests.ts";

export interface CustomKind extends Kind {
  plural: string;
  scope: "Namespaced" | "Cluster";
}

export const HAS_REAL_CRDS = Boolean(process.env.RUNBOOKS_CRDS);

/** Upstream CRDs are in files named `GROUP_PLURAL.yaml`. A schemaless CRD gets a status subresource, like an operator's. */
export function loadCrds(kinds: CustomKind[]): Manifest[] {
  return kinds.map((kind) => {
    const file = join(process.env.RUNBOOKS_CRDS ?? "", `${getApiGroup(kind)}_${kind.plural}.yaml`);
    return HAS_REAL_CRDS && existsSync(file)
      ? (loadAll(readFileSync(file, "utf8")).find(Boolean) as Manifest)
      : buildSchemalessCrd(kind, kind.plural, kind.scope, { subresources: { status: {} } });
  });
}
