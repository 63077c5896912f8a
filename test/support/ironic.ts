import { join } from "node:path";
import { afterEach, expect } from "vitest";
import { APPLICATION_CREDENTIAL, IRONIC } from "../../components/ironic/api.ts";
import { OWNER_ANNOTATION } from "../../components/ironic/ownership.ts";
import { CERTIFICATE, ROUTE } from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import {
  buildMinimalConfig,
  buildOpenStackCrds,
  prepareNamespace,
  SimulatedOperators,
} from "../../sandbox/ironic/openstack.ts";
import { listUserObjects, useSandbox } from "./sandbox.ts";

/** Exists only if RUNBOOKS_CRDS points to the upstream CRDs. */
export const UPSTREAM_SAMPLE = join(process.env.RUNBOOKS_CRDS ?? "", "../samples/openstackcontrolplane-ironic.yaml");
export const WITH_CREDENTIALS = { applicationCredential: { enabled: true } };
export const LOAD_BALANCER_OVERRIDE = { override: { service: { public: { spec: { type: "LoadBalancer" } } } } };
export const NO_TLS = { tls: { ingress: { enabled: false }, podLevel: { enabled: false } } };
export const buildRouteOverride = (host, spec = {}) => ({ route: { spec: { host, ...spec } } });

/** The minimal config with `changes`. `template` is merged key by key. */
export function buildConfig(namespace, { template, ...changes } = {}) {
  const minimal = buildMinimalConfig(namespace);
  return { ...minimal, timeout: "20s", ...changes, template: { ...minimal.template, ...template } };
}

/** A sandbox with the simulated operators. Each test creates a namespace, which is faster than clearing one. */
export function useOpenStack() {
  const operators = new SimulatedOperators();
  const sandbox = useSandbox({ crds: buildOpenStackCrds(), simulators: operators.simulators });
  afterEach(() =>
    expect(operators.revokedInUseSecrets.splice(0), "no credential is revoked while it is in use").toEqual([]),
  );
  let count = 0;
  async function createNamespace() {
    const namespace = `cloud-${++count}-ns`;
    await prepareNamespace(sandbox().client, namespace);
    return namespace;
  }
  return { sandbox, operators, createNamespace };
}

export function listManagedObjects(sandbox, namespace) {
  return listUserObjects(
    sandbox,
    ...[IRONIC, ROUTE, CERTIFICATE, APPLICATION_CREDENTIAL].map((kind) => ({ ...kind, namespace })),
  );
}

/** The managed objects, without the values that differ between two installs: the namespace, keys and IDs. */
export async function getEndState(sandbox, namespace) {
  const entries = (await listManagedObjects(sandbox, namespace)).map(({ metadata, ...object }) => [
    getDisplayName({ ...object, metadata }),
    {
      labels: metadata.labels,
      annotations: { ...metadata.annotations, [OWNER_ANNOTATION]: OWNER_ANNOTATION in (metadata.annotations ?? {}) },
      spec: object.spec,
      isTerminating: Boolean(metadata.deletionTimestamp),
      endpoints: object.status?.apiEndpoints,
    },
  ]);
  const text = JSON.stringify(Object.fromEntries(entries))
    .replaceAll(namespace, "NAMESPACE")
    .replace(/-----BEGIN ([A-Z ]+)-----[^"]+/g, "$1")
    .replace(/-[0-9a-f]{5}-secret/g, "-ID-secret");
  return JSON.parse(text);
}
