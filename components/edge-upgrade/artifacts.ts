// Step 3: verifies the files that DKAM serves, writes them to `artifactsDir`, and records the end of the upgrade.
import { hash, type X509Certificate } from "node:crypto";
import { join } from "node:path";
import { formatExpiry, parseCertificates } from "../../integrations/tls/certificates.ts";
import type { DownloadResult } from "../../integrations/tls/download.ts";
import {
  checkDirectoryWritable,
  type DirectoryState,
  type FileSet,
  inspectDirectory,
  writeFiles,
} from "../../integrations/tls/output-directory.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { WriteRequest } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import type { Action } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import type { Step } from "../../reconciler/step.ts";
import { validateSignedImage } from "./authenticode.ts";
import { observeRestartTargets } from "./boot-certificate.ts";
import {
  type BootFile,
  CERTIFICATE_FILE,
  fetchBootFile,
  getBootFileUrl,
  getTrustedCertificates,
  IMAGE_FILE,
  readBootSecret,
  SIGNER_FILE,
} from "./boot-files.ts";
import { observeProgress, type Progress } from "./observe.ts";
import { buildEndRecordAction } from "./record.ts";
import type { EdgeUpgradeOutputs, Settings } from "./schema.ts";
import { isDkam, observeDkamRestart, parseSigner, validateSigner } from "./secure-boot.ts";

type Observation = Progress & {
  trusted: X509Certificate[];
  downloads: { file: BootFile; result: DownloadResult; validationError?: string }[];
  directory?: DirectoryState;
};

/** `files` and `checksums` are keyed by file name. */
type VerifiedFiles = { files: Record<string, Buffer>; checksums: Record<string, string>; outputs: EdgeUpgradeOutputs };

const WRITE_SCOPE = "write-artifacts";
const FILE_NAMES = [CERTIFICATE_FILE.name, SIGNER_FILE.name, IMAGE_FILE.name];

export const artifactsStep: Step<Settings, Observation, FileSet> = {
  observe,
  plan,
  apply: writeFiles,
  onDestroy: "the files in artifactsDir are kept",
};

async function observe(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const [progress, secret] = await Promise.all([observeProgress(cache, settings), readBootSecret(cache, settings)]);
  const { phase, record, now } = progress;
  const fetchFile = async (file: BootFile): Promise<DownloadResult> =>
    phase === "pending" ? { error: "DKAM builds the file after its restart" } : fetchBootFile(cache, settings, file);
  const observeRestart = async (): ReturnType<typeof observeDkamRestart> => {
    const deployments = (await observeRestartTargets(cache, settings)).filter((target) => isDkam(target, settings));
    return observeDkamRestart(cache, deployments, record?.startedAt ?? toKubernetesTimestamp(now));
  };
  const [certificate, signerFile, image, restart, directory] = await Promise.all([
    fetchFile(CERTIFICATE_FILE),
    fetchFile(SIGNER_FILE),
    fetchFile(IMAGE_FILE),
    // The pods are also read before the upgrade, so that a missing permission fails the preflight.
    phase === "ended" ? undefined : observeRestart(),
    settings.artifactsDir === undefined ? undefined : inspectDirectory(settings.artifactsDir, FILE_NAMES),
  ]);
  const trusted = getTrustedCertificates(secret);
  const signer = signerFile.body && parseSigner(signerFile.body);
  const certificateError = certificate.body && validateCertificateFile(certificate.body, trusted);
  const imageError = image.body && signer && (await validateSignedImage(image.body, signer));
  const downloads = [
    { file: CERTIFICATE_FILE, result: certificate, validationError: certificateError },
    { file: SIGNER_FILE, result: signerFile, validationError: validateSigner(signer, restart) },
    { file: IMAGE_FILE, result: image, validationError: imageError },
  ];
  return { ...progress, trusted, downloads, directory };
}

