// A webhook is ready when it admits a dry run. A dry run that no webhook intercepts also succeeds, so the probe first
// checks the webhook's rules and selectors.
import { matchesRequest } from "../../integrations/admission-webhooks/rules.ts";
import type { ApiError } from "../../kubernetes/api-error.ts";
import { isStableBuiltInApi } from "../../kubernetes/discovery.ts";
import { MUTATING_WEBHOOKS, NAMESPACE, VALIDATING_WEBHOOKS, type Webhook } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildCreateRequest, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { matchesLabelSelector } from "../../kubernetes/selector.ts";
import { createError } from "../../lib/diagnostics.ts";
import { toSingleLine } from "../../lib/text.ts";
import { createDeferrableError, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { WebhookProbe } from "./resolve.ts";

/** Either why no dry run was sent, or the webhooks that intercept the dry run and its error. */
export type ProbeResult = { skipReason: string } | { webhooks: Webhook[]; error?: ApiError };

/** The kinds that configure admission without a webhook. */
const ADMISSION_KIND_PATTERN = /^(Namespace|ResourceQuota|LimitRange|\w+AdmissionPolicy(Binding)?)$/;

export async function observeProbe(probe: WebhookProbe, cache: ObjectCache): Promise<ProbeResult> {
  const { configuration, ref, manifest } = probe;
  const [kind, ...lists] = await Promise.all([
    cache.findKind(ref.kind, ref.apiVersion),
    ...[VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS].map((configurationKind) =>
      cache.list<KubeObject & { webhooks?: Webhook[] }>({ ...configurationKind, name: configuration }),
    ),
  ]);
  const configurations = lists.flat();
  if (configurations.length === 0) return { skipReason: "the webhook configuration does not exist" };
  if (!kind) return { skipReason: `the cluster does not serve ${ref.kind}` };
  const namespace = kind.isNamespaced ? (ref.namespace ?? "default") : undefined;
  const namespaceObject = namespace === undefined ? undefined : await cache.get({ ...NAMESPACE, name: namespace });
  if (namespace && !namespaceObject) return { skipReason: `Namespace ${namespace} does not exist` };

  const labels = manifest.metadata?.labels as Record<string, string> | undefined;
  const namespaceLabels =
    kind.kind === NAMESPACE.kind
      ? { ...labels, "kubernetes.io/metadata.name": ref.name }
      : namespaceObject?.metadata.labels;
  const webhooks = configurations
    .flatMap((object) => object.webhooks ?? [])
    .filter((webhook) => matchesRequest(webhook, { ...kind, apiVersion: ref.apiVersion }, "CREATE"))
    .filter(({ objectSelector }) => matchesLabelSelector(objectSelector, labels))
    .filter(({ namespaceSelector }) => !namespaceLabels || matchesLabelSelector(namespaceSelector, namespaceLabels));
  if (webhooks.length === 0) return { skipReason: `no webhook intercepts the creation of ${getDisplayName(ref)}` };
  const { error } = await cache.dryRun(buildCreateRequest({ ...ref, kind: kind.kind, namespace }, manifest));
  return { webhooks, error };
}

export function planProbe(probe: WebhookProbe, result: ProbeResult): Partial<Plan> {
  const object = `webhook ${probe.configuration}`;
  if ("skipReason" in result) return { waits: [{ object, state: result.skipReason }] };
  const { webhooks, error } = result;
  const denyingWebhook = error?.denyingWebhook;
  if (probe.acceptDenial && webhooks.some(({ name }) => name === denyingWebhook)) return {};
  if (!denyingWebhook && webhooks.every(isSkippable))
    return probe.acceptDenial
      ? { waits: [{ object, state: "the dry run was not denied" }] }
      : { diagnostics: [buildSkippableError(object, webhooks)] };
  // AlreadyExists is reported by the storage layer, so the request has passed admission.
  if (!error || (error.status === 409 && !error.webhook)) return {};

  const state = probe.redactsValues
    ? `the dry run returned status ${error.status}${error.webhook ? ` from ${error.webhook}` : ""}`
    : error.reason;
  if (denyingWebhook || error.isTransient || error.status === 404) return { waits: [{ object, state }] };
  return { diagnostics: [buildDryRunError(probe, object, error, state)] };
}

/** The API server admits a request if such a webhook is down, or if one of its CEL `matchConditions` is false. */
function isSkippable({ failurePolicy, matchConditions }: Webhook): boolean {
  return failurePolicy === "Ignore" || Boolean(matchConditions?.length);
}

function buildSkippableError(object: string, webhooks: Webhook[]): PlanDiagnostic {
  const isFailOpen = webhooks.every(({ failurePolicy }) => failurePolicy === "Ignore");
  const message = `The ${object} has ${isFailOpen ? "failurePolicy Ignore" : "matchConditions"}, so a dry run can succeed while the webhook is down.`;
  const hint = "Wait for the webhook's Deployment, or set acceptDenial with an object that the webhook denies.";
  return createDeferrableError("gate/webhook-skippable", message, hint, object);
}

function buildDryRunError({ ref }: WebhookProbe, object: string, error: ApiError, reason: string): PlanDiagnostic {
  const message = `The dry run for the ${object} failed: ${toSingleLine(reason)}`;
  if (error.isRbacDenied) {
    const hint = "Run up with an identity that may create the object.";
    return { ...createError("rbac/forbidden", message, hint, object), warningIf: "readOnly" };
  }
  return {
    ...createError("gate/probe-rejected", message, "Correct the object.", object),
    // No predecessor changes the schema of a built-in kind.
    warningIf: error.isDenial || !isStableBuiltInApi(ref.apiVersion) ? "deferred" : undefined,
    isResolvedBy: error.isDenial ? (write) => ADMISSION_KIND_PATTERN.test(write.ref.kind) : undefined,
  };
}
