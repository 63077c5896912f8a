// Renders the files that the haproxytech controller 3.0.1 writes for a set of objects.
import { INGRESS, SERVICE } from "../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import { buildManifest } from "../../manifests.ts";
import { LOOPBACK } from "../../processes.ts";
import { type IngressManifest, SERVICE_NAME_LABEL } from "../manifest-types.ts";
import { type Annotations, createLookup, parseBoolean } from "./annotations.ts";
import { Backends, renderDuration, renderSnippet, type ServiceReference } from "./backends.ts";
import { type FrontendInput, type Listeners, renderFrontends, type Route } from "./frontends.ts";
import { CONTROLLER_NAMESPACE, DEFAULT_CLASS, getSettings, type HAProxyOptions } from "./options.ts";
import { CONFIG_FILE } from "./process.ts";
import { buildRules } from "./rules.ts";
import { getAnnotations, getNamespace, Store } from "./store.ts";

export interface RenderOptions extends HAProxyOptions {
  directory: string;
  listeners: Listeners;
  /** The port of the controller's own server, which answers requests that have no route. */
  localPort: number;
  /** The port of the name server that replaces the one in resolv.conf. */
  dnsPort: number;
  /** The origins of the backend snippets that HAProxy has rejected. */
  faultySnippets?: ReadonlySet<string>;
}

const TIMEOUTS = {
  ...{ "http-request": "5s", connect: "5s", client: "50s", "client-fin": "", queue: "5s" },
  ...{ server: "50s", "server-fin": "", tunnel: "1h", "http-keep-alive": "1m" },
};

/** Returns the contents of each file, by its path relative to `options.directory`. */
export function renderFiles(objects: KubeObject[], options: RenderOptions): Map<string, string> {
  const { directory, listeners, localPort, dnsPort, faultySnippets, hosts = {}, files = {} } = options;
  const allObjects = [...buildBuiltInObjects(localPort, options.ingressClass ?? DEFAULT_CLASS), ...objects];
  const store = new Store(allObjects, getSettings(objects, options), directory);
  const disabledTypes = (options.disableConfigSnippets ?? "").split(",").map((type) => type.trim());
  const isEnabled = (type: string): boolean => !disabledTypes.includes(type) && !disabledTypes.includes("all");
  const getSnippet = (type: string): string => (isEnabled(type) && store.settings[`${type}-config-snippet`]) || "";
  const backends = new Backends(store, hosts);
  const ingresses = allObjects.filter((object) => isServed(object, options.ingressClass ?? DEFAULT_CLASS));
  const input = { ...addIngresses(ingresses, store, backends), snippet: getSnippet("frontend") };
  store.addCertificate(store.findSecret(store.settings["ssl-certificate"] ?? "", CONTROLLER_NAMESPACE), "frontend/0_");
  const ruleSections = [...input.globalRules, ...input.ingressRules].map(({ section }) => section);
  const sections = [
    renderGlobal(store.settings, getSnippet("global")),
    renderDefaults(store.settings),
    ["resolvers sandbox", `nameserver loopback ${LOOPBACK}:${dnsPort}`],
    ["peers localinstance", `peer local ${directory}/peer.sock`],
    ...new Map(ruleSections.flatMap((section) => (section ? [[section[0], section] as const] : []))).values(),
    ...renderFrontends(input, listeners, store),
    ...backends.render((origin) => isEnabled("backend") && !faultySnippets?.has(origin)),
  ];
  for (const [name, contents] of Object.entries(files)) store.addFile(`patterns/${name}`, contents);
  return store.files.set(CONFIG_FILE, sections.map((lines) => `${lines.join("\n  ")}\n`).join("\n"));
}

/** The class annotation takes precedence over `ingressClassName`. */
function isServed(object: IngressManifest, className: string): boolean {
  if (object.kind !== INGRESS.kind) return false;
  const annotation = Object.entries(object.metadata.annotations ?? {}).find(([key]) =>
    /(^|\/)ingress\.class$/.test(key),
  );
  return (annotation?.[1] || object.spec?.ingressClassName) === className;
}

