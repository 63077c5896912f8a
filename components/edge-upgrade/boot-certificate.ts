// Step 2: rotates the boot certificate if it is invalid for the boot host, and restarts the services that read it.
import type { X509Certificate } from "node:crypto";
import { getIngressHosts } from "../../integrations/ingress-nginx/classes.ts";
import { formatExpiry, getSecretCertificates, validateForHost } from "../../integrations/tls/certificates.ts";
import type { DownloadResult } from "../../integrations/tls/download.ts";
import {
  CERTIFICATE,
  type Certificate,
  type DataObject,
  DEPLOYMENT,
  type Deployment,
  INGRESS,
  type Ingress,
  SECRET,
} from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  findStatusCondition,
  getDisplayName,
  getObjectRef,
  parseNamespacedName,
} from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { planRestart } from "../../operations/restart/plan.ts";
import { type Action, type ChangeAllowance, toObjectFields } from "../../reconciler/change.ts";
import {
  createNote,
  hasWork,
  mergePlans,
  type Plan,
  type PlanDiagnostic,
  postponePlan,
} from "../../reconciler/plan.ts";
import type { History, Step } from "../../reconciler/step.ts";
import { fetchBootFile, readBootSecret, SIGNER_FILE } from "./boot-files.ts";
import { observeProgress, type Progress } from "./observe.ts";
import type { Settings } from "./schema.ts";
import { isDkam, planKeyRotation } from "./secure-boot.ts";

type Observation = Progress & {
  secret?: DataObject;
  copy?: DataObject;
  backup?: DataObject;
  /** The cert-manager Certificate that issues `secret`. */
  certificate?: Certificate;
  ingressHosts: string[];
  deployments: Deployment[];
  /** The `db.der` that is served now. Read only while the upgrade runs. */
  signerFile?: DownloadResult;
};

const ROTATE_SCOPE = "rotate";
const RESTART_SCOPE = "restart";
const ENROLLMENT_WARNING = "devices have enrolled this certificate, and must enroll the new one";

export const bootCertificateStep: Step<Settings, Observation> = { observe, plan };

export async function observeRestartTargets(cache: ObjectCache, { restarts }: Settings): Promise<Deployment[]> {
  const lists = restarts.map(parseNamespacedName).map(async ({ namespace, name }) => {
    const deployments = await cache.list<Deployment>({ ...DEPLOYMENT, namespace });
    return deployments.filter(({ metadata, spec }) =>
      [metadata.name, spec.template.metadata?.labels?.["app.kubernetes.io/name"]].includes(name),
    );
  });
  return [...new Set((await Promise.all(lists)).flat())];
}

async function observe(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const { namespace, name } = parseNamespacedName(settings.bootSecret);
  const [progress, secret] = await Promise.all([observeProgress(cache, settings), readBootSecret(cache, settings)]);
  if (progress.phase === "ended") return { ...progress, secret, ingressHosts: [], deployments: [] };
  const [copy, backup, certificates, ingresses, deployments] = await Promise.all([
    cache.get<DataObject>({ ...SECRET, ...parseNamespacedName(settings.bootSecretCopy) }),
    secret && cache.get<DataObject>({ ...SECRET, namespace, name: getBackupName(secret) }),
    cache.list<Certificate>({ ...CERTIFICATE, namespace }),
    cache.list<Ingress>(INGRESS),
    observeRestartTargets(cache, settings),
  ]);
  const certificate = certificates.find(({ spec }) => spec?.secretName === name);
  const ingressHosts = ingresses.flatMap(getIngressHosts);
  const mayRestartDkam = progress.phase === "running" && deployments.some((target) => isDkam(target, settings));
  const signerFile = mayRestartDkam ? await fetchBootFile(cache, settings, SIGNER_FILE) : undefined;
  return { ...progress, secret, copy, backup, certificate, ingressHosts, deployments, signerFile };
}

function plan(settings: Settings, observation: Observation, history: History): Plan {
  const { phase, record, secret, now, deployments } = observation;
  const [leaf] = getSecretCertificates(secret, "tls.crt");
  const validationError = secret ? validateForHost(leaf, settings.bootHost, now) : "the Secret does not exist";
  if (phase === "ended") {
    const object = `Secret ${settings.bootSecret}`;
    const message = `${object} is invalid: ${validationError}. The upgrade has ended, so the Secret is not rotated.`;
    const hint = `Check clusterFqdn. To reissue the certificate, delete the Secret; ${ENROLLMENT_WARNING}.`;
    return mergePlans({
      diagnostics: validationError ? [createError("edge/certificate-invalid", message, hint, object)] : [],
    });
  }

  const secretPlan = mergePlans(
    validationError ? planRotation(settings, observation, validationError, history) : {},
    leaf && !validationError ? planCopy(settings, observation, leaf) : {},
  );
  // The token includes the fingerprint, so that a certificate that changes after the restart causes another restart.
  const token = `${phase === "running" ? record.startedAt : "pending"} ${leaf?.fingerprint256.replaceAll(":", "").slice(0, 12)}`;
  const reason = "once per upgrade, after the certificate and its copy are valid";
  const planTarget = (deployment: Deployment): Plan => {
    const restart = mergePlans(planRestart(deployment, token, reason));
    // A preview cannot know the token, so an approved plan binds no values.
    restart.actions = restart.actions.map((action) => ({ ...action, scope: RESTART_SCOPE, values: {} }));
    const signerFile = hasWork(secretPlan) ? undefined : observation.signerFile;
    return isDkam(deployment, settings) ? planKeyRotation(settings, restart, signerFile) : restart;
  };
  const restarts = mergePlans(...deployments.map(planTarget));
  const work = mergePlans(secretPlan, hasWork(secretPlan) ? postponePlan(restarts) : restarts);
  return mergePlans(phase === "running" ? work : postponePlan(work), { allowances: buildAllowances(settings) });
}

