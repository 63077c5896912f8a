// Handles the Ingresses that already have HAProxy's class: converted by this release, by an earlier one, or by hand.
import type { Ingress } from "../../../kubernetes/kinds.ts";
import { getDisplayName } from "../../../kubernetes/objects.ts";
import { parseJson } from "../../../lib/json.ts";
import { isPlainObject } from "../../../lib/plain-object.ts";
import { getNginxAnnotations } from "../../ingress-nginx/annotations.ts";
import { CLASS_ANNOTATION } from "../../ingress-nginx/classes.ts";
import { HEADER_ANNOTATION, SNIPPET_ANNOTATION } from "./converted-ingress.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";
import * as prefixes from "./prefixes.ts";
import { listRoutes, type Route } from "./servers.ts";
import { hasBlock } from "./snippet-block.ts";

/** On an Ingress that was converted in place: the merge patch that reverts the conversion. */
export const ORIGINAL_ANNOTATION = "pulumi-runbooks/original";

/** The protective annotations of nginx, and the HAProxy annotations of which any one replaces each. */
const REPLACEMENTS: [RegExp, string[]][] = [
  [/^(white|allow)list-source-range$/, ["allow-list", "whitelist"]],
  [/^denylist-source-range$/, ["deny-list", "blacklist"]],
  [/^auth-type$/, ["auth-type"]],
  [/^ssl-passthrough$/, ["ssl-passthrough"]],
  [/^proxy-ssl-secret$/, ["server-crt", "server-ca"]],
  [/^proxy-ssl-verify$/, ["server-ca"]],
  [/^(permanent|temporal)-redirect$/, ["request-redirect"]],
  [/^(auth-(url|tls-secret)|(configuration|server|modsecurity)-snippet|enable-(modsecurity|owasp-core-rules))$/, []],
];

export type OwnedRoute = Route & { ingress: Ingress };

export function hasConvertedRules(ingress: Ingress): boolean {
  const haproxy = prefixes.getHAProxyAnnotations(ingress);
  return hasBlock(haproxy[SNIPPET_ANNOTATION]) || /^X-Runbooks-/m.test(haproxy[HEADER_ANNOTATION] ?? "");
}

function applyMergePatch(target: unknown, patch: unknown): unknown {
  if (!isPlainObject(patch)) return patch;
  const fields = new Map(Object.entries(isPlainObject(target) ? target : {}));
  for (const [key, value] of Object.entries(patch))
    if (value === null) fields.delete(key);
    else fields.set(key, applyMergePatch(fields.get(key), value));
  return Object.fromEntries(fields);
}

/** The original of an Ingress that this release converted in place. It still determines the rules of its siblings. */
export function restoreOriginal(ingress: Ingress): Ingress | undefined {
  const text = ingress.metadata.annotations?.[ORIGINAL_ANNOTATION];
  const patch = text !== undefined && hasConvertedRules(ingress) ? parseJson(text) : undefined;
  if (!isPlainObject(patch)) return undefined;
  const { metadata, spec } = applyMergePatch(ingress, patch) as Partial<Ingress>;
  // The annotation may have been edited, and must not rename the Ingress.
  const annotations = Object.entries(metadata?.annotations ?? {}).map(([key, value]) => [key, String(value)] as const);
  if (!Array.isArray(spec?.rules ?? [])) return undefined;
  return { ...ingress, metadata: { ...ingress.metadata, annotations: Object.fromEntries(annotations) }, spec };
}

