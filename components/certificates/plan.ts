import { hash } from "node:crypto";
import { resolve } from "node:path";
import { formatExpiry } from "../../integrations/tls/certificates.ts";
import type { DownloadResult } from "../../integrations/tls/download.ts";
import { checkDirectoryWritable, type FileSet } from "../../integrations/tls/output-directory.ts";
import { createError } from "../../lib/diagnostics.ts";
import type { Action } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { Observation } from "./observe.ts";
import type { DesiredFile, Settings } from "./schema.ts";

export interface CertificateReadyOutputs {
  /** The SHA-256 of the leaf certificate, in hexadecimal. */
  fingerprint: string;
  /** The end of the leaf certificate's validity, in RFC 3339 format. */
  expiresAt: string;
  /** The SHA-256 of each file, by name. */
  files: Record<string, string>;
}

/** `sha256` is the configured checksum, or else that of `body`. `error` includes a checksum mismatch. */
type FileState = DesiredFile & { body?: Buffer; error?: string; isTooLarge?: boolean };

const FILES_SCOPE = "certificate-files";

export function planCertificate(settings: Settings, observation: Observation): Plan<FileSet> {
  if ("wait" in observation)
    return mergePlans(planFiles(settings, observation, settings.files, false), { waits: [observation.wait] });
  const states = settings.files.map((file, index) => getFileState(file, observation.downloads[index]));
  const failures = states.map(({ displayUrl: object, error, isTooLarge }): Partial<Plan<FileSet>> => {
    if (!error) return {};
    const hint = "Check the file that the endpoint serves, or increase maxSize.";
    const sizeError = {
      ...createError("file/too-large", `${object}: ${error}.`, hint, object),
      warningIf: "deferred",
    } as const;
    return { waits: [{ object, state: error }], diagnostics: isTooLarge ? [sizeError] : [] };
  });
  if (states.some(({ error }) => error))
    return mergePlans(planFiles(settings, observation, states, false), ...failures);
  const outputs = {
    fingerprint: hash("sha256", observation.leaf.raw),
    expiresAt: formatExpiry(observation.leaf),
    files: Object.fromEntries(states.flatMap(({ name, sha256 }) => (sha256 ? [[name, sha256]] : []))),
  } satisfies CertificateReadyOutputs;
  return mergePlans(planFiles(settings, observation, states, true), { outputs });
}

function getFileState(file: DesiredFile, download: DownloadResult | undefined): FileState {
  if (!download?.body) return { ...file, ...download };
  const actual = hash("sha256", download.body);
  const { sha256 = actual } = file;
  const error = actual === sha256 ? undefined : `the SHA-256 is ${actual}, not ${sha256}`;
  return { ...file, sha256, body: download.body, error };
}

function planFiles(
  { directory, files: configuredFiles }: Settings,
  { directoryState }: Observation,
  files: FileState[],
  isVerified: boolean,
): Partial<Plan<FileSet>> {
  if (directory === undefined) return {};
  // An approved plan binds the checksums. Until they are known, the plan has an allowance instead of the write.
  const areChecksumsKnown = isVerified || configuredFiles.every(({ sha256 }) => sha256);
  const outdated = files.filter(({ name, sha256 }) => !sha256 || directoryState?.checksums[name] !== sha256);
  const bodies = outdated.flatMap(({ name, body }) => (isVerified && body ? [[name, body] as const] : []));
  const write: Action<FileSet> = {
    verb: "write",
    object: `the files in ${directory}`,
    reason: outdated.map(({ name, displayUrl }) => `${name} from ${displayUrl}`).join(", "),
    scope: FILES_SCOPE,
    values: Object.fromEntries(outdated.map(({ name, sha256 }) => [name, sha256])),
    isDue: isVerified,
    change: { directory, files: Object.fromEntries(bodies) },
  };
  const text = `download ${files.map(({ name }) => name).join(", ")} to ${directory} once the endpoint is verified`;
  return {
    actions: outdated.length > 0 && areChecksumsKnown ? [write] : [],
    diagnostics: outdated.length > 0 ? checkDirectoryWritable("directory", directory, directoryState) : [],
    allowances: [{ scope: FILES_SCOPE, text, isOnlyIfDeferred: areChecksumsKnown }],
    claims: files.map(({ name }) => `the file ${resolve(directory, name)}`),
  };
}
