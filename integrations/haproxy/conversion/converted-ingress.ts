// Builds a converted Ingress, and the objects that it needs, from its placement.
import { INGRESS, type Ingress, type IngressPath } from "../../../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject } from "../../../kubernetes/objects.ts";
import { CLASS_ANNOTATION, getIngressClassName } from "../../ingress-nginx/classes.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";
import { buildGuardHeader, type Guard, ROUTE_HEADER } from "./frontend.ts";
import { getNamedUpstream, getPrivatePath, type NativeRoute } from "./native-routes.ts";
import type { Placement } from "./placement.ts";
import * as prefixes from "./prefixes.ts";
import type { Source } from "./route-table.ts";
import { MAX_LINE_LENGTH } from "./rules/escape.ts";
import { listHosts } from "./servers.ts";
import { buildGeneratedMetadata } from "./services.ts";
import { replaceBlock } from "./snippet-block.ts";

export const SNIPPET_ANNOTATION = "backend-config-snippet";
export const HEADER_ANNOTATION = "request-set-header";
const SOLVER_CLASS_ANNOTATION = /^acme\.cert-manager\.io\/http01-ingress-(class|ingressclassname)$/;
/** The API server allows 256 KiB of annotations, and `kubectl apply` stores a second copy. */
const MAX_ANNOTATIONS_LENGTH = 120_000;

type Annotations = Record<string, string>;
type Spec = NonNullable<Ingress["spec"]>;

export interface ConvertedIngress {
  converted: Ingress;
  generatedObjects: KubeObject[];
  findings: ConversionFinding[];
}

export function buildConvertedIngress(placement: Placement): ConvertedIngress {
  const { source, primary, routes, guards, routeHeader, snippetLines, isStandalone } = placement;
  const { ingress, haproxy } = source.context;
  const own: Annotations = { "ssl-redirect": "false", ...primary.rules.annotations };
  const findings = listOverrides(own, haproxy);
  const annotations: Annotations = { ...own, ...haproxy, "ssl-passthrough": "" };
  const activeGuards: Guard[] = guards.has("always") ? ["always"] : [...guards].sort();
  const headers = [
    ...(haproxy[HEADER_ANNOTATION]?.split("\n").filter((line) => !line.startsWith("X-Runbooks-")) ?? []),
    ...(routes.length > 0 ? activeGuards.map(buildGuardHeader) : []),
    ...(routeHeader ? [`${ROUTE_HEADER} ${routeHeader}`] : []),
  ];
  annotations[HEADER_ANNOTATION] = headers.join("\n");
  annotations[SNIPPET_ANNOTATION] = replaceBlock(haproxy[SNIPPET_ANNOTATION], snippetLines);
  annotations["standalone-backend"] = isStandalone ? "true" : "";
  if (annotations[SNIPPET_ANNOTATION].length > MAX_ANNOTATIONS_LENGTH || (routeHeader?.length ?? 0) > MAX_LINE_LENGTH) {
    findings.push(
      createFinding(
        "size",
        "offline",
        "the converted rules exceed the size of an annotation; use fewer paths or different rules on one host and Service",
      ),
    );
    return { converted: buildClosedIngress(source), generatedObjects: [], findings };
  }
  const generated = [
    ...source.rules.generatedObjects,
    ...routes.flatMap((route) => getNamedUpstream(route).generated ?? []),
    ...buildPoolIngresses(placement, { ...own, ...haproxy }),
  ];
  const generatedObjects = [...new Map(generated.map((object) => [getDisplayName(object), object])).values()];
  const converted = withHAProxyClass(source, annotations, buildRules(listHosts(ingress), routes));
  return { converted, generatedObjects, findings };
}

export function listOverrides(own: Annotations, existing: Annotations): ConversionFinding[] {
  return Object.entries(own).flatMap(([name, value]) => {
    if (!value || (existing[name] ?? value) === value) return [];
    const risk = prefixes.PROTECTIONS.includes(name) ? "unprotected" : "different";
    return createFinding(prefixes.HAPROXY_PREFIX + name, risk, "the existing value overrides the converted one");
  });
}

