// The environment for Ironic: the CRDs, the simulated operators, and a namespace with all prerequisites.
import type { Client } from "../../kubernetes/client.ts";
import { NAMESPACE, SECRET } from "../../kubernetes/kinds.ts";
import type { Kind } from "../../kubernetes/objects.ts";
import { CERT_MANAGER_CRDS, ISSUER } from "../apis/cert-manager.ts";
import { ROUTE_CRD } from "../apis/openshift.ts";
import {
  GALERA,
  IRONIC_IMAGE_FIELDS,
  KEYSTONE_API,
  OPENSTACK_CRDS,
  OPENSTACK_VERSION,
  RABBITMQ,
} from "../apis/openstack.ts";
import { loadCrds } from "../crds.ts";
import { buildManifest, createObjects, type Manifest } from "../manifests.ts";
import type { Simulator } from "../simulator.ts";
import { createSelfSignedCertificate } from "../tls.ts";
import { simulateIronicOperator } from "./ironic-operator.ts";
import { simulateKeystoneOperator } from "./keystone-operator.ts";
import { SimulatedLatency } from "./latency.ts";
import { simulateCertManager, simulateLoadBalancer, simulateRouter } from "./networking.ts";

export const PASSWORD = "marker-of-the-service-password";

export function buildOpenStackCrds(): Manifest[] {
  return loadCrds([...OPENSTACK_CRDS, ...CERT_MANAGER_CRDS, ROUTE_CRD]);
}

export class SimulatedOperators {
  /** The Secrets of the credentials that were revoked while Ironic used them. */
  readonly revokedInUseSecrets: string[] = [];
  readonly latencies: Record<"ironic" | "keystone" | "issuer" | "router", SimulatedLatency>;
  readonly simulators: Simulator[];

  /** `rolloutMs` is the duration of an Ironic rollout, and `otherMs` is the duration of every other task. */
  constructor(rolloutMs = 60, otherMs = 20) {
    const [ironic, keystone] = [new SimulatedLatency(rolloutMs), new SimulatedLatency(otherMs)];
    this.latencies = { ironic, keystone, issuer: new SimulatedLatency(otherMs), router: new SimulatedLatency(otherMs) };
    this.simulators = [
      simulateIronicOperator(ironic),
      simulateKeystoneOperator(keystone, this.revokedInUseSecrets),
      simulateCertManager(this.latencies.issuer),
      simulateRouter(this.latencies.router),
      simulateLoadBalancer,
    ];
  }
}

export function buildImages(release: string): Record<string, string> {
  return Object.fromEntries(
    Object.keys(IRONIC_IMAGE_FIELDS).map((key) => [key, `sandbox.test/ironic-${key.toLowerCase()}:${release}`]),
  );
}

const caCertificate = createSelfSignedCertificate(["internal"]).cert;

/** Creates a namespace with every prerequisite, and an OpenStackVersion `cloud`. */
export async function prepareNamespace(client: Client, namespace: string): Promise<void> {
  const buildObject = (kind: Kind, name: string, fields = {}): Manifest =>
    buildManifest(kind, `${namespace}/${name}`, fields);
  await createObjects(client, buildManifest(NAMESPACE, namespace));
  const objects = [
    buildObject(SECRET, "osp-secret", { stringData: { IronicPassword: PASSWORD, IronicInspectorPassword: PASSWORD } }),
    buildObject(SECRET, "combined-ca-bundle", { stringData: { "internal-ca-bundle.pem": caCertificate } }),
    ...["rootca-public", "rootca-internal"].map((name) => buildObject(ISSUER, name, { spec: { selfSigned: {} } })),
    buildObject(GALERA, "openstack"),
    buildObject(KEYSTONE_API, "keystone"),
    buildObject(RABBITMQ, "rabbitmq"),
    buildObject(OPENSTACK_VERSION, "cloud", { spec: { targetVersion: "1" } }),
  ];
  await Promise.all(objects.map((object) => createObjects(client, object)));
  await publishRelease(client, namespace, "1");
}

/** Sets the images in the OpenStackVersion's status, as openstack-operator does at the start of an update. */
export async function publishRelease(client: Client, namespace: string, release: string): Promise<void> {
  const images = buildImages(release);
  const status = {
    conditions: [{ type: "Initialized", status: "True", lastTransitionTime: "2027-01-01T00:00:00Z" }],
    containerImages: Object.fromEntries(
      Object.entries(IRONIC_IMAGE_FIELDS).map(([key, field]) => [field, images[key]]),
    ),
  };
  const ref = { ...OPENSTACK_VERSION, namespace, name: "cloud" };
  await client.write({ verb: "patch", ref, subresource: "status", body: { status } });
}

/** The minimal config for a namespace from `prepareNamespace`. */
export function buildMinimalConfig(namespace: string): Record<string, unknown> {
  const template = { ironicConductors: [{ storageRequest: "10G" }] };
  return { namespace, secret: "osp-secret", openStackVersion: "cloud", template };
}
