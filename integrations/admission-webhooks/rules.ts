import type { ServedKind } from "../../kubernetes/discovery.ts";
import type { Webhook } from "../../kubernetes/kinds.ts";
import { getApiGroup } from "../../kubernetes/objects.ts";

/** The API server calls no configured webhook for these kinds, so that a webhook cannot block its own removal. */
const EXEMPT_RESOURCE =
  /^(validating|mutating)(webhookconfigurations|admissionpolicies|admissionpolicybindings)\.admissionregistration\.k8s\.io$/;

export interface WebhookMatchRules {
  matchPolicy?: string;
  rules?: (Partial<Record<"operations" | "apiGroups" | "apiVersions" | "resources", string[]>> & { scope?: string })[];
}

/** Whether the API server may call the webhook for `operation` on `kind`. A selector can still exempt an object. */
export function matchesRequest(webhook: WebhookMatchRules, kind: ServedKind, operation: string): boolean {
  const { rules = [], matchPolicy } = webhook;
  if (EXEMPT_RESOURCE.test(`${kind.resource}.${getApiGroup(kind)}`)) return false;
  const version = kind.apiVersion.slice(kind.apiVersion.indexOf("/") + 1);
  // `pods/*` matches the resource itself, as well as its subresources.
  const matchesValue = (patterns: string[] | undefined, value: string): boolean | undefined =>
    patterns?.some((pattern) => [value, "*"].includes(pattern.replace(/\/\*$/, "")));
  return rules.some(
    (rule) =>
      matchesValue(rule.apiGroups, getApiGroup(kind)) &&
      matchesValue(rule.resources, kind.resource) &&
      matchesValue(rule.operations, operation) &&
      matchesValue([rule.scope ?? "*"], kind.isNamespaced ? "Namespaced" : "Cluster") &&
      (matchPolicy !== "Exact" || matchesValue(rule.apiVersions, version)),
  );
}

/** For example `CREATE, UPDATE of ingresses.networking.k8s.io`. */
export function describeRules(webhook: Webhook): string {
  const { rules = [], namespaceSelector, objectSelector, matchConditions = [] } = webhook;
  const requests = rules.map(({ operations = [], resources = [], apiGroups = [] }) => {
    const names = apiGroups.flatMap((group) =>
      resources.map((resource) => (group ? `${resource}.${group}` : resource)),
    );
    return `${operations.includes("*") ? "every write" : operations.join(", ")} of ${names.join(", ")}`;
  });
  const filters = [
    ...(Object.keys({ ...namespaceSelector, ...objectSelector }).length > 0 ? ["selectors"] : []),
    ...(matchConditions.length > 0 ? ["matchConditions"] : []),
  ];
  return `${requests.join("; ") || "no request"}${filters.length > 0 ? `, where its ${filters.join(" and ")} match` : ""}`;
}
