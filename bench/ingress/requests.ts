// Derives requests from the hosts, paths and annotations of an Ingress.
import { listSamplePaths } from "../../integrations/ingress-verification/sample-paths.ts";
import type { RawRequest } from "../../sandbox/data-plane/client.ts";
import type { IngressManifest } from "../../sandbox/data-plane/manifest-types.ts";
import { Annotations } from "../../sandbox/data-plane/nginx/annotations.ts";
import { CREDENTIALS } from "./referenced-objects.ts";

/** A larger body is only announced, with Content-Length. */
const MAX_SENT_BODY_LENGTH = 2 ** 21;
const DEFAULT_BODY_LIMIT = 2 ** 20;
const UNKNOWN_HOST = "unrelated.example.net";

export interface DerivedRequest extends RawRequest {
  /** The Ingress has no rule for the host. */
  isForOtherHost?: boolean;
}

type Variant = Omit<RawRequest, "url">;

export function deriveRequests(ingress: IngressManifest): DerivedRequest[] {
  const annotations = new Annotations(ingress.metadata.annotations);
  const variants = listVariants(annotations);
  const snippetPaths = listSnippetPaths(annotations);
  const requests: DerivedRequest[] = [{ url: `http://${UNKNOWN_HOST}/`, isForOtherHost: true }];
  for (const { host = UNKNOWN_HOST, http } of ingress.spec?.rules ?? [{}]) {
    const hostname = host.replace("*", "any");
    const samples = (http?.paths ?? []).map(({ path = "/", pathType }) => listSamplePaths(path, pathType) ?? ["/"]);
    const paths = new Set(["/", ...samples.flat(), ...snippetPaths].flatMap(listSpellings));
    const otherHosts = [
      hostname.startsWith("www.") ? hostname.slice("www.".length) : `www.${hostname}`,
      ...annotations.getList("server-alias"),
    ];
    for (const scheme of ["http", "https"]) {
      for (const path of paths) requests.push({ url: `${scheme}://${hostname}${path}`, ...variants.allowed });
      for (const [path = "/"] of samples) {
        for (const variant of variants.all) requests.push({ url: `${scheme}://${hostname}${path}`, ...variant });
        for (const otherHost of otherHosts)
          requests.push({ url: `${scheme}://${otherHost.replace("*", "any")}${path}`, isForOtherHost: true });
      }
      if (variants.isProtected) for (const path of paths) requests.push({ url: `${scheme}://${hostname}${path}` });
    }
  }
  const uniqueRequests = new Map(requests.map((request) => [JSON.stringify(request), request]));
  // Each request has its own client address, so that rate limits do not make the result depend on timing.
  return [...uniqueRequests.values()].map((request, index) => ({
    sourceAddress: `127.0.${1 + Math.floor(index / 250)}.${1 + (index % 250)}`,
    ...request,
  }));
}

function listSpellings(path: string): string[] {
  const directory = path.replace(/\/$/, "");
  const encodedPath = path.replace(/[a-z]/i, (letter) => `%${letter.charCodeAt(0).toString(16)}`);
  return [
    path,
    `${path}x`,
    `${directory}/`,
    `${directory}/a%20b/c.js?d=%2F&e`,
    directory || "/",
    path.toUpperCase(),
    encodedPath,
    `/${path}`,
    `/x/..${path}`,
    `${directory}/../x`,
  ];
}

/** Paths that match the `location`, `rewrite` and `if` directives of the snippets. */
function listSnippetPaths(annotations: Annotations): string[] {
  const text = ["server-snippet", "configuration-snippet"].map((name) => annotations.getString(name)).join("\n");
  const matches = text.matchAll(/(?:location|rewrite|\$(?:request_)?uri)\s+(?:(?:=|\^~|!?~\*?)\s*)?["']?([^\s"']+)/g);
  return [...matches].flatMap(([, pattern = ""]) => listSamplePaths(pattern.replace(/^\^/, "")) ?? []);
}

/** `allowed` passes the Ingress's access rules. `all` varies the method, the headers and the body. */
function listVariants(annotations: Annotations): { allowed: Variant; all: Variant[]; isProtected: boolean } {
  const [allowedAddress, deniedAddress] = ["allowlist", "denylist"].map((name) =>
    findClientAddress(annotations.getList(`${name}-source-range`)),
  );
  const credentials = {
    ...(annotations.getString("auth-url") && { "X-Token": "valid" }),
    ...(annotations.getString("auth-type") && { Authorization: `Basic ${btoa(CREDENTIALS)}` }),
  };
  const allowed = { headers: credentials, ...(allowedAddress && { sourceAddress: allowedAddress }) };
  const authHeaders = Object.fromEntries(annotations.getList("auth-response-headers").map((name) => [name, "a=1"]));
  const origins = [
    ...annotations.getList("cors-allow-origin").map((origin) => origin.replace("*.", "any.")),
    "https://other.example.net",
  ];
  const upstreamHeaders = {
    location: "http://inner.example.net/a",
    "set-cookie": "a=1; Path=/",
    "x-powered-by": "test",
    "cache-control": "private",
  };
  const variants: Variant[] = [
    { method: "HEAD" },
    { method: "OPTIONS" },
    { method: "DELETE" },
    { headers: { "X-Forwarded-For": "203.0.113.77", "X-Forwarded-Proto": "https", "X-Real-IP": "203.0.113.77" } },
    {
      headers: {
        Connection: "Upgrade",
        Upgrade: "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": btoa("0123456789abcdef"),
      },
    },
    ...["302", "404", "503"].map((status) => ({
      headers: { "X-Echo-Status": status, "X-Echo-Headers": JSON.stringify(upstreamHeaders) },
    })),
    ...origins.flatMap((Origin): Variant[] => [
      { headers: { Origin } },
      { method: "OPTIONS", headers: { Origin, "Access-Control-Request-Method": "PUT" } },
    ]),
    ...listBodyVariants(annotations),
    ...(deniedAddress ? [{ sourceAddress: deniedAddress }] : []),
    ...(annotations.getString("auth-url")
      ? [
          { headers: { "X-Token": "403" } },
          { headers: authHeaders },
          { headers: { "X-Auth-Headers": JSON.stringify(authHeaders) } },
        ]
      : []),
  ];
  const all = variants.map((variant) => ({ ...allowed, ...variant, headers: { ...credentials, ...variant.headers } }));
  return { allowed, all, isProtected: Boolean(allowedAddress) || Object.keys(credentials).length > 0 };
}

/** An address in the first IPv4 range. */
function findClientAddress(cidrs: string[]): string | undefined {
  const cidr = cidrs.find((text) => text.includes(".") && !text.startsWith("0."));
  return cidr?.replace(/\.0\/\d+$/, ".1").replace(/\/\d+$/, "");
}

function listBodyVariants(annotations: Annotations): Variant[] {
  const [, digits, unit = ""] = /^(\d+)([kmg]?)$/i.exec(annotations.getString("proxy-body-size") ?? "") ?? [];
  const limit = digits ? Number(digits) * 1024 ** " kmg".indexOf(unit.toLowerCase() || " ") : DEFAULT_BODY_LIMIT;
  const accepted = { method: "POST", bodyLength: Math.min(limit || Infinity, MAX_SENT_BODY_LENGTH) };
  return limit ? [accepted, { method: "POST", headers: { "Content-Length": String(limit + 1) } }] : [accepted];
}