/** Whether `ingress` made nginx match its hosts' paths as regexes, until an earlier release converted it. */
export function enabledRegex({ metadata }: Ingress): boolean {
  return /\/(use-regex":"true|rewrite-target")/.test(metadata.annotations?.[ORIGINAL_ANNOTATION] ?? "");
}

/** The protective nginx annotations of `original` that HAProxy would not enforce if it served `served`. */
export function listLostProtections(original: Ingress, served: Ingress): string[] {
  const haproxy = prefixes.getHAProxyAnnotations(served);
  return Object.entries(getNginxAnnotations(original)).flatMap(([key, value]) => {
    const [, replacements] = REPLACEMENTS.find(([pattern]) => pattern.test(key)) ?? [];
    const isLost = replacements && !/^(false|f|0|off)$/i.test(value) && !replacements.some((name) => haproxy[name]);
    return isLost ? key : [];
  });
}

/** The class of `ingress` was changed at its source, possibly without converting its annotations. */
export function* checkMigratedIngress(ingress: Ingress, hasCopy: boolean): Generator<ConversionFinding> {
  if (!hasConvertedRules(ingress)) {
    for (const key of listLostProtections(ingress, ingress))
      yield createFinding(key, "unprotected", "the Ingress has HAProxy's class, which ignores this annotation");
    const hasRegex = listRoutes(ingress).some(({ path }) => /[()[\]{}|*+?^$\\]/.test(path.path ?? ""));
    if (hasRegex && Object.keys(getNginxAnnotations(ingress)).length > 0)
      yield createFinding(
        "use-regex",
        "offline",
        "the Ingress has HAProxy's class, which matches regex paths literally",
      );
  }
  if (hasCopy && !ingress.spec?.ingressClassName)
    yield createFinding(CLASS_ANNOTATION, "offline", "HAProxy needs spec.ingressClassName once the copy is deleted");
  yield* prefixes.checkDuplicateAnnotations(ingress);
}

function hasSameService(first: OwnedRoute, second: OwnedRoute): boolean {
  const [a, b] = [first, second].map(
    ({ ingress, path }) => `${ingress.metadata.namespace}/${path.backend?.service?.name}`,
  );
  return a === b && first.ingress.metadata.name !== second.ingress.metadata.name;
}

/** An earlier release converted protections to annotations that match the raw path, and kept `spec.defaultBackend`. */
export function* checkEarlierConversion(
  ingress: Ingress,
  foreignRoutes: Map<string, OwnedRoute[]>,
): Generator<ConversionFinding> {
  if (!ingress.metadata.annotations?.[ORIGINAL_ANNOTATION] || hasConvertedRules(ingress)) return;
  const nextStep = `to convert it again, apply the merge patch in its annotation ${ORIGINAL_ANNOTATION} and repeat the run`;
  const haproxy = prefixes.getHAProxyAnnotations(ingress);
  const protections = ["allow-list", "deny-list", "auth-type"].filter((name) => haproxy[name]);
  if (protections.length === 0) return;
  if (ingress.spec?.defaultBackend)
    yield createFinding(
      "default-backend",
      "unprotected",
      `HAProxy serves spec.defaultBackend to every host, without the protection; ${nextStep}`,
    );
  const isOpen = (sibling: Ingress): boolean =>
    protections.some((name) => prefixes.getHAProxyAnnotations(sibling)[name] !== haproxy[name]);
  const sibling = listRoutes(ingress)
    .flatMap(
      (route) => foreignRoutes.get(route.host)?.filter((other) => hasSameService({ ...route, ingress }, other)) ?? [],
    )
    .find((other) => isOpen(other.ingress));
  if (sibling)
    yield createFinding(
      "normalization",
      "unprotected",
      `a path with // or %XX reaches the same backend through ${getDisplayName(sibling.ingress)}; ${nextStep}`,
    );
}

/** Omitting a protected route does not block its requests if one of `listWiderRoutes` has the same backend. */
export function checkFallThrough(
  ingress: Ingress,
  listWiderRoutes: (host: string) => OwnedRoute[],
): ConversionFinding[] {
  for (const route of listRoutes(ingress)) {
    const { path = "/" } = route.path;
    const mayCover = ({ path: wider }: Route): boolean =>
      /[()[\]{}|*+?^$\\]/.test(path) || (wider.pathType !== "Exact" && path.startsWith(wider.path ?? "/"));
    const widerRoute = listWiderRoutes(route.host).find(
      (other) =>
        hasSameService({ ...route, ingress }, other) &&
        mayCover(other) &&
        listLostProtections(ingress, other.ingress).length > 0,
    );
    if (!widerRoute) continue;
    const reason = `requests for ${JSON.stringify(path)} would reach the same backend through ${getDisplayName(widerRoute.ingress)}`;
    return [createFinding("fall-through", "unprotected", reason)];
  }
  return [];
}
