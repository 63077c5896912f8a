// Converts the Ingresses that cannot have a snippet: those with TLS passthrough, and all of them on controller 3.4.
import type { IngressPath } from "../../../kubernetes/kinds.ts";
import { isTrue } from "../../ingress-nginx/annotations.ts";
import { compareVersions } from "../controller.ts";
import { type ConvertedIngress, listOverrides, withHAProxyClass } from "./converted-ingress.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";
import { listLostProtections } from "./migrated.ts";
import { buildRouteTable, type Source } from "./route-table.ts";
import { isCanary, listAliases, listRoutes, type Server } from "./servers.ts";

const HTTPS_REDIRECT = { "ssl-redirect": "true", "ssl-redirect-code": "308", "ssl-redirect-port": "443" };

export function supportsSnippets(version: string | undefined): boolean {
  return version === undefined || compareVersions(version, "3.4") < 0;
}

function requestsPassthrough({ context: { nginx, haproxy } }: Source): boolean {
  return isTrue(haproxy["ssl-passthrough"] ?? nginx["ssl-passthrough"]);
}

function isRoot({ path }: IngressPath): boolean {
  return (path || "/") === "/";
}

/**
 * nginx passes TLS through for a host with the path `/`, and otherwise ignores the annotation. The backend of such a
 * route is in TCP mode, so it cannot run HTTP rules.
 */
export function isPassthrough(source: Source): boolean {
  return (
    requestsPassthrough(source) && listRoutes(source.context.ingress).some(({ host, path }) => host && isRoot(path))
  );
}

export function* checkPassthrough(source: Source): Generator<ConversionFinding> {
  const { ingress, nginx, hasSettings } = source.context;
  if (!isPassthrough(source)) return;
  const routes = listRoutes(ingress);
  const hosts = new Set(routes.filter(({ host, path }) => host && isRoot(path)).map(({ host }) => host));
  if (routes.some(({ host }) => !hosts.has(host)))
    yield createFinding(
      "ssl-passthrough",
      "offline",
      "only a host with the path / is passed through; move the other hosts to a second Ingress",
    );
  const lost = listLostProtections(ingress, ingress).filter((key) => key !== "ssl-passthrough");
  // With nginx's flags at hand, the check of the controller reports whether passthrough is enabled.
  for (const key of hasSettings ? [] : lost)
    yield createFinding(
      key,
      "unprotected",
      "HAProxy passes TLS through unchecked, as nginx does only with --enable-ssl-passthrough",
    );
  const reason = redirectsToHttps(source)
    ? "HAProxy's redirect to HTTPS keeps a trailing slash"
    : "HAProxy redirects plain HTTP to HTTPS";
  yield createFinding("ssl-passthrough", "different", reason);
  if (nginx["server-alias"]) yield createFinding("server-alias", "offline", "a passthrough host has no alias");
}

function redirectsToHttps({ context: { ingress, nginx } }: Source): boolean {
  return (
    isTrue(nginx["force-ssl-redirect"]) ||
    (Boolean(ingress.spec?.tls?.length) && isTrue(nginx["ssl-redirect"] ?? "true"))
  );
}

/** The findings for the Ingresses of `server` on a controller without snippets. */
export function* checkWithoutSnippets(server: Server<Source>): Generator<[Source, ConversionFinding]> {
  const { entries, hasServerGuard } = buildRouteTable(server, []);
  // Without normalization, any route of the host can lead to a protected path.
  const isProtected = hasServerGuard || entries.some(({ guard }) => guard === "always");
  for (const source of server.sources) {
    const { ingress, controllerVersion } = source.context;
    const reason = `controller ${controllerVersion} has no config snippets`;
    const needsRouting =
      server.isRegex || server.redirectHost || ingress.spec?.defaultBackend || listAliases(source).length > 0;
    const [risk, loss] = isProtected
      ? (["unprotected", "this host's protections and rewrites; install 3.2"] as const)
      : needsRouting
        ? (["offline", "regex paths, aliases and default backends; install 3.2"] as const)
        : (["weaker", "HSTS, limits, CORS, timeouts and nginx's headers"] as const);
    yield [source, createFinding("controller-version", risk, `${reason}, which are needed for ${loss}`)];
  }
}

export function convertWithoutSnippets(source: Source): ConvertedIngress {
  const { ingress, haproxy, controllerVersion } = source.context;
  const passesThrough = isPassthrough(source);
  const own: Record<string, string> = {
    // The client's TLS needs no second TLS to the backend.
    ...(passesThrough
      ? { "ssl-passthrough": "true" }
      : { ...source.rules.annotations, "forwarded-for": "", "ssl-passthrough": "" }),
    ...(passesThrough || redirectsToHttps(source) ? HTTPS_REDIRECT : { "ssl-redirect": "false" }),
  };
  const findings = listOverrides(own, haproxy);
  if (isCanary(source))
    findings.push(
      createFinding("canary", "offline", `controller ${controllerVersion} has no config snippets; install 3.2`),
    );
  const rules = ingress.spec?.rules?.map(({ http, ...rule }) => {
    const paths = (http?.paths ?? [])
      .filter((path) => !isCanary(source) && (!passesThrough || isRoot(path)))
      // nginx treats `ImplementationSpecific` as `Prefix`.
      .map((path) => (path.pathType === "Exact" ? path : { ...path, path: path.path || "/", pathType: "Prefix" }));
    return paths.length > 0 ? { ...rule, http: { paths } } : rule;
  });
  const converted = withHAProxyClass(source, { ...own, ...haproxy }, rules);
  return { converted, generatedObjects: passesThrough ? [] : source.rules.generatedObjects, findings };
}
