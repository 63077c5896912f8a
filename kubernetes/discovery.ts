// API discovery: resolves a kind by any name that kubectl accepts for it.
import { throwError } from "../lib/diagnostics.ts";
import { getApiGroup, type Kind } from "./objects.ts";

export interface ServedKind extends Kind {
  /** The plural name, as in URLs and RBAC rules. */
  resource: string;
  isNamespaced: boolean;
  /** The kind, the plural, the singular and the short names, in lower case. */
  names: string[];
}

interface DiscoveryResource {
  resource: string;
  responseKind?: { kind: string };
  scope: string;
  singularResource?: string;
  shortNames?: string[];
}

export interface DiscoveryDocument {
  items?: { metadata: { name?: string }; versions: { version: string; resources?: DiscoveryResource[] }[] }[];
}

/** The media types of the single document for all groups, which Kubernetes serves since 1.27. */
export const AGGREGATED_DISCOVERY_TYPES = ["v2", "v2beta1"]
  .map((version) => `application/json;g=apidiscovery.k8s.io;v=${version};as=APIGroupDiscoveryList`)
  .join();

/** Built-in groups come first in discovery, and take precedence over a CRD with the same name. */
const BUILT_IN_GROUP =
  /^(\w*|(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|networking|node|rbac\.authorization|scheduling|storage)\.k8s\.io)$/;

/** Kubernetes never removes a kind from a stable version of a built-in group. */
export function isStableBuiltInApi(apiVersion: string): boolean {
  return BUILT_IN_GROUP.test(getApiGroup({ apiVersion, kind: "" })) && /v\d+$/.test(apiVersion);
}

export function listServedKinds({ items = [] }: DiscoveryDocument): ServedKind[] {
  return items.flatMap(({ metadata, versions }) =>
    versions.flatMap(({ version, resources = [] }) =>
      resources.map(({ resource, responseKind, scope, singularResource = "", shortNames = [] }) => {
        const kind = responseKind?.kind ?? "";
        const apiVersion = metadata.name ? `${metadata.name}/${version}` : version;
        const names = [kind.toLowerCase(), resource, singularResource, ...shortNames].filter(Boolean);
        return { apiVersion, kind, resource, isNamespaced: scope === "Namespaced", names };
      }),
    ),
  );
}

/** `text` is a kind, a plural or a short name, with or without `.group` or `.version.group`. `name` is in lower case. */
export function parseKind(text: string, apiVersion?: string): { name: string; version?: string; group?: string } {
  const [, name = "", version, suffix] = /^([^.]*)(?:\.(v\d\w*)(?=\.))?(?:\.(.*))?$/s.exec(text.toLowerCase()) ?? [];
  return { name, version, group: apiVersion === undefined ? suffix : getApiGroup({ apiVersion, kind: text }) };
}

/** Finds the served kind for the arguments of `parseKind`. An unserved version falls back to the preferred one. */
export function matchKind(kinds: ServedKind[], text: string, apiVersion?: string): ServedKind | undefined {
  const { name, version, group } = parseKind(text, apiVersion);
  const isInGroup = (kind: Kind): boolean => group === undefined || getApiGroup(kind) === group;
  const matches = kinds.filter((kind) => kind.names.includes(name) && isInGroup(kind));
  const groups = [...new Set(matches.map(getApiGroup))];
  const [preferred] = matches;
  // kubectl would use the first group, which for CRDs depends only on alphabetical order.
  if (preferred && groups.length > 1 && !BUILT_IN_GROUP.test(getApiGroup(preferred))) {
    const hint = `Write ${groups.map((candidate) => `${text}.${candidate}`).join(" or ")}.`;
    throwError("api/ambiguous-kind", `Several API groups have the kind ${text}.`, hint, text);
  }
  return matches.find((kind) => kind.apiVersion === (apiVersion ?? `${group}/${version}`)) ?? preferred;
}
