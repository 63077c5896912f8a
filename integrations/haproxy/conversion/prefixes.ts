// HAProxy reads each of its annotations under several prefixes, and chooses among duplicates at random.
import type { Ingress } from "../../../kubernetes/kinds.ts";
import { getNginxAnnotations, isTrue, NGINX_PREFIX } from "../../ingress-nginx/annotations.ts";
import { compareVersions } from "../controller.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";

export const HAPROXY_PREFIX = "haproxy.org/";
/** The HAProxy annotations that implement a protection. */
export const PROTECTIONS = ["allow-list", "deny-list", "auth-type", "auth-secret", "ssl-passthrough", "server-crt"];
const LEGACY_ADDRESS_LISTS = ["whitelist", "blacklist"];

/** Other controllers use these prefixes too, so only the names in `HAPROXY_NAME` count as HAProxy's under them. */
const SHARED_PREFIXES = ["ingress.kubernetes.io/", ""];
/** In order of the conversion's precedence. */
const PREFIXES = [HAPROXY_PREFIX, "haproxy.com/", ...SHARED_PREFIXES];
const HAPROXY_NAME =
  /^((allow|deny)-list|(white|black)list|auth-(type|secret|realm)|(cors|rate-limit|cookie-persistence|request-(capture|redirect)|ssl-redirect)(-[a-z-]+)?|(request|response)-set-header|server-(ca|crt|proto|ssl)|ssl-passthrough|check(-http|-interval)?|timeout-(check|server)|(standalone-|cr-)backend|backend-config-snippet|forwarded-for|load-balance|path-rewrite|pod-maxconn|route-acl|scale-server-slots|send-proxy-protocol|set-host|src-ip-header)$/;

type Annotation = Record<"key" | "prefix" | "name" | "value", string>;

/** HAProxy applies these protections to the route of the raw path, before the URI is normalized. */
export function hasNativeProtection(haproxy: Record<string, string>): boolean {
  return ["allow-list", "deny-list", "auth-type", ...LEGACY_ADDRESS_LISTS].some((name) => haproxy[name]);
}

function parseAnnotation([key, value]: [string, string]): Annotation {
  const nameStart = key.indexOf("/") + 1;
  return { key, prefix: key.slice(0, nameStart).toLowerCase(), name: key.slice(nameStart), value: value.trim() };
}

function isReadByHAProxy({ prefix, name }: Annotation): boolean {
  return SHARED_PREFIXES.includes(prefix) ? HAPROXY_NAME.test(name) : PREFIXES.includes(prefix);
}

/** Among duplicates, the annotation that takes precedence is last. */
function listHAProxyAnnotations({ metadata }: Ingress): Annotation[] {
  return Object.entries(metadata.annotations ?? {})
    .map(parseAnnotation)
    .filter((annotation) => annotation.value && isReadByHAProxy(annotation))
    .toSorted((a, b) => PREFIXES.indexOf(b.prefix) - PREFIXES.indexOf(a.prefix));
}

/** The non-empty HAProxy annotations of `ingress`, without their prefixes. */
export function getHAProxyAnnotations(ingress: Ingress): Record<string, string> {
  return Object.fromEntries(listHAProxyAnnotations(ingress).map(({ name, value }) => [name, value]));
}

/** The names that an Ingress can have under `haproxy.org/`, other than `HAPROXY_NAME`. */
const OTHER_HAPROXY_NAME = /^(abortonclose|ingress\.class|server-slots|servers-increment)$/;
/** `HAPROXY_NAME` accepts any suffix of these families. */
const FAMILY_NAME =
  /^(cors-(enable|max-age|respond-to-options|allow-(origin|methods|credentials|headers))|rate-limit-(period|status-code|requests|size|whitelist)|cookie-persistence(-no-dynamic)?|request-(capture(-len)?|redirect(-code)?)|ssl-redirect(-code|-port)?)$/;
const FIRST_VERSIONS = new Map([
  ["cookie-persistence-no-dynamic", "3.1"],
  ["cors-respond-to-options", "3.2"],
  ["rate-limit-whitelist", "3.2"],
]);

function isDefinedByHAProxy(name: string, version: string | undefined): boolean {
  if (version && compareVersions(version, FIRST_VERSIONS.get(name) ?? "0") < 0) return false;
  if (/^(cors|rate-limit|cookie-persistence|request-(capture|redirect)|ssl-redirect)/.test(name))
    return FAMILY_NAME.test(name);
  return HAPROXY_NAME.test(name) || OTHER_HAPROXY_NAME.test(name);
}

/** The controller ignores the prefix, so it would read `other.example/auth-type` as its own annotation. */
function isMisreadByHAProxy(annotation: Annotation): boolean {
  return (
    annotation.prefix !== NGINX_PREFIX && !isReadByHAProxy(annotation) && isDefinedByHAProxy(annotation.name, undefined)
  );
}

/** Returns a note for each annotation that HAProxy's controller of `version` does not define, or would misread. */
export function listIneffectiveAnnotations({ metadata }: Ingress, version: string | undefined): string[] {
  return Object.entries(metadata.annotations ?? {})
    .map(parseAnnotation)
    .flatMap((annotation) => {
      const { key, prefix, name } = annotation;
      if (name !== "ingress.class" && isMisreadByHAProxy(annotation))
        return `${key} is removed, because HAProxy would read it as ${HAPROXY_PREFIX}${name}.`;
      if (!prefix.startsWith("haproxy.") || !isReadByHAProxy(annotation) || isDefinedByHAProxy(name, version))
        return [];
      return `${key} has no effect: HAProxy's controller${version ? ` ${version}` : ""} does not define it for an Ingress.`;
    });
}

/** The annotations that neither controller reads. */
export function listUnrelatedAnnotations({ metadata }: Ingress): [string, string][] {
  return Object.entries(metadata.annotations ?? {}).filter((entry) => {
    const annotation = parseAnnotation(entry);
    return annotation.prefix !== NGINX_PREFIX && !isReadByHAProxy(annotation) && !isMisreadByHAProxy(annotation);
  });
}

export function checkDuplicateAnnotations(ingress: Ingress): ConversionFinding[] {
  const annotations = listHAProxyAnnotations(ingress);
  return annotations.flatMap(({ key, name, value }) => {
    const selected = annotations.findLast((other) => other.name === name);
    if (!selected || selected.value === value) return [];
    const risk = [...PROTECTIONS, ...LEGACY_ADDRESS_LISTS].includes(name) ? "unprotected" : "different";
    return createFinding(key, risk, `HAProxy treats the annotation as ${selected.key}, which has another value`);
  });
}

/** Finds annotations that nginx ignores, perhaps written for a third controller, and that HAProxy would apply. */
export function checkActivatedAnnotations(ingress: Ingress): ConversionFinding[] {
  const nginx = getNginxAnnotations(ingress);
  const hasAddressList = Object.keys(nginx).some((name) => name.endsWith("list-source-range"));
  return listHAProxyAnnotations(ingress)
    .filter(({ prefix, name, value }) => SHARED_PREFIXES.includes(prefix) && nginx[name] !== value)
    .map(({ key, name, value }) => {
      const reason = "nginx ignores the annotation, and HAProxy would apply it";
      if (name === "ssl-passthrough" && isTrue(value) && !isTrue(nginx[name]))
        return createFinding(key, "unprotected", `${reason} and pass TLS through unchecked`);
      if (hasAddressList && ["src-ip-header", ...LEGACY_ADDRESS_LISTS].includes(name))
        return createFinding(key, "unprotected", `${reason} to the address list`);
      return createFinding(key, "different", reason);
    });
}