function plan(settings: Settings, observation: Observation): Plan<WriteRequest | FileSet> {
  const { phase, record, now } = observation;
  const verification = planVerification(settings, observation);
  const verified = verification.waits.length === 0 ? getVerifiedFiles(observation) : undefined;
  const writes = mergePlans(planWrites(settings, observation, verified));
  const isDue = phase === "running" && verified !== undefined && writes.actions.length === 0;
  const recordAction = { ...buildEndRecordAction(settings.targetEnv, record, toKubernetesTimestamp(now)), isDue };
  return mergePlans<WriteRequest | FileSet>(verification, writes, {
    actions: phase === "ended" ? [] : [recordAction],
    outputs: verified && { ...verified.outputs },
  });
}

/** A wait for each file that is not valid yet. */
function planVerification(settings: Settings, { phase, downloads }: Observation): Plan {
  const hint = `Check the boot host. If ${settings.bootSecret} was renewed, restart DKAM. Then run again.`;
  const timeout = phase === "ended" ? { ms: settings.degradedTimeoutMs, hint } : undefined;
  const plans = downloads.map(({ file, result, validationError }): Partial<Plan> => {
    const object = getBootFileUrl(settings, file);
    const state = result.error ?? validationError;
    const waits = state ? [{ object, state, timeout }] : [];
    if (!result.isTooLarge) return { waits };
    const message = `${file.name} was rejected: ${result.error}.`;
    return { waits, diagnostics: [createError("file/too-large", message, "Check the boot host.", object)] };
  });
  return mergePlans(...plans);
}

function getVerifiedFiles({ downloads, trusted: [leaf] }: Observation): VerifiedFiles | undefined {
  const [certificate, signer, image] = downloads.map(({ result }) => result.body);
  if (!certificate || !signer || !image || !leaf) return undefined;
  const files = { [CERTIFICATE_FILE.name]: certificate, [SIGNER_FILE.name]: signer, [IMAGE_FILE.name]: image };
  const outputs = {
    certificateSha256: hash("sha256", certificate),
    secureBootCertificateSha256: hash("sha256", signer),
    imageSha256: hash("sha256", image),
    certificateExpiresAt: formatExpiry(leaf),
  };
  const checksums = Object.fromEntries(Object.entries(files).map(([name, body]) => [name, hash("sha256", body)]));
  return { files, checksums, outputs };
}

function planWrites(settings: Settings, observation: Observation, verified?: VerifiedFiles): Partial<Plan<FileSet>> {
  const { artifactsDir } = settings;
  const { phase, directory } = observation;
  if (artifactsDir === undefined || !directory) return {};
  const text = `write the three files that DKAM builds to ${artifactsDir}, once they are verified`;
  const allowances = phase === "ended" && verified ? [] : [{ scope: WRITE_SCOPE, text }];
  if (verified && FILE_NAMES.every((name) => directory.checksums[name] === verified.checksums[name]))
    return { allowances };
  const action: Action<FileSet> = {
    verb: "write",
    object: FILE_NAMES.map((name) => join(artifactsDir, name)).join(", "),
    reason: "downloaded from DKAM, and verified against the cluster's Secret",
    scope: WRITE_SCOPE,
    values: verified?.checksums,
    isDue: verified !== undefined,
    change: { directory: artifactsDir, files: verified?.files ?? {} },
  };
  const diagnostics = checkDirectoryWritable("artifactsDir", artifactsDir, directory);
  return { actions: [action], allowances, diagnostics };
}

/** Operators enroll this file in firmware, so it must contain the Secret's leaf, and no certificate from elsewhere. */
function validateCertificateFile(body: Buffer, trusted: X509Certificate[]): string | undefined {
  const served = parseCertificates(body).map(({ fingerprint256 }) => fingerprint256);
  if (served.length === 0) return "not a certificate";
  const expected = trusted.map(({ fingerprint256 }) => fingerprint256);
  const isExpected =
    served.some((digest) => digest === expected[0]) && served.every((digest) => expected.includes(digest));
  return isExpected ? undefined : "not the certificate in the cluster's Secret";
}
