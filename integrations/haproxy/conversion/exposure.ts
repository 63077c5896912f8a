// Checks whether HAProxy is reachable from more networks than nginx.
import type { Service } from "../../../kubernetes/kinds.ts";
import { usesHostPorts } from "../../ingress-nginx/controllers.ts";
import type { HAProxyService, HAProxySettings } from "../controller.ts";
import type { Routing } from "../routing.ts";
import {
  type AcceptedRisks,
  applyAcceptedRisks,
  type ConversionFinding,
  createFinding,
  type ObjectFindings,
} from "./findings.ts";

/** The Service annotations that restrict the clients of a load balancer. */
const ACCESS_ANNOTATION = /(source-ranges|security-groups|address-pool|allowed-(ip-ranges|service-tags))$/;

/** The key of the annotation that makes a load balancer internal, for any cloud provider. */
function findInternalAnnotation({ metadata }: HAProxyService): string | undefined {
  const annotations = Object.entries(metadata.annotations ?? {});
  return annotations.find(([key, value]) => {
    // These values select the AWS Load Balancer Controller, whose default scheme is internal.
    if (key.endsWith("/aws-load-balancer-type") && /^(external|nlb-ip)$/.test(value))
      return !annotations.some(([otherKey]) => otherKey.endsWith("-scheme"));
    if (key.endsWith("-scheme")) return value === "internal";
    if (/(load-?balancer|lb)-.*type$/.test(key)) return /^(internal|intranet|private)$/i.test(value);
    return /(internal|private)[^/]*$/.test(key) && /load-?balancer|lb/.test(key) && !/^(false|0)?$/i.test(value);
  })?.[0];
}

function isLoadBalancer({ spec }: HAProxyService): boolean {
  return spec?.type === "LoadBalancer";
}

function isPublicLoadBalancer(service: HAProxyService): boolean {
  return isLoadBalancer(service) && !findInternalAnnotation(service);
}

/**
 * Applies only if nginx has no load balancer. `isServiceDeferred` means that HAProxy's Service cannot be created until
 * nginx is removed, so its type cannot be checked in advance.
 */
export function checkExposure(
  { nginx, haproxy }: Routing,
  { services = [] }: HAProxySettings,
  acceptedRisks: AcceptedRisks,
  isServiceDeferred = false,
): ObjectFindings[] {
  const [controller] = nginx.workloads;
  if (!controller || nginx.services.some(isLoadBalancer)) return [];
  const isNginxOnNodes = nginx.services.length > 0 || usesHostPorts(nginx);
  const isHAProxyOnNodes = usesHostPorts(haproxy) || services.some(({ spec }) => spec?.type === "NodePort");
  const exposure =
    (services.some(isPublicLoadBalancer) && "HAProxy has a load balancer that is not internal") ||
    (isHAProxyOnNodes && !isNginxOnNodes && "HAProxy has ports on the nodes") ||
    (isServiceDeferred && "HAProxy's Service, which cannot be inspected until nginx is removed, may be public");
  if (!exposure) return [];
  const reason = `nginx is reachable only ${isNginxOnNodes ? "through the nodes" : "inside the cluster"}, and ${exposure}`;
  return [applyAcceptedRisks(controller, [createFinding("exposure", "unprotected", reason)], acceptedRisks)];
}

/** Compares nginx's `service` with HAProxy's Services. If those are not known, every restriction counts as lost. */
export function* checkService(
  service: Service,
  { nginx }: Routing,
  { services }: HAProxySettings,
  usesAddressLists: boolean,
): Generator<ConversionFinding> {
  const loadBalancers = services?.filter(isLoadBalancer);
  const isMissing = (hasRestriction: (loadBalancer: HAProxyService) => unknown): boolean =>
    !loadBalancers?.every(hasRestriction);
  const { loadBalancerSourceRanges: ranges = [], externalTrafficPolicy } = service.spec ?? {};

  const internalKey = findInternalAnnotation(service);
  // If nginx also has a public load balancer, the same routes are already public.
  if (internalKey && !nginx.services.some(isPublicLoadBalancer) && isMissing(findInternalAnnotation))
    yield createFinding(internalKey, "unprotected", "nginx's load balancer is internal, and HAProxy's is not");
  const hasNoWiderRanges = ({ spec }: HAProxyService): unknown =>
    spec?.loadBalancerSourceRanges?.length && spec.loadBalancerSourceRanges.every((range) => ranges.includes(range));
  if (ranges.length > 0 && isMissing(hasNoWiderRanges))
    yield createFinding("loadBalancerSourceRanges", "unprotected", "HAProxy's Service admits more addresses");
  for (const [key, value] of Object.entries(service.metadata.annotations ?? {})) {
    if (ACCESS_ANNOTATION.test(key) && isMissing(({ metadata }) => metadata.annotations?.[key] === value))
      yield createFinding(key, "unprotected", "HAProxy's Service does not have the same access restriction");
  }
  const losesClientAddress = services?.some(({ spec }) => spec?.externalTrafficPolicy !== "Local");
  if (usesAddressLists && externalTrafficPolicy === "Local" && losesClientAddress)
    yield createFinding("externalTrafficPolicy", "unprotected", "address lists need Local on HAProxy's Service too");
  if (isLoadBalancer(service) && loadBalancers?.length === 0)
    yield createFinding("type", "different", "HAProxy's Service is not a LoadBalancer");
}
