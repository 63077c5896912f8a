// Converts what nginx does with a request once its location is known. See ../contract.ts.
import type { IngressContext, IngressRules, LocationContext, LocationRules, ServerRules } from "../contract.ts";
import type { ConversionFinding } from "../findings.ts";
import { getAuthSecretName } from "./basic-auth.ts";
import { getLocationResult } from "./cache.ts";
import { OBJECT_REFERENCE } from "./generated-objects.ts";
import { buildServerRules } from "./server.ts";
import { checkAnnotations } from "./validation.ts";

export { getRulesConfig } from "./controller-config.ts";

export function convertLocation(context: LocationContext): LocationRules {
  return getLocationResult(context).rules;
}

export function convertServerSnippet(context: LocationContext): ServerRules {
  return buildServerRules(context).rules;
}

/** The paths whose locations may have different findings. */
function listDistinctPaths({ ingress, nginx }: IngressContext): string[] {
  const dependsOnPath =
    "rewrite-target" in nginx || Object.values(nginx).some((value) => /\$\{?(service|location)_/i.test(value));
  const paths = dependsOnPath ? (ingress.spec?.rules?.flatMap(({ http }) => http?.paths ?? []) ?? []) : [];
  return [...new Set(["/", ...paths.map(({ path = "/" }) => path)])];
}

function removeDuplicates(findings: ConversionFinding[]): ConversionFinding[] {
  return [...new Map(findings.map((finding) => [`${finding.key} ${finding.reason}`, finding])).values()];
}

export function convertIngressRules(context: IngressContext): IngressRules {
  const serverSnippet = context.nginx["server-snippet"];
  const toLocation = (path: string): LocationContext => ({
    ...context,
    path,
    isRegex: false,
    hasCertificate: Boolean(context.ingress.spec?.tls?.length),
    serverSnippet,
  });
  const results = listDistinctPaths(context).map((path) => getLocationResult(toLocation(path)));
  const { findings, notes } = checkAnnotations(context);
  if (serverSnippet) findings.push(...buildServerRules(toLocation("/")).findings);
  const [result] = results;
  return {
    // The controller's own rule would add a second X-Forwarded-For.
    annotations: { "forwarded-for": "false", ...result?.annotations },
    backendLines: result?.backendLines ?? [],
    generatedObjects: result?.generatedObjects ?? [],
    findings: removeDuplicates([...findings, ...results.flatMap((item) => item.findings)]),
    notes,
  };
}

/** The objects that the conversion asks `getObject` for. */
export function listRuleReferences(
  context: Pick<IngressContext, "nginx" | "haproxy">,
): { kind: "Secret" | "ConfigMap"; name: string }[] {
  const { nginx } = context;
  const references = [
    ["Secret", getAuthSecretName(context)],
    ["Secret", nginx["proxy-ssl-secret"]],
    ["ConfigMap", nginx["custom-headers"]],
    ["ConfigMap", nginx["auth-proxy-set-headers"]],
  ] as const;
  return references.flatMap(([kind, name]) => (name && OBJECT_REFERENCE.test(name) ? { kind, name } : []));
}
