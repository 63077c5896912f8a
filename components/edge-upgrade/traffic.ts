// Decides when traffic moves from nginx to HAProxy, and reports whether traffic is served.
import * as argo from "../../integrations/argocd/application.ts";
import { getNodePorts } from "../../integrations/argocd/node-ports.ts";
import { getIngressHosts } from "../../integrations/ingress-nginx/classes.ts";
import { isWorkload, type RemainingResources } from "../../integrations/ingress-nginx/retirement/observe.ts";
import { findSyncBlocker, isWebhook } from "../../integrations/ingress-nginx/retirement/plan.ts";
import { type Deployment, type Ingress, SERVICE, type Service } from "../../kubernetes/kinds.ts";
import { getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import type { Diagnostic } from "../../lib/diagnostics.ts";
import { createNote, getErrors, type Plan } from "../../reconciler/plan.ts";
import type { Installation } from "./observe.ts";
import type { Settings } from "./schema.ts";

export function isNginxServing({ objects }: RemainingResources): boolean {
  return objects.some((object) => isWorkload(object) && !isTerminating(object));
}

/** nginx is kept until HAProxy runs and needs only nginx's node port or load balancer address. */
export function explainNginxRemovalDelay(
  { rootApplication, haproxyApplication }: Settings,
  { nginx, haproxy, haproxyDeployments }: Installation & { haproxyDeployments: Deployment[] },
): string | undefined {
  if (!isNginxServing(nginx)) return undefined;
  if (!haproxy) return `${rootApplication} has not created ${haproxyApplication} yet`;
  if (!argo.isSynced(haproxy) && !findSyncBlocker(getServices(nginx), nginx.objects.filter(isWebhook), haproxy))
    return `${haproxyApplication} is not ready to take over (${argo.describeApplicationStatus(haproxy)})`;
  const unavailable = haproxyDeployments.find(({ status }) => !status?.availableReplicas);
  return unavailable && `${getDisplayName(unavailable)} has no available pod`;
}

/** The removal of nginx has begun, and HAProxy does not serve yet. */
export function isTrafficInterrupted({ nginx, haproxy }: Installation): boolean {
  return (nginx.apps.every(isTerminating) || !isNginxServing(nginx)) && !isHAProxyServing(haproxy);
}

/** A failure during the outage would leave traffic down, so only HAProxy's own errors and timeouts end the run. */
export function deferUnrelatedErrors(plan: Plan, haproxy: argo.Application): Plan {
  const object = getDisplayName(haproxy);
  const deferred = getErrors(plan).filter((error) => error.object !== object);
  const waits = [
    ...plan.waits.map((wait) => (wait.object === object ? wait : { ...wait, timeout: undefined })),
    ...deferred.map(({ message }) => ({ object, state: `the run will fail after HAProxy serves: ${message}` })),
  ];
  return { ...plan, waits, diagnostics: plan.diagnostics.filter((diagnostic) => !deferred.includes(diagnostic)) };
}

export function describeTraffic({ haproxyApplication }: Settings, { nginx, haproxy }: Installation): Diagnostic[] {
  if (isHAProxyServing(haproxy)) return [createNote("serving", "HAProxy is serving")];
  if (!isNginxServing(nginx)) {
    const status = haproxy ? argo.describeApplicationStatus(haproxy) : "missing";
    return [createNote("serving", `may be down: nginx is removed, and ${haproxyApplication} is ${status}`)];
  }
  const ports = getNodePorts(getServices(nginx));
  const subject = ports.length > 0 ? `Node port ${ports.join(", ")}` : "Ingress";
  return [
    createNote("serving", "nginx is still running"),
    createNote("traffic", `${subject} is down from nginx's removal until HAProxy takes over`),
  ];
}

/** The hosts of nginx's own Ingresses that no other Ingress has. The release has no alias or redirect for them. */
export function describeRetiredHosts(settings: Settings, { nginx }: Installation, ingresses: Ingress[]): Diagnostic[] {
  const { bootHost, isHostDerived } = settings;
  const retiredUids = new Set(nginx.objects.map(({ metadata }) => metadata.uid));
  const { retired = [], kept = [] } = Object.groupBy(ingresses, ({ metadata }) =>
    retiredUids.has(metadata.uid) ? "retired" : "kept",
  );
  // Argo CD may already have deleted or changed the Ingress of the old boot host.
  const oldBootHosts = isHostDerived ? [bootHost.replace("tinkerbell-haproxy", "tinkerbell-nginx")] : [];
  const oldHosts = new Set([...retired.flatMap(getIngressHosts), ...oldBootHosts]);
  const advice = `devices and DHCP boot URLs must use ${bootHost}, which needs a DNS record`;
  return [...oldHosts.difference(new Set([bootHost, ...kept.flatMap(getIngressHosts)]))].map((host) =>
    createNote("traffic", `${host} goes offline permanently: ${advice}`),
  );
}

function isHAProxyServing(haproxy: argo.Application | undefined): boolean {
  return haproxy !== undefined && argo.isSynced(haproxy) && argo.isHealthy(haproxy);
}

function getServices({ objects }: RemainingResources): Service[] {
  return objects.filter(({ kind }) => kind === SERVICE.kind);
}
