// The objects that a conversion adds beside an Ingress.
import { createHash } from "node:crypto";
import type { DataObject, Ingress } from "../../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../../kubernetes/objects.ts";
import { GENERATED_LABEL } from "../services.ts";

/** The name has no dot, because the controller splits its identifiers there. */
export function getGeneratedName({ metadata: { namespace, name } }: Ingress, suffix: string): string {
  const digest = createHash("sha256").update(`${namespace}/${name}`).digest("hex").slice(0, 8);
  return `${name.slice(0, 40).replaceAll(".", "-")}-${digest}-${suffix}`;
}

export function buildMetadata(
  ingress: Ingress,
  suffix: string,
  annotations?: Record<string, string>,
): KubeObject["metadata"] {
  const { namespace } = ingress.metadata;
  const labels = { [GENERATED_LABEL]: "true" };
  return {
    namespace,
    name: getGeneratedName(ingress, suffix),
    labels,
    ...(annotations && { annotations }),
  } as unknown as KubeObject["metadata"];
}

/** The values of `data` are base64. */
export function buildSecret(ingress: Ingress, suffix: string, data: Record<string, string>): DataObject {
  return { apiVersion: "v1", kind: "Secret", metadata: buildMetadata(ingress, suffix), type: "Opaque", data };
}

/** `name` or `namespace/name`. */
export const OBJECT_REFERENCE = /^([a-z0-9-]+\/)?[a-z0-9.-]+$/;
