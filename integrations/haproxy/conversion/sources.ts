// Reads an Ingress as nginx does, and reports what the routing cannot convert.
import type { DataObject, Ingress } from "../../../kubernetes/kinds.ts";
import type { ObjectRef } from "../../../kubernetes/objects.ts";
import { isTrue, parseAnnotations } from "../../ingress-nginx/annotations.ts";
import { checkCanary } from "./canaries.ts";
import type { IngressContext, IngressRules } from "./contract.ts";
import { isManagedByCertManager } from "./converted-ingress.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";
import { applyNginxSettings, type NginxSettings } from "./nginx-settings.ts";
import * as prefixes from "./prefixes.ts";
import { translateLiteral, translateRegex } from "./regex.ts";
import { isSupportedAppRoot, type Source } from "./route-table.ts";
import { convertIngressRules, convertServerSnippet, listRuleReferences } from "./rules/index.ts";
import { isCanary, isValidHost, listAliases, listHosts, listRoutes, type Server } from "./servers.ts";
import { resolveUpstream } from "./services.ts";

export interface Environment {
  settings: NginxSettings;
  haproxyClass: string;
  controllerVersion?: string;
  /** The Services of the Ingresses that were written for HAProxy, as `namespace/name`. */
  nativeServiceIds: Set<string>;
  /** Returns `"unknown"` for an object that is not in the audited files. */
  getObject: (ref: ObjectRef) => DataObject | undefined | "unknown";
}

/** Each regex of a host, and each path of a Service on one host, is a line that HAProxy may evaluate for a request. */
const MAX_ORDERED_PATHS = 250;
/** nginx applies these annotations to every Ingress of a host. */
const SERVER_KEY = /^(server-snippet|auth-tls-)/;

function resolveReference({ metadata }: Ingress, kind: string, reference: string): ObjectRef {
  const [name = reference, namespace = metadata.namespace] = reference.split("/").toReversed();
  return { apiVersion: "v1", kind, namespace, name };
}

/** The Secrets and ConfigMaps that the rules read for `ingress`. */
export function listReferences(ingress: Ingress): ObjectRef[] {
  const annotations = {
    nginx: parseAnnotations(ingress, false).values,
    haproxy: prefixes.getHAProxyAnnotations(ingress),
  };
  return listRuleReferences(annotations).map(({ kind, name }) => resolveReference(ingress, kind, name));
}

export function createSource(ingress: Ingress, environment: Environment): Source {
  const { settings, haproxyClass, controllerVersion, getObject } = environment;
  const context: IngressContext = {
    ingress,
    nginx: applyNginxSettings(parseAnnotations(ingress, settings.isValidated).values, settings),
    settings: settings.data,
    hasSettings: settings.isKnown,
    isValidated: settings.isValidated,
    haproxy: prefixes.getHAProxyAnnotations(ingress),
    haproxyClass,
    controllerVersion,
    getObject: (kind, name) => getObject(resolveReference(ingress, kind, name)),
  };
  // nginx applies the annotations of the primary Ingress to the requests of a canary.
  const noRules: IngressRules = { annotations: {}, backendLines: [], generatedObjects: [], findings: [], notes: [] };
  return {
    context,
    rules: isCanary({ context }) ? noRules : convertIngressRules(context),
    isServed: true,
    resolveUpstream: (backend) => resolveUpstream(context, backend, environment.nativeServiceIds),
  };
}

/** The findings that depend only on the Ingress. */
export function* checkSource(source: Source): Generator<ConversionFinding> {
  const { ingress, nginx } = source.context;
  yield* source.rules.findings;
  yield* prefixes.checkDuplicateAnnotations(ingress);
  yield* prefixes.checkActivatedAnnotations(ingress);
  if (isCanary(source)) yield* checkCanary(source.context);
  if (listHosts(ingress).some((host) => host !== "" && !isValidHost(host)))
    yield createFinding("host", "offline", "a host is not a lower-case DNS name");
  const aliases = listAliases(source);
  if (!aliases.every(isValidHost))
    yield createFinding("server-alias", "offline", "HAProxy matches only a DNS name, or a wildcard in its first label");
  else if (aliases.some((alias) => alias.startsWith("*")))
    yield createFinding("server-alias", "different", "a wildcard matches one label in HAProxy, and several in nginx");
  if (nginx["app-root"]?.startsWith("/") && !isSupportedAppRoot(nginx["app-root"]))
    yield createFinding("app-root", "different", "a path with a variable or a quote is not converted");
  if (
    isManagedByCertManager(ingress) &&
    ingress.spec?.tls?.some(({ hosts, secretName }) => secretName && !hosts?.length)
  )
    yield createFinding("tls", "different", "HAProxy loads no certificate from an entry of spec.tls without hosts");
  yield* checkServiceAnnotations(source.context);
}

