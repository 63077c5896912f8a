// Ingress classes, and the Ingresses that an ingress-nginx installation serves.
import type { Ingress } from "../../kubernetes/kinds.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import type { Workload } from "../../kubernetes/status/rollout.ts";
import { getLegacyClassName, isNginxController, parseFlags, watchesIngressWithoutClass } from "./controllers.ts";

/** The deprecated predecessor of `spec.ingressClassName`. nginx reads it, and HAProxy does not. */
export const CLASS_ANNOTATION = "kubernetes.io/ingress.class";

export interface IngressClass extends KubeObject {
  spec?: { controller?: string };
}

export function getIngressClassName({ spec, metadata }: Ingress): string | undefined {
  return spec?.ingressClassName ?? metadata.annotations?.[CLASS_ANNOTATION];
}

export function isDefaultClass({ metadata }: IngressClass): boolean {
  return metadata.annotations?.["ingressclass.kubernetes.io/is-default-class"] === "true";
}

export function getIngressHosts({ spec }: Ingress): string[] {
  return [...new Set(spec?.rules?.flatMap(({ host }) => host ?? []))];
}

/** Stored in the record of a retirement, because the objects that define the scope are deleted. */
export interface NginxScope {
  classNames: string[];
  /** Further class names, which match only the annotation `kubernetes.io/ingress.class`. */
  aliases: string[];
  /** nginx serves Ingresses that have no class. */
  servesIngressWithoutClass: boolean;
  /** Undefined if nginx watches all namespaces. */
  namespaces?: string[];
}

/** Combines the scope of the live `controllers` with `base`. `cluster` has all workloads and IngressClasses. */
export function getNginxScope(
  controllers: Workload[],
  cluster: { workloads: Workload[]; classes: IngressClass[] },
  base: Partial<NginxScope> & Pick<NginxScope, "classNames">,
): NginxScope {
  const others = cluster.workloads.filter((other) => isNginxController(other) && !controllers.includes(other));
  const usedNames = [...cluster.classes.map(({ metadata }) => metadata.name), ...others.map(getLegacyClassName)];
  const aliases = new Set([...controllers.map(getLegacyClassName), ...(base.aliases ?? [])]);
  const namespaces = controllers.map((controller) => parseFlags(controller)["watch-namespace"] ?? "");
  return {
    classNames: [...new Set(base.classNames)],
    aliases: [...aliases.difference(new Set(usedNames))],
    servesIngressWithoutClass: controllers.some(watchesIngressWithoutClass) || Boolean(base.servesIngressWithoutClass),
    namespaces: controllers.length === 0 ? base.namespaces : namespaces.includes("") ? undefined : namespaces,
  };
}

export function isInScope(
  ingress: Ingress,
  { classNames, aliases, servesIngressWithoutClass, namespaces }: NginxScope,
): boolean {
  if (namespaces && !namespaces.some((namespace) => namespace === ingress.metadata.namespace)) return false;
  const className = getIngressClassName(ingress);
  if (className === undefined) return servesIngressWithoutClass;
  return classNames.includes(className) || (!ingress.spec?.ingressClassName && aliases.includes(className));
}
