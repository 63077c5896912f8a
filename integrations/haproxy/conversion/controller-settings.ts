// Compares the controller-wide settings of nginx with those of HAProxy.
import type { Ingress } from "../../../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject } from "../../../kubernetes/objects.ts";
import { formatList } from "../../../lib/text.ts";
import { getNginxAnnotations, isTrue, NGINX_PREFIX, splitList } from "../../ingress-nginx/annotations.ts";
import { isDefaultClass } from "../../ingress-nginx/classes.ts";
import { parseFlags } from "../../ingress-nginx/controllers.ts";
import type { HAProxySettings } from "../controller.ts";
import { isControllerMissing, type Issuer, type Routing } from "../routing.ts";
import { checkService } from "./exposure.ts";
import {
  type AcceptedRisks,
  applyAcceptedRisks,
  type ConversionFinding,
  createFinding,
  type ObjectFindings,
} from "./findings.ts";
import { hasConvertedRules, listLostProtections } from "./migrated.ts";
import { GENERATED_LABEL } from "./services.ts";

type Config = Record<string, string>;

/** The protections in nginx's ConfigMap that HAProxy has no setting for. */
const UNSUPPORTED_PROTECTION =
  /^(block-(user-agents|referers)|enable-(modsecurity|owasp-modsecurity-crs)|plugins|(main|http|server|location|stream|modsecurity)-snippet)$/;
/** The protections in nginx's ConfigMap that become rules of each converted Ingress. */
const CONVERTED_PROTECTION = /^(global-auth-url|(whitelist|denylist)-source-range|force-ssl-redirect)$/;
const NGINX_ONLY_CHECK = /^(controllers|watch-namespace-selector|enable-ssl-passthrough|annotations-prefix)$/;
const DISABLED_SNIPPETS_REASON =
  "the converted rules are config snippets; without them protected routes deny every request, and the others lose nginx's limits and headers";
const DEFAULT_CLASS_REASON = "new Ingresses without a class have no controller until HAProxy's class is the default";

/** Whether `finding` occurs with any HAProxy settings, so that it is certain before HAProxy is installed. */
export function isUnconditionalFinding({ key }: ConversionFinding): boolean {
  return UNSUPPORTED_PROTECTION.test(key) || NGINX_ONLY_CHECK.test(key);
}

/** Reports Ingresses of nginx's class without a controller, whose settings therefore cannot be checked. */
export function checkControllerExists(routing: Routing, acceptedRisks: AcceptedRisks): ObjectFindings[] {
  if (!isControllerMissing(routing)) return [];
  const reason =
    "no ingress-nginx controller of this class was found, so its global authentication, address lists and load balancer were not checked; check nginxClass and nginxApplications";
  return [
    applyAcceptedRisks(routing.nginxClassRef, [createFinding("controller", "unprotected", reason)], acceptedRisks),
  ];
}