/** The annotations of a Service take precedence over those of the Ingress. */
function* checkServiceAnnotations({ ingress, getObject }: IngressContext): Generator<ConversionFinding> {
  const backends = [...listRoutes(ingress).map(({ path }) => path.backend), ingress.spec?.defaultBackend];
  for (const name of new Set(backends.flatMap((backend) => backend?.service?.name ?? []))) {
    const service = getObject("Service", name);
    for (const key of typeof service === "object" ? Object.keys(service.metadata.annotations ?? {}) : []) {
      const shortKey = key.slice(key.indexOf("/") + 1);
      if (shortKey === "route-acl" || shortKey === "standalone-backend")
        yield createFinding(
          shortKey,
          "offline",
          `the annotation ${key} of Service ${name} changes its routes or its backend; remove it`,
        );
    }
  }
}

/** The findings that depend on the other Ingresses of a host. */
export function* checkServer(server: Server<Source>): Generator<[Source, ConversionFinding]> {
  const { host, sources, locations, isRegex } = server;
  const paths = new Map(locations.map(({ ingressPath, backend }) => [ingressPath, isRegex || backend?.service?.name]));
  if (
    Map.groupBy(paths.values(), (key) => key)
      .values()
      .some(({ length }) => length > MAX_ORDERED_PATHS)
  ) {
    const reason = `${host || "the default host"} has more than ${MAX_ORDERED_PATHS} regex paths, or paths of one Service`;
    for (const source of sources) yield [source, createFinding("size", "offline", reason)];
    return;
  }
  for (const { path, source } of locations) {
    if (!source || (isRegex ? translateRegex(`^${path}`) : translateLiteral(path))) continue;
    const reason = `the path ${JSON.stringify(path)} is not a supported ${isRegex ? "regex" : "path"}`;
    yield [source, createFinding(isRegex ? "use-regex" : "paths", "offline", reason)];
  }
  const snippetSource = sources.find(({ context }) => context.nginx["server-snippet"]);
  if (snippetSource && hasUnsupportedLocation(snippetSource, server)) {
    const finding = createFinding("server-snippet", "unprotected", "the regex of a location is not supported");
    for (const source of sources) yield [source, finding];
  }
  if (sources.length === 1) return;
  yield* checkInheritedVerification(sources);
  for (const owner of sources) {
    const lost = owner.rules.findings.find(({ key, risk }) => risk === "unprotected" && SERVER_KEY.test(key));
    if (!lost) continue;
    const reason = `nginx applies this annotation of ${owner.context.ingress.metadata.name} to all of ${host || "the default host"}, and it is not converted`;
    for (const source of sources) if (source !== owner) yield [source, { ...lost, reason }];
    return;
  }
}

/** The first `proxy-ssl-secret` of a host also applies to the Ingresses that have none. */
function* checkInheritedVerification(sources: Source[]): Generator<[Source, ConversionFinding]> {
  const owner = sources.find(({ context }) => context.nginx["proxy-ssl-secret"])?.context;
  if (!owner || isTrue(owner.settings["proxy-ssl-location-only"])) return;
  const isVerified = owner.nginx["proxy-ssl-verify"] === "on";
  const reason = `nginx applies the proxy-ssl-* annotations of ${owner.ingress.metadata.name} to this Ingress too; copy them`;
  for (const source of sources) {
    const { nginx } = source.context;
    const usesTls = /^HTTPS$/i.test(nginx["backend-protocol"] ?? "") || nginx["auth-url"]?.startsWith("https:");
    if (usesTls && !nginx["proxy-ssl-secret"])
      yield [source, createFinding("proxy-ssl-verify", isVerified ? "unprotected" : "different", reason)];
  }
}

function hasUnsupportedLocation({ context }: Source, { isRegex, hasCertificate }: Server<Source>): boolean {
  const serverSnippet = context.nginx["server-snippet"];
  const { locations } = convertServerSnippet({ ...context, path: "/", isRegex, hasCertificate, serverSnippet });
  return locations.some(({ modifier, path }) => modifier.startsWith("~") && translateRegex(path) === undefined);
}

/** An approximate route of a sibling can take the requests of `source`, and then skips its HAProxy annotations. */
export function checkApproximateRoutes(source: Source): ConversionFinding[] {
  const reason =
    "HAProxy's own protections apply to the raw path, and this host's paths are selected later; use nginx's annotations";
  return prefixes.hasNativeProtection(source.context.haproxy) ? [createFinding("paths", "unprotected", reason)] : [];
}
