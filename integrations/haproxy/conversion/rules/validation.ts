// What ingress-nginx does with annotations that it does not define or accept, and the annotations without a conversion.
import { formatList } from "../../../../lib/text.ts";
import { isAddressList } from "../../../ingress-nginx/annotation-schema.ts";
import { isTrue, parseAnnotations, splitList } from "../../../ingress-nginx/annotations.ts";
import type { IngressContext } from "../contract.ts";
import { type ConversionFinding, createFinding, type Risk } from "../findings.ts";
import { getAuthSecretName } from "./basic-auth.ts";
import { OBJECT_REFERENCE } from "./generated-objects.ts";

type Annotations = Record<string, string>;
type UnsupportedAnnotation = [
  names: string,
  risk: Risk,
  reason: string,
  isActive?: (nginx: Annotations, context: IngressContext, value: string) => unknown,
];

const CROSS_NAMESPACE_SETTING = "allow-cross-namespace-resources";
const ADDRESS_LISTS = ["allowlist-source-range", "whitelist-source-range", "denylist-source-range"];

const UNSUPPORTED: UnsupportedAnnotation[] = [
  ["auth-tls-secret", "unprotected", "HAProxy verifies client certificates only controller-wide (client-ca)"],
  [
    "enable-modsecurity enable-owasp-core-rules modsecurity-snippet",
    "unprotected",
    "HAProxy has no ModSecurity",
    // Without nginx's ConfigMap, ModSecurity may be enabled for the whole controller.
    (nginx, { settings, hasSettings }, value) =>
      isEnabled(value) &&
      isTrue(nginx["enable-modsecurity"] ?? (hasSettings ? settings["enable-modsecurity"] : "true")),
  ],
  ["stream-snippet", "unprotected", "a TCP or UDP server has no conversion"],
  [
    "proxy-ssl-verify",
    "unprotected",
    "nginx also verifies the certificate of auth-url with this CA, and HAProxy cannot",
    (nginx) =>
      nginx["proxy-ssl-verify"] === "on" && nginx["proxy-ssl-secret"] && /^https/i.test(nginx["auth-url"] ?? ""),
  ],
  ["ssl-ciphers", "weaker", "HAProxy sets ciphers only controller-wide"],
  [
    "ssl-prefer-server-ciphers",
    "different",
    "HAProxy always prefers its own order of ciphers",
    (nginx) => !isTrue(nginx["ssl-prefer-server-ciphers"]),
  ],
  [
    "limit-rate",
    "weaker",
    "HAProxy does not limit the bandwidth",
    (nginx) => Number(nginx["limit-rate"]) > 0 && nginx["proxy-buffering"] === "on",
  ],
  ["custom-http-errors", "different", "clients get the upstream's own error responses"],
  ["default-backend", "different", "clients get 503 while the Service has no endpoints"],
  ["mirror-target", "different", "HAProxy sends no copy of a request"],
  ["service-upstream", "different", "HAProxy connects to the endpoints, not to the address of the Service"],
  ["auth-cache-key", "different", "HAProxy sends a subrequest for every request", (nginx) => nginx["auth-url"]],
  ["enable-opentelemetry", "different", "HAProxy creates no spans"],
  ["proxy-http-version", "different", "HAProxy sends HTTP/1.1", (nginx) => nginx["proxy-http-version"] === "1.0"],
];

const UNSUPPORTED_BY_NAME = new Map(
  UNSUPPORTED.flatMap((row) => row[0].split(" ").map((name) => [name, row] as const)),
);

function isEnabled(value: string): boolean {
  return !/^(false|f|0|off)$/i.test(value);
}

/** The annotation that names an object in another namespace, unless nginx allows that. */
function findCrossNamespaceKey(context: IngressContext): string | undefined {
  const { nginx, settings } = context;
  if (isTrue(settings[CROSS_NAMESPACE_SETTING])) return undefined;
  const references = {
    "auth-secret": getAuthSecretName(context),
    "proxy-ssl-secret": nginx["proxy-ssl-secret"],
    "auth-proxy-set-headers": nginx["auth-url"] && nginx["auth-proxy-set-headers"],
  };
  const isForeign = (name = ""): boolean =>
    name.includes("/") && !name.startsWith(`${context.ingress.metadata.namespace}/`);
  return Object.entries(references).find(([, name]) => isForeign(name))?.[0];
}

