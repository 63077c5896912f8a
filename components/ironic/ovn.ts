// The neutron agent's connection to OVN. A current ironic-operator requires it if the cluster serves OVNDBClusters.
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getKindSchema, lookUpPath } from "../../kubernetes/openapi.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { IRONIC, OVN_DB_CLUSTER } from "./api.ts";
import type { Settings } from "./schema.ts";
import type { TlsSource } from "./services.ts";

export const OVN_CERTIFICATE_NAME = "ironic-ovndbs";
export const OVN_SECRET_PATH = ["ironicNeutronAgent", "tls", "ovn", "secretName"];

/** The CRD has the certificate's field since the release of ironic-operator that connects to OVN. */
export async function isOvnRequired({ template, namespace }: Settings, cache: ObjectCache): Promise<boolean> {
  if (template.ironicNeutronAgent.replicas === 0) return false;
  const schema = await getKindSchema(cache.client, IRONIC);
  if (!schema || lookUpPath(schema, ["spec", ...OVN_SECRET_PATH]).type !== "string") return false;
  return (await cache.isServed({ ...OVN_DB_CLUSTER, namespace }).catch(ignoreForbidden)) ?? true;
}

/** The source of the agent's client certificate. As upstream, one is issued only with pod TLS. */
export function resolveOvnTls({ template, tls }: Settings): TlsSource {
  const issuedName = tls.podLevel.enabled ? `cert-${OVN_CERTIFICATE_NAME}` : undefined;
  const secretName = (getFieldValue(template, OVN_SECRET_PATH) as string | undefined) ?? issuedName;
  const isIssued = issuedName !== undefined && secretName === issuedName;
  return { secretName, isIssued, certificateName: OVN_CERTIFICATE_NAME, layer: "podLevel" };
}
