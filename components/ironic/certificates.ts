import { isIP } from "node:net";
import { getSecretCertificates, parseCertificates, validateForHost } from "../../integrations/tls/certificates.ts";
import { validatePrivateKey } from "../../integrations/tls/validation.ts";
import { CERTIFICATE } from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { computeStatus } from "../../kubernetes/status/compute.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { type DesiredObject, getAppliedObject } from "./desired-object.ts";
import { getSecretText, type ObservedState } from "./observe.ts";
import { DEFAULT_OVN_ISSUER, type Settings } from "./schema.ts";
import type { TlsSource } from "./services.ts";

export interface DesiredCertificate extends DesiredObject {
  /** Why the Certificate's Secret cannot be used yet. */
  notReadyReason?: string;
}

/** `hosts` is empty while a Route has no host. */
export function buildCertificate(
  { namespace, tls }: Settings,
  observed: ObservedState,
  source: TlsSource,
  hosts: string[],
  { extraLabels = {}, issuer = tls[source.layer].issuer, usage = "server auth" } = {},
): DesiredCertificate {
  const { duration, renewBefore } = tls[source.layer];
  const { dnsNames = [], ipAddresses } = Object.groupBy([...new Set(hosts)].sort(), (name) =>
    isIP(name) ? "ipAddresses" : "dnsNames",
  );
  const name = source.certificateName;
  const secretName = `cert-${name}`;
  const labels = { "service-cert": "", ...extraLabels };
  const [host] = hosts;
  const desired: DesiredObject = {
    ref: { ...CERTIFICATE, namespace, name },
    live: observed.certificates[name],
    description: `for ${host ?? "the Route's host"}, from Issuer ${issuer}`,
    labels,
    spec: {
      secretName,
      secretTemplate: { labels: { ...labels, "backup.openstack.org/restore": "false" } },
      issuerRef: { group: "cert-manager.io", kind: "Issuer", name: issuer },
      dnsNames,
      ipAddresses,
      usages: ["key encipherment", "digital signature", usage],
      duration,
      renewBefore,
    },
    ...(!host && { blockedUntil: "the Route has a host", isIncomplete: true }),
  };
  const applied = getAppliedObject(desired);
  if (!applied || !host) return { ...desired, notReadyReason: "not issued yet" };
  // A Secret outlives its Certificate, so an existing Secret may be for other hosts.
  const secret = observed.secrets[secretName];
  const secretError = getSecretText(secret, "tls.key")
    ? validateForHost(getSecretCertificates(secret, "tls.crt")[0], host, observed.now)
    : "tls.key is missing";
  const notReadyReason = computeStatus(applied).message ?? (secretError && `Secret ${secretName}: ${secretError}`);
  return { ...desired, notReadyReason };
}

/** The client certificate with which the neutron agent connects to OVN, if the entry issues one. */
export function buildOvnCertificate(settings: Settings, observed: ObservedState): DesiredCertificate | undefined {
  if (!observed.ovnTls?.isIssued) return undefined;
  const host = `ironic.${settings.namespace}.svc`;
  const options = { issuer: settings.tls.ovnIssuer ?? DEFAULT_OVN_ISSUER, usage: "client auth" };
  return buildCertificate(settings, observed, observed.ovnTls, [host, `${host}.cluster.local`], options);
}

export function planCertificateWait({ ref, notReadyReason }: DesiredCertificate): Wait[] {
  return notReadyReason ? [{ object: getDisplayName(ref), state: notReadyReason }] : [];
}

/** Returns why the PEM texts are not a valid pair. A router stops serving a Route with an invalid pair. */
export function validateKeyPair(certificate: string, key: string): string | undefined {
  const [leaf] = parseCertificates(Buffer.from(certificate));
  return leaf ? validatePrivateKey(leaf, Buffer.from(key)) : "the certificate is not valid PEM";
}
