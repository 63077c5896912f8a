// DKAM generates a Secure Boot key at every start, and serves the previous key's files until its build is done.
import { hash, X509Certificate } from "node:crypto";
import type { DownloadResult } from "../../integrations/tls/download.ts";
import { type Deployment, POD } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { isTerminating, type KubeObject, type MergePatch, parseNamespacedName } from "../../kubernetes/objects.ts";
import { mergePlans, type Plan, postponePlan } from "../../reconciler/plan.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import { BOOT_HOST_HINT, getBootFileUrl, SIGNER_FILE } from "./boot-files.ts";
import type { Settings } from "./schema.ts";

export interface DkamRestart {
  /** By the clock of DKAM's node, which also dates the key. */
  startedAt: number;
  /** The SHA-256 of each `db.der` that was served at the time of a restart. */
  previousDigests: string[];
}

const KEY_ENROLLMENT_WARNING = "devices that use Secure Boot must enroll the new db.der";

const PREVIOUS_DIGEST_ANNOTATION = "pulumi-runbooks/previous-db-der";

/** A renamed DKAM is recognized by its volume with the copy of the boot certificate. */
export function isDkam({ metadata, spec }: Deployment, { bootSecretCopy }: Settings): boolean {
  const template = spec.template as { spec?: { volumes?: { secret?: { secretName?: string } }[] } };
  const { name } = parseNamespacedName(bootSecretCopy);
  const hasVolume = template.spec?.volumes?.some(({ secret }) => secret?.secretName === name) ?? false;
  return hasVolume || [metadata.name, spec.template.metadata?.labels?.["app.kubernetes.io/name"]].includes("dkam");
}

/**
 * Extends the plan of DKAM's restart. The restart's own write stores the digest of `served`, so a crash cannot lose it.
 * `served` is undefined if the restart cannot be due yet.
 */
export function planKeyRotation(settings: Settings, restart: Plan, served: DownloadResult | undefined): Plan {
  const digest = served?.body ? hash("sha256", served.body) : null;
  const actions = restart.actions.map((action) => {
    const body = action.change.body as { metadata?: MergePatch };
    const metadata = { ...body.metadata, annotations: { [PREVIOUS_DIGEST_ANNOTATION]: digest } };
    const reason = `DKAM generates a key at every start; ${KEY_ENROLLMENT_WARNING}`;
    const rotation = { verb: "rotate", object: "Secure Boot key", reason, scope: action.scope, values: {} } as const;
    return { ...action, implies: [rotation], change: { ...action.change, body: { ...body, metadata } } };
  });
  const plan = { ...restart, actions };
  if (actions.length === 0 || served?.error === undefined || served.status === 404) return plan;
  const state = `cannot be downloaded before DKAM's restart: ${served.error}`;
  const timeout = { ms: settings.degradedTimeoutMs, hint: BOOT_HOST_HINT };
  return mergePlans(postponePlan(plan), { waits: [{ object: getBootFileUrl(settings, SIGNER_FILE), state, timeout }] });
}

/** Uses the oldest pod since `upgradeStartedAt`. Undefined if `deployments`, which are DKAM's, is empty. */
export async function observeDkamRestart(
  cache: ObjectCache,
  deployments: Deployment[],
  upgradeStartedAt: string,
): Promise<DkamRestart | undefined> {
  if (deployments.length === 0) return undefined;
  const lists = deployments.map(({ metadata: { namespace }, spec }) =>
    cache.list<KubeObject & { status?: { startTime?: string } }>({
      ...POD,
      namespace,
      labels: spec.selector.matchLabels,
    }),
  );
  const [startTime = upgradeStartedAt] = (await Promise.all(lists))
    .flat()
    .filter((pod) => !isTerminating(pod) && pod.metadata.creationTimestamp >= upgradeStartedAt)
    .map(({ metadata, status }) => status?.startTime ?? metadata.creationTimestamp)
    .toSorted();
  const previousDigests = deployments.flatMap(
    ({ metadata }) => metadata.annotations?.[PREVIOUS_DIGEST_ANNOTATION] ?? [],
  );
  return { startedAt: Date.parse(startTime), previousDigests };
}

/** Undefined unless `der` is exactly one certificate in DER format, which is what firmware enrolls. */
export function parseSigner(der: Buffer): X509Certificate | undefined {
  try {
    const certificate = new X509Certificate(der);
    return certificate.raw.equals(der) ? certificate : undefined;
  } catch {
    return undefined;
  }
}

/** Returns an error message, unless the restarted DKAM has generated `signer`. */
export function validateSigner(signer: X509Certificate | undefined, restart?: DkamRestart): string | undefined {
  if (!signer) return "not a certificate in DER format";
  if (restart?.previousDigests.includes(hash("sha256", signer.raw))) return "unchanged since before DKAM's restart";
  // A pod that was still building at the restart can publish another key while it is being replaced.
  const generatedAt = signer.validFromDate.getTime();
  if (!restart || generatedAt >= restart.startedAt) return undefined;
  return `the key was generated at ${toKubernetesTimestamp(generatedAt)}, before DKAM's restart`;
}
