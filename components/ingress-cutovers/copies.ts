// Plans the converted copies that HAProxy serves while nginx runs, and the in-place conversions that replace them.
import { hash } from "node:crypto";
import { ORIGINAL_ANNOTATION } from "../../integrations/haproxy/conversion/ingresses.ts";
import { HAPROXY_PREFIX } from "../../integrations/haproxy/conversion/prefixes.ts";
import { COPY_LABEL, isCopy } from "../../integrations/haproxy/routing.ts";
import { INGRESS, type Ingress } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  buildPatchRequest,
  getDisplayName,
  type MergePatch,
  type ObjectRef,
} from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { createMergePatch } from "../../lib/field-path.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { decodeOwner, encodeOwner, isOwnedBy } from "../../reconciler/ownership.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { ConvertedIngress, CutoverContext } from "./context.ts";
import type { Settings } from "./schema.ts";

export const COPY_SCOPE = "copies";
const OWNER_ANNOTATION = "pulumi-runbooks/owner";
/** external-dns skips an Ingress on which this annotation names another controller. */
export const EXTERNAL_DNS_ANNOTATIONS = { "external-dns.alpha.kubernetes.io/controller": "pulumi-runbooks" };
const MAX_NAME_LENGTH = 253;
const MAX_DUE_WRITES = 100;

export function isOwnCopy({ entry, stack }: Settings, ingress: Ingress): boolean {
  const annotation = ingress.metadata.annotations?.[OWNER_ANNOTATION];
  const recorded = annotation && isCopy(ingress) ? decodeOwner(annotation) : undefined;
  // State from an older release has no stack name.
  return isOwnedBy({ entry, stack: stack ?? recorded?.stack }, recorded);
}

export function buildCopyDeletion(copy: Ingress, reason: string, isDue = true): Action {
  const change = buildDeleteRequest(copy);
  return { verb: "delete", ...toObjectFields(copy), reason, scope: COPY_SCOPE, isDue, change };
}

function getCopyRef({ haproxyClass }: Settings, { metadata }: Ingress): ObjectRef {
  const fullName = `${metadata.name}-${haproxyClass}`;
  const name = fullName.length > MAX_NAME_LENGTH ? `copy-${hash("sha1", fullName)}` : fullName;
  return { ...INGRESS, namespace: metadata.namespace, name };
}

/** Creates and updates the copies, and deletes each copy whose original no longer has nginx's class. */
export function planCopies(context: CutoverContext): Plan {
  const { settings, routing, convertedIngresses } = context;
  const liveIngresses = new Map(routing.cluster.ingresses.map((ingress) => [getDisplayName(ingress), ingress]));
  const getCopyName = ({ ingress }: ConvertedIngress): string => getDisplayName(getCopyRef(settings, ingress));
  // Once the originals are converted in place, only those that cannot be patched need a copy.
  const isConverting = context.isRetiring && (context.activeRetirement || !context.hasRemainingResources);
  const writes = convertedIngresses
    .filter(({ manager }) => manager || !isConverting)
    .map((original) => planCopy(settings, original, liveIngresses.get(getCopyName(original))));
  const desiredNames = new Set(convertedIngresses.map(getCopyName));
  const deletions = routing.cluster.ingresses
    .filter((ingress) => isOwnCopy(settings, ingress) && !desiredNames.has(getDisplayName(ingress)))
    .map((copy) => buildCopyDeletion(copy, "the original no longer needs a copy"));
  return mergePlans(...writes, { actions: deletions });
}

/** Adopts a `live` copy of another entry, as after a rename. */
function planCopy(settings: Settings, original: ConvertedIngress, live: Ingress | undefined): Partial<Plan> {
  const ref = getCopyRef(settings, original.ingress);
  const object = getDisplayName(ref);
  if (live && !isCopy(live)) {
    const message = `${object} exists, and is not a copy of ${original.object}.`;
    return { diagnostics: [createError("ingress/copy-name-conflict", message, "Rename either Ingress.", object)] };
  }
  const desired = buildCopy(settings, original);
  const patch = live ? createMergePatch(getManagedFields(settings, live), desired) : desired;
  if (Object.keys(patch).length === 0) return {};
  const change = live ? buildPatchRequest(live, patch) : buildCreateRequest(ref, desired);
  const reason = `a copy of ${original.object} for HAProxy`;
  return { actions: [{ verb: "write", object, reason, isDue: true, change, ...getWriteFields(original) }] };
}

/** Only HAProxy's annotations are copied, so that cert-manager, Argo CD and Helm ignore the copy. */
function buildCopy(settings: Settings, { ingress, converted }: ConvertedIngress): MergePatch {
  const annotations = {
    ...pickAnnotations(converted),
    ...EXTERNAL_DNS_ANNOTATIONS,
    [OWNER_ANNOTATION]: encodeOwner(settings),
  };
  // Deleting an Ingress must take it offline, so the garbage collector deletes the copy too.
  const ownerReferences = [{ ...INGRESS, name: ingress.metadata.name, uid: ingress.metadata.uid }];
  const labels = { [COPY_LABEL]: settings.haproxyClass };
  return { metadata: { labels, annotations, ownerReferences }, spec: converted.spec };
}