/** Returns a result for each object that has findings. */
export function checkControllerSettings(
  routing: Routing,
  haproxy: HAProxySettings,
  acceptedRisks: AcceptedRisks,
): ObjectFindings[] {
  const { nginx, nginxClasses, issuers = [], ingresses } = routing;
  const results: ObjectFindings[] = [];
  const addFindings = (object: KubeObject | undefined, findings: Iterable<ConversionFinding>): void => {
    if (object) results.push(applyAcceptedRisks(object, findings, acceptedRisks));
  };
  const config = nginx.configMaps.configmap?.data ?? {};
  const keys = [config, ...ingresses.map(getNginxAnnotations)].flatMap((settings) => Object.keys(settings));
  const usesAddressLists = keys.some((key) => key.endsWith("-source-range"));
  const hasForeignIngress = routing.migrated.some(
    (ingress) => !hasConvertedRules(ingress) && !ingress.metadata.labels?.[GENERATED_LABEL],
  );

  addFindings(
    nginx.configMaps.configmap,
    checkConfigMap(config, haproxy.config ?? {}, usesAddressLists, hasForeignIngress),
  );
  for (const protocol of ["tcp", "udp"]) {
    const configMap = nginx.configMaps[`${protocol}-services-configmap`];
    addFindings(configMap, checkForwardedPorts(Object.keys(configMap?.data ?? {}), protocol, haproxy));
  }
  for (const service of nginx.services) addFindings(service, checkService(service, routing, haproxy, usesAddressLists));
  addFindings(nginx.workloads[0], checkController(routing, haproxy));
  if (haproxy.disabledSnippets && ingresses.length > 0)
    addFindings(routing.haproxy.workloads[0], [
      createFinding("disable-config-snippets", "unprotected", DISABLED_SNIPPETS_REASON),
    ]);
  for (const ingressClass of nginxClasses.filter(isDefaultClass))
    addFindings(ingressClass, [createFinding("default", "different", DEFAULT_CLASS_REASON)]);
  for (const issuer of issuers) addFindings(issuer, checkIssuer(issuer, routing));
  for (const ingress of ingresses.filter(({ spec }) => haproxy.servesIngressWithoutClass && !spec?.ingressClassName))
    addFindings(ingress, [createMissingClassFinding(ingress)]);
  return results.filter(({ findings }) => findings.length > 0);
}

function isEnabled(value = ""): boolean {
  return !/^(false)?$/i.test(value.trim());
}

/** Returns why HAProxy does not enforce the setting `key: value` of nginx's ConfigMap, if that is a protection. */
function explainLostProtection(key: string, value: string, haproxy: Config): string | undefined {
  const toSet = (...lists: (string | undefined)[]): Set<string> => new Set(lists.flatMap(splitList).filter(Boolean));
  const allowed = toSet(haproxy["allow-list"], haproxy.whitelist);
  const denied = toSet(haproxy["deny-list"], haproxy.blacklist);
  if (/^(whitelist|allowlist)-source-range$/.test(key) && (allowed.size === 0 || !allowed.isSubsetOf(toSet(value))))
    return "HAProxy's ConfigMap does not have the same allow-list";
  if (/^(denylist-source-range|block-cidrs)$/.test(key) && !denied.isSupersetOf(toSet(value)))
    return "HAProxy's ConfigMap does not have the same deny-list";
  if (key === "force-ssl-redirect" && !isTrue(haproxy["ssl-redirect"]))
    return "HAProxy's ConfigMap does not have ssl-redirect: true";
  const isUnsupported = (UNSUPPORTED_PROTECTION.test(key) || key === "global-auth-url") && toSet(value).size > 0;
  return isUnsupported ? "the setting protects every Ingress, and HAProxy has no equivalent" : undefined;
}

function* checkConfigMap(
  nginx: Config,
  haproxy: Config,
  usesAddressLists: boolean,
  hasForeignIngress: boolean,
): Generator<ConversionFinding> {
  for (const [key, value] of Object.entries(nginx)) {
    const reason = isEnabled(value) && explainLostProtection(key, value, haproxy);
    if (!reason) continue;
    if (!CONVERTED_PROTECTION.test(key)) yield createFinding(key, "unprotected", reason);
    else if (hasForeignIngress)
      yield createFinding(key, "unprotected", `an Ingress of HAProxy's class has no converted rules, and ${reason}`);
    else yield createFinding(key, "weaker", "converted Ingresses keep the protection, and new Ingresses do not get it");
  }
  if (isTrue(nginx["use-proxy-protocol"]) && !haproxy["proxy-protocol"]) {
    const reason = "without proxy-protocol in its ConfigMap, HAProxy fails the connection or loses the client address";
    yield createFinding("use-proxy-protocol", usesAddressLists ? "unprotected" : "offline", reason);
  }
  for (const key of ["add-headers", "proxy-set-headers", "ssl-protocols", "ssl-ciphers"])
    if (isEnabled(nginx[key])) yield createFinding(key, "weaker", "the setting is not converted");
}

