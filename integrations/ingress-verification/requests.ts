// Derives the requests of a verification from Ingresses.
import type { Ingress } from "../../kubernetes/kinds.ts";
import { getNamespacedName } from "../../kubernetes/objects.ts";
import { getNginxAnnotations, isTrue, splitList } from "../ingress-nginx/annotations.ts";
import type { Scheme } from "./address.ts";
import { CONTROLLER_SUBJECT, type Difference } from "./differences.ts";
import { listSamplePaths, toRequestPath } from "./sample-paths.ts";

export interface RateLimit {
  count: number;
  periodMs: number;
}

export interface VerificationRequest {
  /** `declared` is a path of the Ingress, `encoded` another spelling of it, and `boundary` a path near it. */
  kind: "declared" | "encoded" | "boundary";
  method: "GET" | "HEAD" | "OPTIONS";
  scheme: Scheme;
  path: string;
  /** The declared path from which `path` is derived. */
  routePath: string;
  headers?: Record<string, string>;
  /** Distinguishes requests that differ only in `method` or `headers`. */
  variant?: string;
  /** The limits that count this request. Requests that share a limit have the same object. */
  rateLimits: RateLimit[];
}

/** The requests of one Ingress for one host. */
export interface RequestGroup {
  /** `namespace/name`, or `CONTROLLER_SUBJECT`. */
  subject: string;
  host: string;
  isProtected: boolean;
  /** A canary makes the responses of `host` random. */
  hasCanary: boolean;
  requests: VerificationRequest[];
}

type Annotations = Record<string, string>;
type RequestFields = Pick<VerificationRequest, "kind" | "path"> & Partial<VerificationRequest>;

/** The routes of one Ingress for one host. */
interface Site {
  subject: string;
  host: string;
  paths: string[];
  /** The paths of rules without a host. Proxies differ in whether such a rule also applies to `host`. */
  hostlessPaths?: string[];
  annotations: Annotations;
  hasTls: boolean;
  rateLimits: RateLimit[];
}

/** A DNS label and a path segment that no route is expected to have. */
const UNUSED_NAME = "runbook-verify";
const UNKNOWN_HOST = `${UNUSED_NAME}.invalid`;
const HOST_NAME = /^(?=.{1,253}$)[\w-]+(\.[\w-]+)*$/;
const PROTECTION = /^(auth-|enable-(modsecurity|owasp)|satisfy$)|-(source-range|snippet)$/;
const SNIPPET_LOCATION = /\blocation\s+(?:[=~^*]{1,2}\s*)?(?:"([^"\n]+)"|([/^\\(][^\s{]*))\s*\{/g;
const MINUTE_MS = 60_000;

/** Returns the requests, and a difference for each host or path from which no request can be derived. */
export function deriveRequests(
  ingresses: Ingress[],
  schemes: Scheme[],
): { groups: RequestGroup[]; differences: Difference[] } {
  const differences: Difference[] = [];
  // The order decides which Ingress names a shared request, so it must not depend on the order of the input.
  const sites = ingresses
    .map((ingress) => ({ ingress, subject: getNamespacedName(ingress) }))
    .toSorted((a, b) => Number(a.subject > b.subject) - Number(a.subject < b.subject))
    .flatMap(({ ingress, subject }) =>
      listSites(ingress, subject, (text, reason) =>
        differences.push({ name: `${subject}:unverified:${text}`, request: "none", old: reason, new: "not requested" }),
      ),
    );
  sites.push({
    subject: CONTROLLER_SUBJECT,
    host: UNKNOWN_HOST,
    paths: [],
    annotations: {},
    hasTls: false,
    rateLimits: [],
  });
  const sitesByHost = Map.groupBy(sites, ({ host }) => host);
  const [partialSite] =
    sitesByHost
      .values()
      .find((list) => list.every(({ host, paths }) => host !== UNKNOWN_HOST && !paths.includes("/"))) ?? [];
  if (partialSite) partialSite.hostlessPaths = sitesByHost.get(UNKNOWN_HOST)?.flatMap(({ paths }) => paths);
  const groups = [...sitesByHost.values()].flatMap((hostSites) => buildGroups(hostSites, schemes));
  return { groups, differences };
}