/** The fields of the live `copy` that `buildCopy` sets. */
function getManagedFields(settings: Settings, copy: Ingress): Record<string, unknown> {
  const { labels, ownerReferences } = copy.metadata;
  const annotations = pickAnnotations(copy, ...Object.keys(EXTERNAL_DNS_ANNOTATIONS), OWNER_ANNOTATION);
  // An older form of the owner annotation is not a difference.
  if (isOwnCopy(settings, copy)) annotations[OWNER_ANNOTATION] = encodeOwner(settings);
  const metadata = { labels: { [COPY_LABEL]: labels?.[COPY_LABEL] }, annotations, ownerReferences };
  return { metadata, spec: copy.spec };
}

/** Picks the annotations under HAProxy's prefix, and `extraKeys`. */
function pickAnnotations({ metadata }: Ingress, ...extraKeys: string[]): Record<string, string> {
  const annotations = Object.entries(metadata.annotations ?? {});
  return Object.fromEntries(annotations.filter(([key]) => key.startsWith(HAPROXY_PREFIX) || extraKeys.includes(key)));
}

/** An approved plan binds the annotations as a single value, so that a dropped protection is a difference. */
function getWriteFields({ converted }: ConvertedIngress): Partial<Action> {
  const values = { spec: converted.spec, annotations: pickAnnotations(converted) };
  return { values, scope: COPY_SCOPE, mayBeDenied: true };
}

/** Adds the in-place conversions of a retirement to `copies`, and limits the number of due writes. */
export function planIngressWrites(
  context: CutoverContext,
  copies: Plan,
  isHAProxyReady: boolean,
  areDependenciesWritten: boolean,
): Plan {
  const { settings, isRetiring } = context;
  const isConversionDue =
    areDependenciesWritten &&
    (context.activeRetirement !== undefined || (!context.hasRemainingResources && isHAProxyReady));
  const unmanaged = context.convertedIngresses.filter(({ manager }) => !manager);
  const conversions = unmanaged.map((original) => buildConversion(original, isConversionDue));
  const actions = isRetiring
    ? [...copies.actions, ...conversions, ...listFutureDeletions(context, copies)]
    : copies.actions;
  const dueActions = new Set(actions.filter(({ isDue }) => isDue).slice(0, MAX_DUE_WRITES));
  // The conversion depends on the controller's version, which only its workload shows.
  const isVersionKnown = context.routing.haproxy.workloads.length > 0 || settings.controllerVersion !== undefined;
  const cause = isVersionKnown ? "that earlier entries change" : "for the version of HAProxy that is installed";
  const text = `${isRetiring ? "copy and convert" : "copy"} the Ingresses of class ${settings.nginxClass} ${cause}`;
  return {
    ...copies,
    actions: actions.map((action) => ({ ...action, isDue: dueActions.has(action) })),
    allowances: [...copies.allowances, { scope: COPY_SCOPE, text, isOnlyIfDeferred: isVersionKnown }],
  };
}

/** The deletions that `planCopies` makes once the retirement has converted or deleted the originals. None is due yet. */
function listFutureDeletions({ settings, routing, convertedIngresses }: CutoverContext, copies: Plan): Action[] {
  const ownCopies = routing.cluster.ingresses.filter((ingress) => isOwnCopy(settings, ingress));
  const liveCopies = new Map(ownCopies.map((copy) => [getDisplayName(copy), copy]));
  const plannedNames = new Set(copies.actions.map(({ object }) => object));
  return convertedIngresses.flatMap((original): Action | [] => {
    if (original.manager && !original.isRetired) return [];
    const ref = getCopyRef(settings, original.ingress);
    const [object, reason] = [getDisplayName(ref), `${original.object} needs no copy after the retirement`];
    const liveCopy = liveCopies.get(object);
    if (liveCopy) return buildCopyDeletion(liveCopy, reason, false);
    if (!plannedNames.has(object)) return [];
    return { verb: "delete", object, reason, isDue: false, change: { verb: "delete", ref, body: {} } };
  });
}

export function createIngressPatch(from: Ingress, to: Ingress): MergePatch {
  const pickAnnotationsAndSpec = ({ metadata: { annotations = {} }, spec }: Ingress): MergePatch => ({
    metadata: { annotations },
    spec,
  });
  return createMergePatch(pickAnnotationsAndSpec(from), pickAnnotationsAndSpec(to));
}

function buildConversion(original: ConvertedIngress, isDue: boolean): Action {
  const { ingress, converted } = original;
  const setOriginalAnnotation = (patch: MergePatch, value: string | null): MergePatch => ({
    ...patch,
    metadata: { annotations: { ...patch.metadata?.annotations, [ORIGINAL_ANNOTATION]: value } },
  });
  const revertPatch = JSON.stringify(setOriginalAnnotation(createIngressPatch(converted, ingress), null));
  const change = buildPatchRequest(ingress, setOriginalAnnotation(createIngressPatch(ingress, converted), revertPatch));
  const reason = "convert the class and the annotations to HAProxy's";
  return { verb: "patch", ...toObjectFields(ingress), reason, isDue, change, ...getWriteFields(original) };
}
