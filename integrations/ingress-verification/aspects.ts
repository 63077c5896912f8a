// Reduces a response to the aspects that a verification compares.
import { hash } from "node:crypto";
import { STATUS_CODES } from "node:http";
import { posix } from "node:path";
import { unescape as decodePercent } from "node:querystring";
import { toSingleLine } from "../../lib/text.ts";
import type { ControllerResponse } from "./client.ts";

export interface AspectValue {
  /** The parts of the value, so that a part that varies does not hide a difference in the others. */
  tokens: string[];
  /** For the report. It has no cookie value, query value or body. */
  text: string;
}

/** Returns undefined if `response` lacks the aspect. `origin` is that of the request. */
type AspectReader = (response: ControllerResponse, origin: string) => AspectValue | undefined;

const COMPARED_HEADERS = [
  ...["strict-transport-security", "content-security-policy", "content-security-policy-report-only"],
  ...["x-frame-options", "x-content-type-options", "x-xss-protection", "x-permitted-cross-domain-policies"],
  ...["referrer-policy", "permissions-policy", "feature-policy", "x-robots-tag", "cache-control"],
  ...["opener", "embedder", "resource"].map((name) => `cross-origin-${name}-policy`),
  ...["origin", "credentials", "methods", "headers"].map((name) => `access-control-allow-${name}`),
  ...["access-control-expose-headers", "access-control-max-age"],
];
/** The error and redirect pages of nginx and its default backend, of HAProxy, and of Go's HTTP server. */
const PROXY_PAGE =
  /<hr><center>(nginx|openresty)[^<]*<\/center>|^default backend - 404|^<html><body><h1>\d{3} |^404 page not found/;
const MAX_PROXY_PAGE_BYTES = 1024;
/** A request header that each proxy sets differently, as a page such as whoami's prints it. */
const ECHOED_HEADER =
  /\b(http_)?(x.(forwarded.(for|host|port|proto|scheme|server)|real.ip|request.id|scheme|original.(forwarded.(for|host)|uri))|forwarded|connection|accept.encoding|remoteaddr)["']? ?[:=] ?("[^"]{0,200}"|\[[^\]]{0,200}\]|[^\r\n<]{0,200})/gi;
const COOKIE_ATTRIBUTE = /^(secure|httponly|partitioned|(samesite|domain|path)=.*)$/;

/** The aspects that are compared for every response. */
export const ROUTING_ASPECTS: Record<string, AspectReader> = {
  redirect: readRedirect,
  "www-authenticate": ({ headers }) => toAspectValue(/^[\w-]+/.exec(headers["www-authenticate"] ?? "")?.[0]),
};

/** The aspects that are not compared for a proxy's own page. */
export const HEADER_ASPECTS: Record<string, AspectReader> = {
  ...Object.fromEntries(
    COMPARED_HEADERS.map((name): [string, AspectReader] => [name, ({ headers }) => toAspectValue(headers[name])]),
  ),
  "set-cookie": readCookies,
};

export function isProxyPage(response: ControllerResponse): boolean {
  const { status, body } = response;
  if (!mayBeProxyPage(response)) return false;
  const text = body?.toString().trim() ?? "";
  return PROXY_PAGE.test(text) || text === STATUS_CODES[status] || (text === "" && status >= 400);
}

/** For a proxy whose pages are not known. */
export function mayBeProxyPage({ status, body }: ControllerResponse): boolean {
  return status >= 300 && body !== undefined && body.length <= MAX_PROXY_PAGE_BYTES;
}

export function readCertificate({ certificate }: ControllerResponse): AspectValue | undefined {
  if (!certificate) return undefined;
  const { fingerprint, matchesHost, isTrusted } = certificate;
  const trust = isTrusted ? "trusted" : matchesHost ? "not trusted by this machine" : "for another host";
  return { tokens: [fingerprint, trust], text: `SHA-256 ${fingerprint.slice(0, 23)}, ${trust}` };
}

/** Ignores case, spacing, nonces, and the order of directives. */
function toAspectValue(header: string | string[] | undefined): AspectValue | undefined {
  if (header === undefined) return undefined;
  const value = String(header).replace(/'nonce-[^']*'/g, "'nonce'");
  const directives = value.toLowerCase().split(/[;,]/);
  const tokens = directives.map((directive) => directive.trim().replace(/\s+/g, " ")).filter(Boolean);
  return { tokens, text: toSingleLine(value, 160) };
}

function readRedirect({ headers: { location } }: ControllerResponse, origin: string): AspectValue | undefined {
  if (location === undefined) return undefined;
  const url = URL.parse(location, origin);
  if (!url) return { tokens: [location], text: "an invalid URL" };
  const [base, path] = [`${url.protocol}//${url.host}`, url.pathname.replace(/;[^/]*/g, "")];
  const parameters = [...url.searchParams];
  const tokens = [base, path, url.hash, ...parameters.flatMap(([name, value]) => [`?${name}`, `${name}=${value}`])];
  const query = parameters.map(([name, value]) => (value ? `${name}=…` : "…")).join("&");
  return { tokens, text: toSingleLine(`${base}${path}${query && `?${query}`}`, 160) };
}

/** Reads the names and the attributes that restrict each cookie. */
function readCookies({ headers }: ControllerResponse): AspectValue | undefined {
  const cookies = headers["set-cookie"]?.map((cookie) => {
    const [pair = "", ...attributes] = cookie.split(";").map((part) => part.trim());
    const name = /^([^=]+)=[^=]/.exec(pair)?.[1] ?? "(unnamed or empty)";
    const restrictions = attributes.map((text) => text.toLowerCase()).filter((text) => COOKIE_ATTRIBUTE.test(text));
    return [name, ...restrictions.toSorted()];
  });
  if (!cookies) return undefined;
  const tokens = cookies.flatMap(([name = "", ...attributes]) => [
    name,
    ...attributes.map((text) => `${name};${text}`),
  ]);
  return { tokens, text: toSingleLine(cookies.map((parts) => parts.join("; ")).join(", "), 160) };
}

export function readContentType({ headers, body }: ControllerResponse): AspectValue | undefined {
  return body?.length === 0 ? undefined : toAspectValue(headers["content-type"]);
}

export function readContent({ body }: ControllerResponse): AspectValue | undefined {
  if (!body) return undefined;
  const tokens =
    body
      .toString("latin1")
      .replace(ECHOED_HEADER, " ")
      .match(/[^\s"',:;=&<>()[\]{}]+/g) ?? [];
  return { tokens, text: `${body.length} bytes, SHA-256 ${hash("sha256", body).slice(0, 8)}` };
}

/** A proxy may forward an encoded URL as it was sent, or normalized. */
export function normalizeUrlToken(token: string): string {
  return posix.normalize(decodePercent(token)).toLowerCase();
}
