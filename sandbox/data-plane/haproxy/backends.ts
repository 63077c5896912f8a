// The backend sections. The Ingresses that use one port of a Service share a backend, unless they are standalone.
import { getNamespacedName } from "../../../kubernetes/objects.ts";
import type { IngressBackend, IngressManifest, ServiceManifest, ServicePort } from "../manifest-types.ts";
import { createLookup, type Lookup, parseBoolean, parseDuration, splitWords } from "./annotations.ts";
import { computeId, getAnnotations, getNamespace, type Store } from "./store.ts";

const SNIPPET = "backend-config-snippet";
const ALGORITHMS = /^(roundrobin|static-rr|leastconn|first|source|uri|url_param|hdr|random|rdp-cookie|hash)(\(| |$)/;
const PROXY_PROTOCOLS = /^proxy(-v1|-v2(-ssl(-cn)?)?)?$/;

export type ServiceReference = NonNullable<IngressBackend["service"]>;

interface Backend {
  settings: string[];
  defaultServer: string[];
  servers: string[];
  /** By origin, such as `ingress:BACKEND/NAMESPACE/NAME`. */
  snippets: Map<string, string>;
}

export class Backends {
  readonly #backends = new Map<string, Backend>();
  readonly #store: Store;
  readonly #hosts: Record<string, string>;

  constructor(store: Store, hosts: Record<string, string>) {
    this.#store = store;
    this.#hosts = hosts;
  }

  /**
   * Returns the backend's name, or undefined if the Service or its port does not exist. In a shared backend, the last
   * Ingress sets the options, and the first sets the servers.
   */
  add(ingress: IngressManifest, reference: ServiceReference, mode: "http" | "tcp" = "http"): string | undefined {
    const service = this.#store.findService(getNamespace(ingress), reference.name);
    const port = service?.spec.ports?.find(
      ({ name, port }) => port === reference.port?.number || (name && name === reference.port?.name),
    );
    if (!service || !port) return undefined;
    const sources = [getAnnotations(service), getAnnotations(ingress), this.#store.settings];
    const isStandalone = sources.some((source) => source["standalone-backend"] === "true");
    const owner = isStandalone ? ingress : service;
    const name = `${isStandalone ? "ing_" : ""}${getNamespace(owner)}_${owner.metadata.name}_${port.name || port.port}`;
    const { servers = this.#listServers(service, port), snippets = new Map<string, string>() } =
      this.#backends.get(name) ?? {};
    for (const object of [service, ingress]) {
      const snippet = getAnnotations(object)[SNIPPET];
      if (snippet) snippets.set(`${object.kind.toLowerCase()}:${name}/${getNamespacedName(object)}`, snippet);
    }
    const lookup = createLookup(...sources);
    const defaultServer = buildServerOptions(lookup, this.#store);
    if (service.spec.type === "ExternalName") defaultServer.push("init-addr last,libc,none");
    this.#backends.set(name, { settings: buildSettings(lookup, mode), defaultServer, servers, snippets });
    return name;
  }

  /** `isEnabled` decides whether a snippet is included, from its origin and the digest of its text. */
  render(isEnabled: (origin: string) => boolean): string[][] {
    return [...this.#backends.entries()].map(([name, { settings, defaultServer, servers, snippets }]) => {
      const enabled = [["configmap:settings", this.#store.settings[SNIPPET] ?? ""] as const, ...snippets]
        .map(([origin, snippet]) => [`${origin}@${computeId(snippet)}`, snippet] as const)
        .filter(([origin, snippet]) => snippet && isEnabled(origin));
      const select = (type: string): typeof enabled => enabled.filter(([origin]) => origin.startsWith(type));
      const ordered = [...select("configmap"), ...select("service").slice(0, 1), ...select("ingress")];
      return [
        `backend ${name}`,
        ...settings,
        ...(defaultServer.length > 0 ? [`default-server ${defaultServer.join(" ")}`] : []),
        ...renderSnippet(ordered.map(([origin, snippet]) => `### ${origin} ###\n${trimNewlines(snippet)}`).join("\n")),
        ...servers.map((server, index) => `server SRV_${index + 1} ${server}`),
      ];
    });
  }

  #listServers(service: ServiceManifest, { name = "", port }: ServicePort): string[] {
    if (service.spec.type === "ExternalName") {
      // An unknown name stays unresolved, without a DNS query.
      const { externalName = "" } = service.spec;
      const address = this.#hosts[externalName.replace(/\.$/, "")] ?? "none";
      return [`${externalName}:${port} enabled init-addr ${address}`];
    }
    const findPort = (ports?: ServicePort[]): number | undefined =>
      ports?.find((item) => (item.name ?? "") === name)?.port;
    const slices = this.#store.listEndpointSlices(service).filter(({ ports }) => findPort(ports));
    const endpoints = slices.flatMap(({ endpoints }) => endpoints ?? []).filter(({ conditions }) => conditions?.ready);
    const addresses = new Set(endpoints.flatMap(({ addresses }) => addresses));
    return [...addresses].map((address) => `${address}:${findPort(slices[0]?.ports)} enabled`);
  }
}

function trimNewlines(text: string): string {
  return text.replaceAll(/^\n+|\n+$/g, "");
}

export function renderSnippet(snippet: string): string[] {
  if (!snippet) return [];
  return ["###_config-snippet_### BEGIN", ...trimNewlines(snippet).split("\n"), "###_config-snippet_### END"];
}

/** Returns the origins of the backend snippets that `errors` names. The controller reads only the first line of each alert. */
export function findFaultySnippets(config: string, errors: string): string[] {
  const lines = config.split("\n");
  return [...errors.matchAll(/^\[ALERT\][^[\n]*\[[^:\]]*:(\d+)\]/gm)].flatMap(([, lineNumber]) => {
    const marker = lines.slice(0, Number(lineNumber)).findLast((line) => /^( {2}###|backend)/.test(line));
    return /^ {2}### (\w+:.+) ###$/.exec(marker ?? "")?.[1] ?? [];
  });
}

export function renderDuration(keyword: string, text: string): string[] {
  const milliseconds = parseDuration(text);
  return milliseconds === undefined ? [] : [`${keyword} ${milliseconds}`];
}

function buildSettings(lookup: Lookup, mode: string): string[] {
  const [cookie] = splitWords(lookup("cookie-persistence"));
  const httpCheck = splitWords(lookup("check-http")).join(" ");
  return [
    `mode ${mode}`,
    ALGORITHMS.test(lookup("load-balance")) && `balance ${lookup("load-balance")}`,
    mode === "http" && parseBoolean(lookup("forwarded-for")) && "option forwardfor",
    `${parseBoolean(lookup("abortonclose")) ? "" : "no "}option abortonclose`,
    mode === "http" && httpCheck !== "" && `option httpchk ${httpCheck}`,
    ...renderDuration("timeout check", lookup("timeout-check")),
    ...renderDuration("timeout server", lookup("timeout-server")),
    ...(cookie ? [`cookie ${cookie} dynamic indirect nocache insert`, "dynamic-cookie-key sandbox"] : []),
  ].filter((line) => line !== false);
}

function buildServerOptions(lookup: Lookup, store: Store): string[] {
  const certificate = store.addCertificate(store.findSecret(lookup("server-crt")), "backend/");
  const authority = store.addCertificate(store.findSecret(lookup("server-ca")), "ca/", ["tls.crt"]);
  const isTls = parseBoolean(lookup("server-ssl")) || Boolean(certificate ?? authority);
  const proxyProtocol = lookup("send-proxy-protocol").toLowerCase();
  return [
    parseBoolean(lookup("check")) && "check",
    ...renderDuration("inter", lookup("check-interval")),
    /^\d+$/.test(lookup("pod-maxconn")) && `maxconn ${lookup("pod-maxconn")}`,
    PROXY_PROTOCOLS.test(proxyProtocol) && `send-${proxyProtocol.replace("-v1", "")}`,
    isTls && `ssl verify ${authority ? `required ca-file ${authority}` : "none"}`,
    isTls && lookup("server-proto") !== "h1" && "alpn h2,http/1.1",
    certificate && `crt ${certificate}`,
    lookup("server-proto") === "h2" && "proto h2",
  ].filter((option) => typeof option === "string");
}
