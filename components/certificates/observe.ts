// Verifies the Certificate, its Secret and the endpoint, and downloads the files. A failed stage skips the later ones.
import assert from "node:assert";
import { X509Certificate } from "node:crypto";
import { getCACertificates } from "node:tls";
import { getSecretCertificates, parseCertificates } from "../../integrations/tls/certificates.ts";
import {
  downloadFile,
  type DownloadResult,
  fetchCertificateChain,
  type TlsEndpoint,
} from "../../integrations/tls/download.ts";
import { type DirectoryState, inspectDirectory } from "../../integrations/tls/output-directory.ts";
import { isIssuedBy, validateChain, validateNames, validatePrivateKey } from "../../integrations/tls/validation.ts";
import { CERTIFICATE, type DataObject, decodeSecretValue, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, isTerminating, type ObjectRef, parseNamespacedName } from "../../kubernetes/objects.ts";
import { computeStatus, type ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import type { Wait } from "../../reconciler/plan.ts";
import type { Settings } from "./schema.ts";

type Certificate = ObjectWithStatus<{ secretName?: string; dnsNames?: string[]; ipAddresses?: string[] }>;

/** `downloads` is in the order of `Settings.files`. */
type Verification = { leaf: X509Certificate; downloads: DownloadResult[] } | { wait: Wait };

export type Observation = Verification & { directoryState?: DirectoryState };

type Trust = Pick<TlsEndpoint, "trusted" | "expected">;

const MAX_REQUEUE_MS = 3_600_000;
/** Every plan needs Node's CAs, and `getCACertificates` returns the same array until they change. */
const parseNodeCas = memoizeByIdentity((pems: string[]) => pems.map((pem) => new X509Certificate(pem)));

export async function observeCertificate(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const { directory, files, url } = settings;
  const names = url ? [...settings.names, getHost(url)] : settings.names;
  const fileNames = files.map(({ name }) => name);
  const [verification, directoryState] = await Promise.all([
    verifySource({ ...settings, names }, cache),
    directory === undefined ? undefined : inspectDirectory(directory, fileNames),
  ]);
  return { ...verification, directoryState };
}

async function verifySource(settings: Settings, cache: ObjectCache): Promise<Verification> {
  if (settings.secret) return verifySecret(settings, cache, { ...SECRET, ...parseNamespacedName(settings.secret) });
  if (!settings.certificate) return verifyEndpoint(settings, cache, { trusted: getTrustedCertificates(settings) });
  const ref = { ...CERTIFICATE, ...parseNamespacedName(settings.certificate) };
  const certificate = await cache.get<Certificate>(ref);
  if (!certificate) return buildWait(ref, (await cache.isServed(ref)) ? "not found" : "the CRD is not installed");
  const { secretName, dnsNames = [], ipAddresses = [] } = certificate.spec ?? {};
  const { message } = computeStatus(certificate);
  if (message || !secretName) return buildWait(ref, message ?? "spec.secretName is not set");
  const names = [...settings.names, ...dnsNames, ...ipAddresses];
  return verifySecret({ ...settings, names }, cache, { ...SECRET, namespace: ref.namespace, name: secretName });
}

async function verifySecret(settings: Settings, cache: ObjectCache, ref: ObjectRef): Promise<Verification> {
  const secret = await cache.get<DataObject>(ref);
  if (!secret || isTerminating(secret)) return buildWait(ref, secret ? "terminating" : "not found");
  const [leaf, ...issuers] = getSecretCertificates(secret, "tls.crt");
  if (!leaf) return buildWait(ref, "tls.crt is missing or unreadable");
  const [trusted, now] = [getTrustedCertificates(settings, secret), cache.now()];
  const failure =
    validatePrivateKey(leaf, decodeSecretValue(secret, "tls.key")) ??
    validateNames(leaf, settings.names) ??
    validateChain([leaf, ...issuers], trusted, now, settings.minRemainingMs);
  if (failure) {
    // No watch event occurs when a certificate becomes valid.
    const delays = [leaf, ...issuers, ...trusted].map(({ validFromDate }) => validFromDate.getTime() - now);
    return buildWait(ref, failure, Math.max(10, Math.min(...delays.filter((ms) => ms > -1000), MAX_REQUEUE_MS)));
  }
  return settings.url ? verifyEndpoint(settings, cache, { trusted, expected: leaf }) : { leaf, downloads: [] };
}

async function verifyEndpoint(settings: Settings, cache: ObjectCache, trust: Trust): Promise<Verification> {
  const { url, address, names, minRemainingMs } = settings;
  assert(url, "resolveSettings requires url if certificate and secret are not set");
  const endpoint = { host: getHost(url), port: Number(new URL(url).port || 443), address, ...trust };
  const chain = await cache.poll(getPollKey(endpoint), (signal) => fetchCertificateChain(endpoint, signal));
  if ("error" in chain) return { wait: { object: url, state: chain.error } };
  const [leaf] = chain;
  const failure = validateNames(leaf, names) ?? validateChain(chain, trust.trusted, cache.now(), minRemainingMs);
  if (failure) return { wait: { object: url, state: failure } };

  const pinned = { ...endpoint, expected: leaf };
  const downloads = settings.files.map(({ path, maxBytes }) =>
    cache.poll(`${path} ${maxBytes} ${getPollKey(pinned)}`, (signal) => downloadFile(pinned, path, maxBytes, signal)),
  );
  return { leaf, downloads: await Promise.all(downloads) };
}

/** Entries share the cache, so the key includes the certificates that an entry trusts. */
function getPollKey({ trusted, expected, ...location }: TlsEndpoint): string {
  return JSON.stringify([location, [expected, ...trusted].map((certificate) => certificate?.fingerprint256)]);
}

function getHost(url: string): string {
  return new URL(url).hostname.replace(/^\[|\]$/g, "");
}

function getTrustedCertificates({ caPem = "" }: Settings, secret?: DataObject): X509Certificate[] {
  const sources = [
    parseCertificates(Buffer.from(caPem)),
    getSecretCertificates(secret, "ca.crt"),
    getSecretCertificates(secret, "tls.crt").filter((certificate) => isIssuedBy(certificate, certificate)),
  ];
  return sources.find(({ length }) => length > 0) ?? parseNodeCas(getCACertificates());
}

function buildWait(ref: ObjectRef, state: string, requeueAfterMs?: number): Verification {
  return { wait: { object: getDisplayName(ref), state, requeueAfterMs } };
}
