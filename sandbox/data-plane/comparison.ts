// Reduces the responses of two proxies to comparable fields, and lists the fields that differ.
import { randomUUID } from "node:crypto";
import { type RawRequest, type RawResponse, sendRequest, splitUrl } from "./client.ts";
import type { DataPlane } from "./data-plane.ts";
import { type Echo, ECHO_HEADER } from "./echo.ts";
import { REQUEST_KEY_HEADER, type Upstreams } from "./upstreams.ts";

/** Headers that describe one connection or the framing of one message. */
const TRANSPORT_HEADERS = ["connection", "keep-alive", "transfer-encoding", "content-length"];
const IGNORED_RESPONSE_HEADERS = [...TRANSPORT_HEADERS, "date", "server"];
/** The subject alternative name of nginx's default certificate. Each proxy has its own. */
const DEFAULT_CERTIFICATE = "DNS:ingress.local";

export interface Observation extends RawResponse {
  /** The request that the authentication service received. */
  authRequest?: Echo;
}

export interface Difference {
  /** `status`, `service`, `path`, `upstream.HEADER`, `auth.HEADER`, a response header, or another part of the exchange. */
  field: string;
  expected?: string;
  actual?: string;
}

/** A connection error gives the status 0, with the error code as the body. */
export async function observeRequest(
  dataPlane: DataPlane,
  request: RawRequest,
  upstreams: Upstreams,
): Promise<Observation> {
  const key = randomUUID();
  const response = await sendRequest(dataPlane, {
    ...request,
    headers: { ...request.headers, [REQUEST_KEY_HEADER]: key },
  }).catch((error: NodeJS.ErrnoException): RawResponse => ({
    status: 0,
    headers: {},
    body: error.code ?? error.message,
  }));
  const authRequest = upstreams.authRequests.get(key);
  upstreams.authRequests.delete(key);
  return { ...response, authRequest };
}

/** If the status or the Service differs, the other fields are not listed. */
export function compareObservations(request: RawRequest, nginx: Observation, other: Observation): Difference[] {
  const [expected, actual] = [toFields(request, nginx, nginx), toFields(request, other, nginx)];
  const differences = Object.keys({ ...expected, ...actual })
    .map((field) => ({ field, expected: expected[field], actual: actual[field] }))
    .filter((difference) => difference.expected !== difference.actual);
  const routingDifferences = differences.filter(({ field }) => field === "status" || field === "service");
  return routingDifferences.length > 0 ? routingDifferences : differences;
}

/** Whether `other` passed a request to an upstream that nginx denied. */
export function isExposure(nginx: Observation, other: Observation): boolean {
  return [401, 403].includes(nginx.status) && !(ECHO_HEADER in nginx.headers) && ECHO_HEADER in other.headers;
}

export function formatDifference({ field, expected, actual }: Difference): string {
  const formatValue = (value?: string): string => (value === undefined ? "absent" : JSON.stringify(value));
  return `${field}: expected ${formatValue(expected)}, got ${formatValue(actual)}`;
}

function toFields(request: RawRequest, observation: Observation, nginx: Observation): NodeJS.Dict<string> {
  const { status, headers, body, echo, authRequest, certificateNames } = observation;
  const isGenerated = !(ECHO_HEADER in headers);
  const fields: NodeJS.Dict<string> = {
    status: status === 0 ? `connection error ${body}` : String(status),
    ...getResponseHeaders(request, observation, nginx),
    service: headers[ECHO_HEADER]?.join(),
    certificate: nginx.certificateNames === DEFAULT_CERTIFICATE ? undefined : certificateNames,
    ...(echo && { ...getRequestFields("upstream", echo), path: echo.path, "upstream.path": undefined }),
    ...(authRequest && getRequestFields("auth", normalizeAuthRequest(authRequest))),
  };
  // The error pages of the proxies differ. A body from a `return` directive must not.
  const hasBuiltInPage = nginx.body.includes("<center>nginx</center>") || nginx.body === "" || nginx.status === 0;
  if (isGenerated && !hasBuiltInPage) fields.body = body;
  if (isGenerated && hasBuiltInPage) delete fields["content-type"];
  if (isGenerated && !nginx.headers["cache-control"] && fields["cache-control"] === "no-cache")
    delete fields["cache-control"];
  return fields;
}