function listSites(ingress: Ingress, subject: string, onInvalid: (text: string, reason: string) => void): Site[] {
  const annotations = getNginxAnnotations(ingress);
  const { rules = [], defaultBackend, tls = [] } = ingress.spec ?? {};
  const samplePaths = (path = "/", pathType?: string): string[] => {
    const paths = listSamplePaths(path, pathType);
    if (!paths) onInvalid(toRequestPath(path), "the path is not a supported regular expression");
    return paths ?? [];
  };
  const snippets = `${annotations["server-snippet"] ?? ""}\n${annotations["configuration-snippet"] ?? ""}`;
  const extraPaths = [
    ...[...snippets.matchAll(SNIPPET_LOCATION)].flatMap(([, quoted, bare]) => samplePaths(quoted ?? bare)),
    ...(defaultBackend || annotations["app-root"] ? ["/"] : []),
  ];
  const pathsByHost = new Map<string, string[]>(rules.length === 0 ? [[UNKNOWN_HOST, extraPaths]] : []);
  for (const { host, http } of rules) {
    const paths = [...(http?.paths ?? []).flatMap(({ path, pathType }) => samplePaths(path, pathType)), ...extraPaths];
    const [name = "", ...relatedHosts] = listHosts(host, annotations);
    if (!HOST_NAME.test(name)) onInvalid(encodeURI(name.toWellFormed()), "the host is not a valid name");
    for (const validHost of [name, ...relatedHosts].filter((candidate) => HOST_NAME.test(candidate)))
      pathsByHost.getOrInsert(validHost, []).push(...paths);
  }
  const rateLimits = [
    { count: Number(annotations["limit-rps"]), periodMs: 1000 },
    { count: Number(annotations["limit-rpm"]), periodMs: MINUTE_MS },
  ].filter(({ count }) => Number.isInteger(count) && count > 0);
  const hasTls = tls.length > 0 || isTrue(annotations["force-ssl-redirect"]);
  return Array.from(pathsByHost, ([host, paths]) => ({
    subject,
    host,
    paths: [...new Set(paths)],
    annotations,
    hasTls,
    rateLimits,
  }));
}

/** Returns a name that `host` matches, and then its aliases and the names at its boundary. */
function listHosts(host: string | undefined, annotations: Annotations): string[] {
  if (!host) return [UNKNOWN_HOST];
  const hosts = [host, ...splitList(annotations["server-alias"]).flatMap((aliases) => aliases.split(/\s+/))];
  if (isTrue(annotations["from-to-www-redirect"])) hosts.push(host.startsWith("www.") ? host.slice(4) : `www.${host}`);
  const names = hosts.map((name) => name.toLowerCase().replace(/^\*/, UNUSED_NAME));
  // Proxies differ in whether a wildcard matches several labels.
  return host.startsWith("*.") ? [...names, `a.${names[0]}`] : names;
}

/** `sites` have the same host. A request is sent once, for the Ingress that declares its path if there is one. */
function buildGroups(sites: Site[], schemes: Scheme[]): RequestGroup[] {
  const hasCanary = sites.some(({ annotations }) => isTrue(annotations.canary));
  const limitedSites = sites.filter(({ rateLimits }) => rateLimits.length > 0);
  const seen = new Set<string>();
  const addRequests = (site: Site, requests: VerificationRequest[], candidates: VerificationRequest[]): void => {
    for (const request of candidates) {
      const key = [request.scheme, request.path, request.variant].join(" ");
      // Waiting a minute for each further batch would cost more than the boundary cases are worth.
      const exceedsLimit = site.rateLimits.some(
        ({ count, periodMs }) => periodMs === MINUTE_MS && requests.length >= count,
      );
      if (seen.has(key) || (request.kind === "boundary" && exceedsLimit)) continue;
      seen.add(key);
      requests.push(request);
    }
  };
  // A canary has the paths of the Ingress whose annotations apply.
  const ordered = sites.toSorted((a, b) => Number(isTrue(a.annotations.canary)) - Number(isTrue(b.annotations.canary)));
  const entries = ordered.map((site) => {
    const isProtected = Object.keys(site.annotations).some((key) => PROTECTION.test(key));
    const group: RequestGroup = { subject: site.subject, host: site.host, isProtected, hasCanary, requests: [] };
    return { site, group, candidates: listRequests(site, isProtected, schemes, limitedSites) };
  });
  for (const kind of ["declared", "encoded", "boundary"])
    for (const { site, group, candidates } of entries)
      addRequests(
        site,
        group.requests,
        candidates.filter((request) => request.kind === kind),
      );
  return entries.map(({ group }) => group).filter(({ requests }) => requests.length > 0);
}