function buildAllowances({ bootSecret, bootHost, restarts }: Settings): ChangeAllowance[] {
  const rotation = {
    scope: ROTATE_SCOPE,
    text: `rotate Secret ${bootSecret} if it is invalid for ${bootHost} after the cutover; ${ENROLLMENT_WARNING}`,
    requiredAccess: [{ ...SECRET, ...parseNamespacedName(bootSecret), verb: "delete" }],
  };
  const text = `restart ${restarts.join(", ")} once for the certificate that results from the cutover`;
  return restarts.length > 0 ? [rotation, { scope: RESTART_SCOPE, text }] : [rotation];
}

function planCopy({ bootSecret }: Settings, { copy }: Observation, leaf: X509Certificate): Partial<Plan> {
  const object = `Secret ${bootSecret}`;
  const copied = Object.keys(copy?.data ?? {}).flatMap((key) => getSecretCertificates(copy, key));
  const isCopyOutdated = copy && !copied.some(({ raw }) => raw.equals(leaf.raw));
  const state = `not yet a copy of ${bootSecret}; the update can take ten minutes`;
  return {
    diagnostics: [createNote("keep", `${object}: valid for the boot host until ${formatExpiry(leaf)}`, object)],
    waits: isCopyOutdated ? [{ object: getDisplayName(copy), state }] : [],
  };
}

function planRotation(settings: Settings, observation: Observation, cause: string, history: History): Partial<Plan> {
  const { phase, secret, backup, certificate, ingressHosts } = observation;
  const object = `Secret ${settings.bootSecret}`;
  const hostError = checkBootHost(settings, ingressHosts);
  if (hostError) return { diagnostics: [hostError] };
  if (!secret) {
    const hint = `Issue the Secret, then run again. A rotation keeps the old certificate as ${object}-before-….`;
    const timeout = certificate ? undefined : { ms: settings.degradedTimeoutMs, hint };
    return { waits: [{ object, state: "not issued yet", timeout }] };
  }
  if (history.attempts.some(({ action }) => action.verb === "rotate" && action.uid !== secret.metadata.uid)) {
    const message = `${object} was rotated, and is still invalid: ${cause}.`;
    const hint = "Correct the issuer or clusterFqdn, then run again.";
    return { diagnostics: [createError("edge/certificate-invalid", message, hint, object)] };
  }

  const isIssuing = certificate && findStatusCondition(certificate, "Issuing")?.status === "True";
  const needsBackup = !certificate && !backup;
  const rotation: Action = {
    verb: "rotate",
    ...toObjectFields(secret),
    reason: `${cause}; ${ENROLLMENT_WARNING}`,
    scope: ROTATE_SCOPE,
    isDue: !isIssuing && !needsBackup,
    change: buildDeleteRequest(secret),
  };
  return {
    actions: needsBackup ? [buildBackupAction(secret), rotation] : [rotation],
    waits: isIssuing ? [{ object, state: "cert-manager is issuing the certificate" }] : [],
    diagnostics: phase === "running" && certificate ? checkRequestedNames(settings, certificate) : [],
  };
}

/** With a mistyped domain a valid certificate looks invalid, and rotating it would lock out every device. */
function checkBootHost({ bootHost, isHostDerived }: Settings, ingressHosts: string[]): PlanDiagnostic | undefined {
  const bootHosts = ingressHosts.filter((host) => host.startsWith("tinkerbell"));
  if (!isHostDerived || bootHosts.length === 0 || bootHosts.map(toWildcard).includes(toWildcard(bootHost)))
    return undefined;
  const message = `The boot host would be ${bootHost}, but this cluster serves ${formatList(bootHosts)}.`;
  return createError("edge/boot-host-mismatch", message, "Correct CLUSTER_FQDN (clusterFqdn), or set bootHost.");
}

function checkRequestedNames({ bootHost }: Settings, certificate: Certificate): PlanDiagnostic[] {
  const names = [...(certificate.spec?.dnsNames ?? []), certificate.spec?.commonName];
  if (names.includes(bootHost) || names.includes(toWildcard(bootHost))) return [];
  const object = getDisplayName(certificate);
  const message = `${object} does not request ${bootHost}, so a rotation would not fix the Secret.`;
  const error = createError("edge/boot-host-mismatch", message, "Add the host to the Certificate.", object);
  return [{ ...error, warningIf: "deferred" }];
}

function toWildcard(host: string): string {
  return `*${host.slice(host.indexOf("."))}`;
}

/** Without a cert-manager Certificate, the Secret may never be issued again. */
function buildBackupAction(secret: DataObject): Action {
  const ref = { ...getObjectRef(secret), name: getBackupName(secret) };
  const reason = "a backup of the old key, unless a cert-manager Certificate issues the new one";
  const change = buildCreateRequest(ref, { type: secret.type, data: secret.data });
  // `values` is empty, so that no digest of the private key is in a plan. The name identifies the source.
  return { verb: "write", object: getDisplayName(ref), reason, scope: ROTATE_SCOPE, values: {}, isDue: true, change };
}

function getBackupName({ metadata }: DataObject): string {
  return `${metadata.name}-before-${metadata.uid.slice(0, 8)}`;
}