/** The controller's default backend, and its route for `/metrics`, which applies to every host that has no rule. */
function buildBuiltInObjects(port: number, ingressClassName: string): KubeObject[] {
  const buildBackend = (name: string): object => ({ service: { name, port: { name: "http" } } });
  const metricsPath = { path: "/metrics", pathType: "ImplementationSpecific", backend: buildBackend("prometheus") };
  const manifests = [
    ...["default-local-service", "prometheus"].flatMap((name) => [
      buildManifest(SERVICE, `${CONTROLLER_NAMESPACE}/${name}`, { spec: { ports: [{ name: "http", port }] } }),
      buildManifest({ apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice" }, `${CONTROLLER_NAMESPACE}/${name}`, {
        metadata: { labels: { [SERVICE_NAME_LABEL]: name } },
        ports: [{ name: "http", port }],
        endpoints: [{ addresses: [LOOPBACK], conditions: { ready: true } }],
      }),
    ]),
    buildManifest(INGRESS, `${CONTROLLER_NAMESPACE}/prometheus`, {
      spec: {
        ingressClassName,
        defaultBackend: buildBackend("default-local-service"),
        rules: [{ http: { paths: [metricsPath] } }],
      },
    }),
  ];
  return manifests as unknown as KubeObject[];
}

/** The controller visits Ingresses in a random order. This function uses the order of `ingresses`. */
function addIngresses(ingresses: IngressManifest[], store: Store, backends: Backends): Omit<FrontendInput, "snippet"> {
  const input: Omit<FrontendInput, "snippet"> = {
    routes: [],
    globalRules: buildRules(createLookup(store.settings), store),
    ingressRules: [],
    defaultBackend: "",
    hasPassthrough: false,
  };
  for (const ingress of ingresses) {
    // The default backend of any Ingress serves every unmatched request, and gets none of the Ingress's rules.
    const defaultService = ingress.spec?.defaultBackend?.service;
    input.defaultBackend = (defaultService && backends.add(ingress, defaultService)) ?? input.defaultBackend;
    addCertificates(ingress, store);
    if (!ingress.spec?.rules?.some(({ http }) => http)) continue;
    const lookup = createLookup(getAnnotations(ingress), store.settings);
    const [rules, isPassthrough] = [buildRules(lookup, store, ingress), lookup("ssl-passthrough") === "true"];
    input.ingressRules.push(...rules);
    input.hasPassthrough ||= isPassthrough;
    for (const { service: reference, ...route } of listPaths(ingress)) {
      const backend = backends.add(ingress, reference, isPassthrough ? "tcp" : "http");
      const service = store.findService(getNamespace(ingress), reference.name);
      if (backend && service)
        input.routes.push({ ...route, backend, acl: getAnnotations(service)["route-acl"], isPassthrough, rules });
    }
  }
  return input;
}

/** A `tls` item without hosts is ignored. */
function addCertificates(ingress: IngressManifest, store: Store): void {
  const entries = (ingress.spec?.tls ?? []).flatMap(({ hosts = [], secretName = "" }) =>
    hosts.map((host) => [host, secretName] as const),
  );
  for (const name of new Map(entries).values())
    store.addCertificate(store.findSecret(name, getNamespace(ingress)), "frontend/");
}

/** Of two paths with the same host, type, text and port name, the later one replaces the earlier. */
function listPaths({
  spec,
}: IngressManifest): Iterable<Pick<Route, "host" | "path" | "pathType"> & { service: ServiceReference }> {
  const paths = (spec?.rules ?? []).flatMap(({ host = "", http }) =>
    (http?.paths ?? []).flatMap(({ path = "", pathType, backend: { service } }) =>
      service ? [{ host, path, pathType, service }] : [],
    ),
  );
  return new Map(
    paths.map((item) => [[item.host, item.pathType, item.path, item.service.port?.name].join(" "), item]),
  ).values();
}

function renderGlobal(settings: Annotations, snippet: string): string[] {
  return [
    "global",
    "default-path config",
    "localpeer local",
    "httpclient.resolvers.id sandbox",
    // Without a limit, HAProxy sizes its tables from the machine's limit on open files.
    `maxconn ${settings.maxconn ?? 2000}`,
    ...(settings.nbthread ? [`nbthread ${settings.nbthread}`] : []),
    "tune.ssl.default-dh-param 2048",
    "ssl-default-bind-options no-sslv3 no-tls-tickets no-tlsv10",
    ...renderDuration("hard-stop-after", settings["hard-stop-after"] ?? "30m"),
    ...renderSnippet(snippet),
  ];
}

function renderDefaults(settings: Annotations): string[] {
  const deprecatedMode = ["http-keep-alive", "http-server-close"].find((name) => parseBoolean(settings[name] ?? ""));
  return [
    "defaults haproxytech",
    "option redispatch 0",
    `option ${settings["http-connection-mode"] || (deprecatedMode ?? "http-keep-alive")}`,
    ...Object.entries(TIMEOUTS).flatMap(([name, value]) =>
      renderDuration(`timeout ${name}`, settings[`timeout-${name}`] || value),
    ),
  ];
}
