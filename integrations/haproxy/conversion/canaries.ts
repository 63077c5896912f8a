// Attaches canary Ingresses to the upstreams of their primary Ingresses, and converts their policies.
import { createFinding, type ConversionFinding } from "./findings.ts";
import { END, translateLiteral, translateRegex } from "./regex.ts";
import type { RouteTable, Source } from "./route-table.ts";
import { listHosts, listRoutes } from "./servers.ts";
import type { Upstream } from "./services.ts";

export interface Canary {
  source: Source;
  /** The Ingress whose backend settings the canary inherits. */
  primary: Source;
  upstream: Upstream;
  /** A host of the canary Ingress. */
  host: string;
}

const TOKEN = /^[\w.~-]+$/;
const DEFAULT_WEIGHT_TOTAL = 100;

/**
 * Returns the canaries by the ID of their primary upstream. As in nginx, the oldest canary wins, and then applies to
 * every location that has this upstream.
 */
export function attachCanaries(sources: Source[], tablesByHost: Map<string, RouteTable>): Map<string, Canary> {
  const canaries = new Map<string, Canary>();
  for (const source of sources) {
    const { ingress } = source.context;
    const routes = listRoutes(ingress);
    const { defaultBackend } = ingress.spec ?? {};
    if (defaultBackend && listHosts(ingress).includes("")) routes.push({ host: "", path: { backend: defaultBackend } });
    for (const { host, path } of routes) {
      const entry = tablesByHost.get(host)?.entries.find(({ location, upstream }) => {
        const { path: primaryPath, pathType } = location?.ingressPath ?? {};
        const hasSameType = (pathType === "Exact") === (path.pathType === "Exact");
        return upstream && hasSameType && (primaryPath || "/") === (path.path || "/");
      });
      const [primary, service] = [entry?.location?.source, path.backend?.service];
      if (!entry?.upstream || !primary || !service) continue;
      const upstream = source.resolveUpstream(service);
      if (upstream.id !== entry.upstream.id)
        canaries.getOrInsert(entry.upstream.id, { source, primary, upstream, host });
    }
  }
  return canaries;
}

/** The pattern of the header values that select the canary. Undefined if it cannot be converted. */
function getHeaderPattern(nginx: Record<string, string>): string | undefined {
  const [value, pattern] = [nginx["canary-by-header-value"], nginx["canary-by-header-pattern"]];
  if (value === undefined && pattern !== undefined) return translateRegex(pattern)?.replace(/.+/s, ".*?(?:$&)");
  return translateLiteral(value ?? "always")?.concat(END);
}

export function* checkCanary({ nginx }: Source["context"]): Generator<ConversionFinding> {
  for (const key of ["canary-by-header", "canary-by-cookie"])
    if (!TOKEN.test(nginx[key] ?? "none")) yield createFinding(key, "offline", "the value is not a valid name");
  if (getHeaderPattern(nginx) === undefined) {
    const key = nginx["canary-by-header-value"] ? "canary-by-header-value" : "canary-by-header-pattern";
    yield createFinding(key, "offline", "the value is not a supported pattern");
  }
}

/** A log-format string with `select` or `skip` for each of the header, the cookie and the weight that decides. */
export function buildCanaryFormat({ source }: Canary, select: string, skip: string): string {
  const { nginx } = source.context;
  const decide = (fetch: string, pattern: string, acceptsNever: boolean): string => {
    // The first converter removes any other value, so that the client's text never reaches the result.
    const selected = `%[${fetch},regsub('^(?!${pattern}).*',''),regsub('.+','${select}')]`;
    const skipped = `%[${fetch},regsub('^(?!never${END}).*',''),regsub('.+','${skip}')]`;
    return acceptsNever ? selected + skipped : selected;
  };
  const [header = "", cookie = ""] = [nginx["canary-by-header"], nginx["canary-by-cookie"]];
  const pattern = getHeaderPattern(nginx);
  const hasCustomValue = (nginx["canary-by-header-value"] ?? nginx["canary-by-header-pattern"]) !== undefined;
  const total = Math.max(Number(nginx["canary-weight-total"] ?? 0), DEFAULT_WEIGHT_TOTAL);
  const weight = Math.min(Number(nginx["canary-weight"] ?? 0), total);
  return [
    TOKEN.test(header) && pattern ? decide(`req.fhdr(${header},1)`, pattern, !hasCustomValue) : "",
    TOKEN.test(cookie) ? decide(`req.cook(${cookie})`, `always${END}`, true) : "",
    weight > 0 ? `%[rand(${total}),div(${weight}),bool,iif('','${select}')]` : "",
  ].join("");
}