/** Why nginx answers 503 on every route of the Ingress, if it does. */
export function findDenialReason(context: IngressContext): { key: string; reason: string } | undefined {
  const { nginx, settings, hasSettings, getObject } = context;
  const crossNamespaceKey = findCrossNamespaceKey(context);
  if (crossNamespaceKey) {
    const reason = `the object is in another namespace, and nginx's ConfigMap does not set ${CROSS_NAMESPACE_SETTING}`;
    return { key: crossNamespaceKey, reason };
  }
  const invalidList = ADDRESS_LISTS.find((name) => name in nginx && !isAddressList(nginx[name] ?? ""));
  if (invalidList) return { key: invalidList, reason: "an entry is not an IP address or a CIDR" };
  if (nginx["auth-url"] && !splitList(nginx["auth-response-headers"]).every((name) => /^[\w-]*$/.test(name)))
    return { key: "auth-response-headers", reason: "an entry is not a header name" };

  const name = nginx["custom-headers"];
  const configMap = name && OBJECT_REFERENCE.test(name) ? getObject("ConfigMap", name) : "unknown";
  if (!configMap) return { key: "custom-headers", reason: "the ConfigMap does not exist" };
  const allowedNames = splitList(settings["global-allowed-response-headers"]);
  if (
    configMap !== "unknown" &&
    hasSettings &&
    Object.keys(configMap.data ?? {}).some((key) => !allowedNames.includes(key))
  )
    return { key: "custom-headers", reason: "a header is not in global-allowed-response-headers" };
  return undefined;
}

function* checkUnsupported(context: IngressContext): Generator<ConversionFinding> {
  const { nginx } = context;
  for (const [name, value] of Object.entries(nginx)) {
    const [, risk, reason = "", isActive] = UNSUPPORTED_BY_NAME.get(name) ?? [];
    if (risk && (isActive ? isActive(nginx, context, value) : isEnabled(value)))
      yield createFinding(name, risk, reason);
  }
}

/** The controller reads these annotations only together with another. */
function isRead(name: string, nginx: Annotations): boolean {
  if (/^auth-(realm|secret(-type)?)$/.test(name)) return "auth-type" in nginx;
  if (name.startsWith("auth-tls-")) return "auth-tls-secret" in nginx;
  return !name.startsWith("auth-") || name === "auth-type" || "auth-url" in nginx;
}

function createRejectionFinding(name: string): ConversionFinding {
  const reason =
    "ingress-nginx 1.12 and later ignores an Ingress with this value, unless validation is disabled, and HAProxy serves it";
  // A redirect exposes no upstream.
  return createFinding(
    name,
    name.endsWith("-redirect") && !name.startsWith("from-") ? "different" : "unprotected",
    reason,
  );
}

/** ingress-nginx rates a snippet as Critical, and 1.12 lowered the default of the accepted level to High. */
function checkSnippetRisk({ settings, hasSettings }: IngressContext, names: string[]): ConversionFinding[] {
  const level = settings["annotations-risk-level"] ?? "High";
  if (!hasSettings || /^critical$/i.test(level)) return [];
  const reason =
    "nginx ignores an Ingress with a snippet unless annotations-risk-level is Critical, and HAProxy serves it";
  return names.filter((name) => name.endsWith("-snippet")).map((name) => createFinding(name, "unprotected", reason));
}

export function checkAnnotations(context: IngressContext): { findings: ConversionFinding[]; notes: string[] } {
  const { ingress, nginx, isValidated } = context;
  const { values, invalid, undefinedNames } = parseAnnotations(ingress, isValidated);
  const findings = [...checkUnsupported(context), ...checkSnippetRisk(context, Object.keys(values))];
  const notes =
    undefinedNames.length > 0
      ? [`ingress-nginx does not define ${formatList(undefinedNames, 20)}, which had no effect`]
      : [];
  const denial = findDenialReason(context);
  if (denial)
    findings.push(createFinding(denial.key, "offline", `${denial.reason}, so all requests get 503, as in nginx`));
  for (const { name, effect } of invalid.filter((item) => isRead(item.name, nginx))) {
    if (effect === "default") notes.push(`the value of ${name} is invalid, so nginx's default applies`);
    if (effect === "reject") findings.push(createRejectionFinding(name));
    if (effect === "skipAuth")
      findings.push(
        createFinding(name, "different", "nginx skips auth-url because this value is invalid, and HAProxy does not"),
      );
  }
  if (!context.hasSettings && !ingress.spec?.tls?.length && isTrue(nginx["force-ssl-redirect"]))
    notes.push(
      "nginx's ConfigMap is not known, so force-ssl-redirect accepts X-Forwarded-Proto: https, as behind a load balancer",
    );
  if (nginx["auth-secret"] && !nginx["auth-type"]) notes.push("auth-secret had no effect without auth-type");
  return { findings, notes };
}
