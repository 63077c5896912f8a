// A converted Ingress is not converted again, so this reports the later changes that its rules do not follow.
import { type Ingress, SERVICE } from "../../../kubernetes/kinds.ts";
import { getNginxAnnotations, NGINX_PREFIX } from "../../ingress-nginx/annotations.ts";
import { HEADER_ANNOTATION, SNIPPET_ANNOTATION } from "./converted-ingress.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";
import { buildGuardHeader } from "./frontend.ts";
import { hasConvertedRules, listLostProtections, restoreOriginal } from "./migrated.ts";
import { getHAProxyAnnotations } from "./prefixes.ts";
import { getUserListSeparator } from "./rules/basic-auth.ts";
import { listRoutes } from "./servers.ts";
import type { Environment } from "./sources.ts";
import { supportsSnippets } from "./without-snippets.ts";

const NEXT_STEP = "restore the original Ingress and convert it again";
const GENERATED_SERVICE = /^runbooks-(gate-)?[\da-f]{12}$/;
/** The name of a user list is a namespace, a separator, and the name of a generated Ingress. */
const USER_LIST_REFERENCE = /http_auth\(([\w-]+-[\da-f]{8}-users)\)/g;

/** The names of the user lists that `ingresses` may define, with `-` as their separator. */
export function listUserListNames(ingresses: Ingress[]): Set<string> {
  return new Set(ingresses.map(({ metadata }) => `${metadata.namespace}-${metadata.name}`));
}

/** `userListNames` is undefined if the input may lack objects of the cluster. */
export function* checkStaleConversion(
  ingress: Ingress,
  { controllerVersion, getObject }: Environment,
  userListNames: Set<string> | undefined,
): Generator<ConversionFinding> {
  if (!hasConvertedRules(ingress)) return;
  for (const key of listAddedProtections(ingress))
    yield createFinding(key, "unprotected", `HAProxy ignores this annotation, which was not converted; ${NEXT_STEP}`);
  // `kubectl apply` keeps a field that another client wrote.
  if (ingress.spec?.defaultBackend) {
    const reason = "HAProxy serves spec.defaultBackend to every host, without the converted rules; remove the field";
    yield createFinding("default-backend", "unprotected", reason);
  }

  const snippet = getHAProxyAnnotations(ingress)[SNIPPET_ANNOTATION] ?? "";
  const userLists = [...new Set(Array.from(snippet.matchAll(USER_LIST_REFERENCE), ([, name = ""]) => name))];
  const hasOtherSeparator = (name: string): boolean =>
    name.includes("_") !== (getUserListSeparator(controllerVersion) === "_");
  if (!supportsSnippets(controllerVersion)) {
    const reason = `controller ${controllerVersion} has no config snippets, which the converted rules need; use 3.2`;
    yield createFinding("controller-version", "offline", reason);
  } else if (controllerVersion && userLists.some(hasOtherSeparator)) {
    const reason = `controller ${controllerVersion} gives the user list another name, and may reject every update; ${NEXT_STEP}`;
    yield createFinding("controller-version", "offline", reason);
  }

  const { namespace } = ingress.metadata;
  const serviceNames = new Set(listRoutes(ingress).flatMap(({ path }) => path.backend?.service?.name ?? []));
  for (const name of serviceNames)
    if (GENERATED_SERVICE.test(name) && !getObject({ ...SERVICE, namespace, name }))
      yield createFinding("generated", "offline", `the generated Service ${name} is missing; ${NEXT_STEP}`);
  for (const name of userLists) {
    if (userListNames?.has(name.replace("_", "-")) ?? true) continue;
    const reason = `the generated Ingress of the user list ${name} is missing, so the controller may reject every update; ${NEXT_STEP}`;
    yield createFinding("generated", "offline", reason);
  }
}

/** Without a record of the original, a guard means that the protections may have been converted. */
function listAddedProtections(ingress: Ingress): string[] {
  const keys = listLostProtections(ingress, ingress);
  if (keys.length === 0) return [];
  const original = restoreOriginal(omitNginxAnnotations(ingress));
  const isGuarded = getHAProxyAnnotations(ingress)[HEADER_ANNOTATION]?.includes(buildGuardHeader("always"));
  if (!original && isGuarded) return [];
  const current = getNginxAnnotations(ingress);
  const converted = original ? getNginxAnnotations(original) : {};
  return keys.filter((key) => current[key] !== converted[key]);
}

function omitNginxAnnotations(ingress: Ingress): Ingress {
  const entries = Object.entries(ingress.metadata.annotations ?? {}).filter(([key]) => !key.startsWith(NGINX_PREFIX));
  return { ...ingress, metadata: { ...ingress.metadata, annotations: Object.fromEntries(entries) } };
}