/** The form of an Ingress that has errors. Its guard denies every request, because no snippet handles its routes. */
export function buildClosedIngress(source: Source): Ingress {
  const annotations = { [HEADER_ANNOTATION]: buildGuardHeader("always") };
  return withHAProxyClass(source, annotations, source.context.ingress.spec?.rules ?? [{}]);
}

/** A host without a route keeps its rule, for external-dns and cert-manager. */
function buildRules(hosts: string[], routes: NativeRoute[]): Spec["rules"] {
  const pathsByHost = new Map(hosts.map((host) => [host, new Map<string, IngressPath>()]));
  for (const route of routes) {
    const { host, path, pathType } = route;
    const backend = { service: getNamedUpstream(route).backend };
    pathsByHost.getOrInsert(host, new Map()).getOrInsert(`${pathType} ${path}`, { path, pathType, backend });
  }
  return [...pathsByHost].map(([host, paths]) => ({
    ...(host && { host }),
    ...(paths.size > 0 && { http: { paths: [...paths.values()] } }),
  }));
}

function buildPoolIngresses({ source, pool, routes }: Placement, annotations: Annotations): Ingress[] {
  if (!pool) return [];
  const { ingress, haproxyClass } = source.context;
  const upstreams = new Map(routes.map(({ upstream }) => [getPrivatePath(upstream), upstream]));
  const paths = [...upstreams]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([path, { backend }]) => ({ path, pathType: "Exact", backend: { service: backend } }));
  const key = JSON.stringify([pool.id, paths, annotations, source.rules.backendLines]);
  const entries = Object.entries({ ...annotations, [SNIPPET_ANNOTATION]: replaceBlock(undefined, pool.snippetLines) });
  const metadata = { ...buildGeneratedMetadata(ingress, key), annotations: addPrefix(entries) };
  return [{ ...INGRESS, metadata, spec: { ingressClassName: haproxyClass, rules: [{ http: { paths } }] } }];
}

function addPrefix(entries: [string, string][]): Annotations {
  return Object.fromEntries(
    entries.flatMap(([name, value]) => (value ? [[prefixes.HAPROXY_PREFIX + name, value]] : [])),
  );
}

/** Drops `spec.defaultBackend`, which HAProxy would use for all hosts, without the annotations of the Ingress. */
export function withHAProxyClass({ context }: Source, haproxy: Annotations, rules: Spec["rules"]): Ingress {
  const { ingress, haproxyClass } = context;
  const annotations: Annotations = {};
  for (const [key, value] of prefixes.listUnrelatedAnnotations(ingress)) {
    const namesNginxSolver = SOLVER_CLASS_ANNOTATION.test(key) && value === getIngressClassName(ingress);
    if (key !== CLASS_ANNOTATION) annotations[key] = namesNginxSolver ? haproxyClass : value;
  }
  const metadata = { ...ingress.metadata, annotations: { ...annotations, ...addPrefix(Object.entries(haproxy)) } };
  const spec: Spec = { ...ingress.spec, ingressClassName: haproxyClass, rules: rules?.length ? rules : [{}] };
  delete spec.defaultBackend;
  if (spec.tls && !isManagedByCertManager(ingress)) {
    // HAProxy loads no certificate from an entry without hosts.
    const hosts = listHosts(ingress).filter(Boolean);
    spec.tls = spec.tls.map((entry) => (entry.hosts?.length || hosts.length === 0 ? entry : { ...entry, hosts }));
  }
  return { ...ingress, metadata, spec };
}

/** cert-manager would issue a certificate for a host that is added to `spec.tls`. */
export function isManagedByCertManager({ metadata }: Ingress): boolean {
  return Object.keys(metadata.annotations ?? {}).some((key) =>
    /^(cert-manager\.io\/|kubernetes\.io\/tls-acme)/.test(key),
  );
}