function checkForwardedPorts(ports: string[], protocol: string, { services }: HAProxySettings): ConversionFinding[] {
  const haproxyPorts = services?.flatMap(({ spec }) => spec?.ports ?? []).map(({ port }) => String(port)) ?? [];
  const reason = `nginx forwards this ${protocol.toUpperCase()} port, and HAProxy's Service does not have it`;
  return ports
    .filter((port) => protocol !== "tcp" || !haproxyPorts.includes(port))
    .map((port) => createFinding(port, "offline", reason));
}

function* checkController(routing: Routing, haproxy: HAProxySettings): Generator<ConversionFinding> {
  const { workloads, flags, configMaps } = routing.nginx;
  if (routing.isPartial && flags.configmap && !configMaps.configmap) {
    const reason = `ConfigMap ${flags.configmap} is not in the input, so global authentication and address lists were not checked`;
    yield createFinding("configmap", "unprotected", reason);
  }
  if (!routing.issuers) {
    const reason =
      "this identity cannot list cert-manager's Issuers and ClusterIssuers; certificates stop renewing if an HTTP-01 solver names nginx's class";
    yield createFinding("solver", "offline", reason);
  }
  if (new Set(workloads.map((workload) => parseFlags(workload).configmap)).size > 1) {
    const reason = `${formatList(workloads.map(getDisplayName))} use different ConfigMaps, and only the last ConfigMap is checked`;
    yield createFinding("controllers", "unprotected", reason);
  }
  if (flags["watch-namespace-selector"])
    yield createFinding("watch-namespace-selector", "unprotected", "HAProxy would serve namespaces that nginx ignores");
  const passthrough = routing.ingresses.filter((ingress) => isTrue(getNginxAnnotations(ingress)["ssl-passthrough"]));
  if (passthrough.length > 0 && !isTrue(flags["enable-ssl-passthrough"])) {
    const reason = `nginx ignores ssl-passthrough without this flag, and HAProxy would pass TLS through unchecked; remove the annotation from ${formatList(passthrough.map(getDisplayName))}`;
    yield createFinding("enable-ssl-passthrough", "unprotected", reason);
  }
  const { "annotations-prefix": prefix, "default-ssl-certificate": certificate } = flags;
  if (prefix !== undefined && `${prefix}/` !== NGINX_PREFIX)
    yield createFinding("annotations-prefix", "unprotected", `annotations under ${prefix} are not checked`);
  if (certificate !== undefined && certificate !== haproxy.defaultCertificate)
    yield createFinding("default-ssl-certificate", "different", `HAProxy's default certificate is not ${certificate}`);
  const bodyReason = "HAProxy applies proxy-body-size to a body without Content-Length only within its first buffer";
  yield createFinding("chunked-bodies", "weaker", bodyReason);
  if (flags["default-backend-service"])
    yield createFinding("default-backend-service", "different", "HAProxy answers 404 itself for a path without a rule");
}

function* checkIssuer({ spec }: Issuer, { scope }: Routing): Generator<ConversionFinding> {
  const solvers = spec?.acme?.solvers?.flatMap(({ http01 }) => http01?.ingress ?? []) ?? [];
  const solverClasses = solvers.map((solver) => solver.ingressClassName ?? solver.class);
  const reason = "an HTTP-01 solver names nginx's class, so certificates stop renewing once DNS points at HAProxy";
  if ([...scope.classNames, ...scope.aliases].some((name) => solverClasses.includes(name)))
    yield createFinding("solver", "offline", reason);
}

function createMissingClassFinding(ingress: Ingress): ConversionFinding {
  const reason =
    "HAProxy also serves the unconverted original; set spec.ingressClassName, or run HAProxy with --ingress.class and without --empty-ingress-class";
  return createFinding(
    "classless",
    listLostProtections(ingress, ingress).length > 0 ? "unprotected" : "different",
    reason,
  );
}