/**
 * Discounts two limits of HAProxy's HTTP client. It cannot omit Accept and User-Agent, so the conversion sends them empty. Over TLS,
 * HAProxy 3 negotiates HTTP/2, and then sends the URL's port in the host.
 */
function normalizeAuthRequest(request: Echo): Echo {
  const protocol = request.protocol === "h2" ? "https" : request.protocol;
  const usesTls = [protocol, request.headers["x-forwarded-proto"]].includes("https");
  const entries = Object.entries(request.headers)
    .filter(([name, value]) => value !== "" || !["accept", "user-agent"].includes(name))
    .map(([name, value]): [string, string] => [
      name,
      usesTls && ["host", "x-forwarded-host"].includes(name) ? value.replace(/:\d+$/, "") : value,
    ]);
  return { ...request, protocol, headers: Object.fromEntries(entries) };
}

function getRequestFields(prefix: string, { protocol, method, path, bodyLength, headers }: Echo): NodeJS.Dict<string> {
  const headerEntries = Object.entries(headers).filter(
    ([name]) => ![...TRANSPORT_HEADERS, REQUEST_KEY_HEADER].includes(name),
  );
  const entries = [...Object.entries({ protocol, method, path, bodyLength: String(bodyLength) }), ...headerEntries];
  return Object.fromEntries(entries.map(([name, value]) => [`${prefix}.${name}`, maskRequestIds(value)]));
}

function maskRequestIds(value: string): string {
  return value.replace(/\b[\da-f]{32}\b/g, "REQUEST-ID");
}

function getResponseHeaders(request: RawRequest, { headers }: Observation, nginx: Observation): NodeJS.Dict<string> {
  const affinityCookieName = nginx.headers["set-cookie"]?.flatMap(
    (cookie) => /^([^=]+)=\w+\|\w{32}/.exec(cookie)?.[1] ?? [],
  )[0];
  const entries = Object.entries(headers).flatMap(([name, values = []]): [string, string][] => {
    if (IGNORED_RESPONSE_HEADERS.includes(name) || name === ECHO_HEADER) return [];
    if (name === "location") return [[name, values.map((value) => normalizeLocation(value, request)).join(", ")]];
    if (name === "set-cookie")
      return [
        [
          name,
          values
            .map((value) => normalizeCookie(value, affinityCookieName))
            .sort()
            .join("\n"),
        ],
      ];
    return [[name, maskRequestIds(values.join(", "))]];
  });
  return Object.fromEntries(entries);
}

/** Applies only the equivalences that every client applies: a relative reference, a default port and an empty path. */
function normalizeLocation(location: string, request: RawRequest): string {
  const { scheme, authority } = splitUrl(request.url);
  return location
    .replace(/^\/(?!\/)/, () => `${scheme}://${authority}/`)
    .replace(/^(https?:\/\/[^/?]+)(?=\?|$)/, "$1/")
    .replace(/^(http:\/\/[^/]+):80\/|^(https:\/\/[^/]+):443\//, "$1$2/");
}

/** The order and case of attributes have no meaning, `Max-Age` overrides `Expires`, and the value of an affinity cookie is opaque. */
function normalizeCookie(cookie: string, affinityCookieName: string | undefined): string {
  const [pair = "", ...rawAttributes] = cookie.split(/; */);
  const hasMaxAge = rawAttributes.some((attribute) => /^max-age=/i.test(attribute));
  const attributes = rawAttributes
    .map((attribute) =>
      attribute.replace(/^(samesite=.*|[^=]*)/i, (name) => name.toLowerCase()).replace(/^expires=.*/, "expires"),
    )
    .filter((attribute) => !(hasMaxAge && attribute === "expires"));
  return [pair.startsWith(`${affinityCookieName}=`) ? `${affinityCookieName}=VALUE` : pair, ...attributes.sort()].join(
    "; ",
  );
}
