// Simulates the objects and statuses of cert-manager, OpenShift's router and a load balancer. No traffic is served.
import { type DataObject, decodeSecretValue, SECRET, type Service, SERVICE } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  findStatusCondition,
  getNamespacedName,
} from "../../kubernetes/objects.ts";
import { CERTIFICATE, type Certificate } from "../apis/cert-manager.ts";
import { ROUTE, type Route } from "../apis/openshift.ts";
import { buildStatusPatch, type Simulator } from "../simulator.ts";
import { createSelfSignedCertificate, encodeBase64, isCertificateForHost } from "../tls.ts";
import { reconcileAll, type SimulatedLatency } from "./latency.ts";

const APPS_DOMAIN = "apps.sandbox.test";
export const LOAD_BALANCER_ADDRESS = "192.0.2.80";

/** Reissues a certificate if its names change or its Secret is deleted. Tests delete the Secret to force a renewal. */
export function simulateCertManager(latency: SimulatedLatency): Simulator {
  return async (cache) => {
    const [certificates, secrets] = await Promise.all([
      cache.list<Certificate>(CERTIFICATE),
      cache.list<DataObject>(SECRET),
    ]);
    const secretsByName = new Map(secrets.map((secret) => [getNamespacedName(secret), secret]));
    return reconcileAll(certificates, async (certificate) => {
      const { namespace, generation } = certificate.metadata;
      const { secretName: name = "", dnsNames = [] } = certificate.spec ?? {};
      const secret = secretsByName.get(`${namespace}/${name}`);
      if (secret && findStatusCondition(certificate, "Ready")?.observedGeneration === generation) return;
      return latency.runAfterDelay(certificate, "issue", async () => {
        if (!dnsNames.every((host) => isCertificateForHost(decodeSecretValue(secret, "tls.crt"), host))) {
          const { cert, key } = createSelfSignedCertificate(["sandbox", ...dnsNames]);
          const data = { "tls.crt": encodeBase64(cert), "tls.key": encodeBase64(key), "ca.crt": encodeBase64(cert) };
          await cache.write(
            secret ? buildPatchRequest(secret, { data }) : buildCreateRequest({ ...SECRET, namespace, name }, { data }),
          );
        }
        const conditions = [{ type: "Ready", status: "True", observedGeneration: generation }];
        await cache.write(buildStatusPatch(certificate, { conditions }));
      });
    });
  };
}

/** OpenShift generates a host at admission, but this simulator patches it in afterward. The oldest Route keeps a host. */
export function simulateRouter(latency: SimulatedLatency): Simulator {
  return async (cache) => {
    const routes = await cache.list<Route>(ROUTE);
    return reconcileAll(routes, async (route) => {
      const { name, namespace, creationTimestamp } = route.metadata;
      const { subdomain, host = subdomain && `${subdomain}.${APPS_DOMAIN}` } = route.spec ?? {};
      if (!host)
        return cache.write(buildPatchRequest(route, { spec: { host: `${name}-${namespace}.${APPS_DOMAIN}` } }));
      const isHostClaimed = routes.some(
        (other) =>
          other !== route &&
          other.spec?.host === host &&
          other.status?.ingress?.[0]?.conditions?.[0]?.status !== "False" &&
          other.metadata.creationTimestamp <= creationTimestamp &&
          other.status?.ingress?.[0]?.host === host,
      );
      const admitted = isHostClaimed
        ? { status: "False", reason: "HostAlreadyClaimed", message: `another route already exposes ${host}` }
        : { status: "True" };
      const [currentIngress] = route.status?.ingress ?? [];
      if (currentIngress?.host === host && currentIngress.conditions?.[0]?.status === admitted.status) return;
      const ingress = [{ host, routerName: "default", conditions: [{ type: "Admitted", ...admitted }] }];
      return latency.runAfterDelay(route, "admit", () => cache.write(buildStatusPatch(route, { ingress })));
    });
  };
}

export const simulateLoadBalancer: Simulator = async (cache) =>
  reconcileAll(await cache.list<Service>(SERVICE), async (service) => {
    if (service.spec?.type === "LoadBalancer" && !service.status?.loadBalancer?.ingress)
      await cache.write(buildStatusPatch(service, { loadBalancer: { ingress: [{ ip: LOAD_BALANCER_ADDRESS }] } }));
  });