function listRequests(
  site: Site,
  isProtected: boolean,
  schemes: Scheme[],
  limitedSites: Site[],
): VerificationRequest[] {
  const mainSchemes = schemes.length > 1 ? [site.hasTls ? ("https" as const) : ("http" as const)] : schemes;
  const buildRequests = (routePath: string, requestSchemes: Scheme[], list: RequestFields[]): VerificationRequest[] =>
    list.flatMap((fields) => {
      const mayLeaveRoute = fields.kind === "boundary" || isTrue(site.annotations.canary);
      const otherSites = limitedSites.filter(
        ({ paths }) => mayLeaveRoute && paths.some((path) => fields.path.startsWith(path)),
      );
      const rateLimits = [...new Set([site, ...otherSites].flatMap((limited) => limited.rateLimits))];
      return requestSchemes.map((scheme) => ({ method: "GET", scheme, routePath, rateLimits, ...fields }));
    });
  const toBoundary = (path: string): RequestFields => ({ kind: "boundary", path });
  return [
    ...site.paths.flatMap((path) => [
      ...buildRequests(path, schemes, [{ kind: "declared", path }, ...(isProtected ? listCommonSpellings(path) : [])]),
      ...buildRequests(path, mainSchemes, [
        ...(isProtected ? listRareSpellings(site, path) : []),
        ...listConditionalRequests(site, path, isProtected),
        ...listBoundaryPaths(path).map(toBoundary),
      ]),
    ]),
    ...buildRequests("/", schemes, [toBoundary("/")]),
    ...buildRequests("/", mainSchemes, [`/${UNUSED_NAME}`, ...(site.hostlessPaths ?? [])].map(toBoundary)),
  ];
}

/** The path with and without a trailing slash, a subpath, a longer segment, and the path in another case. */
function listBoundaryPaths(path: string): string[] {
  const base = path.replace(/\/$/, "");
  const otherCase = base === base.toUpperCase() ? base.toLowerCase() : base.toUpperCase();
  return base ? [base, `${base}/`, `${base}/${UNUSED_NAME}`, `${base}x`, otherCase] : [];
}

/** Spellings of the URL that nginx normalizes before it selects the route, and that another proxy may not. */
function listCommonSpellings(path: string): RequestFields[] {
  const encodeCharacter = (character: string): string => `%${character.charCodeAt(0).toString(16)}`;
  return [`/${path}`, path.replace(/(?<=^\/)[\w.~-]/, encodeCharacter), `/x/..${path}`].map(toEncodedRequest);
}

function listRareSpellings({ host }: Site, path: string): RequestFields[] {
  const separatorForms = ["//", "%2f"].map((separator) => path.replace(/(?<=.)\/(?=.)/, separator));
  return [
    ...[`/x/%2e%2e${path}`, `/x%2f..%2f${path.slice(1)}`, `/.${path}`, ...separatorForms].map(toEncodedRequest),
    { ...toEncodedRequest(path), variant: "host-case", headers: { host: host.toUpperCase() } },
  ];
}

function toEncodedRequest(path: string): RequestFields {
  return { kind: "encoded", path };
}

/** The requests that an annotation treats differently by method or header. */
function listConditionalRequests({ annotations }: Site, path: string, isProtected: boolean): RequestFields[] {
  const requests: Partial<VerificationRequest>[] = isProtected
    ? [
        { method: "HEAD", variant: "head" },
        { method: "OPTIONS", variant: "options" },
      ]
    : [];
  if (isTrue(annotations["enable-cors"])) {
    const allowed = splitList(annotations["cors-allow-origin"]).find((origin) => /^\w+:\/\/[!-~]+$/.test(origin));
    const origins = { "other-origin": `https://${UNKNOWN_HOST}`, "allowed-origin": allowed?.replace("*", UNUSED_NAME) };
    for (const [variant, origin] of Object.entries(origins)) {
      if (!origin) continue;
      requests.push({ variant, headers: { origin } });
      requests.push({
        method: "OPTIONS",
        variant: `preflight-${variant}`,
        headers: { origin, "access-control-request-method": "GET" },
      });
    }
  }
  if (isTrue(annotations.canary)) requests.push(...listCanaryRequests(annotations));
  return requests.map((request) => ({ kind: "declared", path, ...request }));
}

function listCanaryRequests(annotations: Annotations): Partial<VerificationRequest>[] {
  const {
    "canary-by-header": header = "",
    "canary-by-cookie": cookie = "",
    "canary-by-header-value": value,
  } = annotations;
  const isToken = (name: string): boolean => /^[\w.-]+$/.test(name);
  return ["always", "never"].flatMap((choice) => {
    const headerValue = choice === "always" && value && /^[ -~]+$/.test(value) ? value : choice;
    return [
      ...(isToken(header) ? [{ variant: `canary-header-${choice}`, headers: { [header]: headerValue } }] : []),
      ...(isToken(cookie) ? [{ variant: `canary-cookie-${choice}`, headers: { cookie: `${cookie}=${choice}` } }] : []),
    ];
  });
}
