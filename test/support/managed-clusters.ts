// A sandbox with a simulated Open Cluster Management hub, and helpers for its tests.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect } from "vitest";
import { ADD_ON, MANAGED_CLUSTER, MANIFEST_WORK } from "../../components/managed-clusters/api.ts";
import { getDesiredClusters, resolveFleetSettings } from "../../components/managed-clusters/settings.ts";
import { TEMPLATE_KINDS } from "../../components/managed-clusters/templates.ts";
import { CSR, getCsrState } from "../../kubernetes/csr.ts";
import { RunbookError } from "../../lib/diagnostics.ts";
import { SimulatedHub } from "../../sandbox/managed-clusters/hub.ts";
import { LOOPBACK } from "../../sandbox/processes.ts";
import { createTemporaryDirectory } from "./project.ts";
import { buildRef, deleteAllObjects, useSandbox } from "./sandbox.ts";

export const [, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ROLE, ROLE_BINDING] = TEMPLATE_KINDS;
export const NAME_PLACEHOLDER = "{{ .ManagedClusterName }}";

export async function useHub() {
  const hub = await SimulatedHub.create();
  const sandbox = useSandbox({ crds: hub.crds, objects: hub.objects, simulators: [hub.simulator] });
  beforeAll(() => hub.attach(sandbox().controlPlane));
  afterAll(() => hub.close());
  const getObject = (kind, path) => sandbox().client.get(buildRef(kind, path));
  return {
    hub,
    sandbox,
    getObject,
    getCluster: (name) => getObject(MANAGED_CLUSTER, name),
    readCsrState: async (name) => getCsrState(await getObject(CSR, name)),
    /** Keeps the Namespaces, because deleting a Namespace takes five seconds. */
    async resetHub(...extraKinds) {
      Object.assign(hub, { isPaused: true, policy: () => undefined });
      for (const set of [hub.offlineClusters, hub.brokenAddOns]) set.clear();
      await deleteAllObjects(sandbox(), CSR, MANAGED_CLUSTER, ADD_ON, MANIFEST_WORK, ...extraKinds);
      hub.isPaused = false;
    },
    /** Waits until the hub has removed the `unreachable` taint that every new cluster gets. */
    async waitUntilReachable(...names) {
      for (const name of names)
        await expect
          .poll(async () => JSON.stringify((await getObject(MANAGED_CLUSTER, name)).spec))
          .not.toMatch(/unreachable/);
    },
  };
}

/** Appends `taint` with a JSON patch, which the API server applies atomically, so no concurrent write conflicts. */
export async function appendTaint({ controlPlane }, clusterName, taint) {
  const url = `https://${LOOPBACK}:${controlPlane.ports.api}/apis/${MANAGED_CLUSTER.apiVersion}/managedclusters/${clusterName}`;
  const headers = {
    authorization: `Bearer ${controlPlane.tokens.admin}`,
    "content-type": "application/json-patch+json",
  };
  const body = JSON.stringify([{ op: "add", path: "/spec/taints/-", value: taint }]);
  const [response] = await once(
    request(url, { method: "PATCH", headers, ca: controlPlane.tls.cert }).end(body),
    "response",
  );
  expect(response.statusCode, await text(response)).toBe(200);
}

export function buildRoleBinding(name, role = "view", fields = {}) {
  return {
    kind: "RoleBinding",
    metadata: { namespace: NAME_PLACEHOLDER, name },
    roleRef: { kind: "ClusterRole", name: role },
    subjects: [{ kind: "Group", name: `${NAME_PLACEHOLDER}-operators` }],
    ...fields,
  };
}

/** Writes an inventory or template to a temporary directory, and returns its path. */
export function writeTemporaryFile(name, text) {
  const path = join(createTemporaryDirectory(), name);
  writeFileSync(path, text);
  return path;
}

/** The desired clusters of `config` by name, after the JSON round trip to the provider. Throws if `config` is invalid. */
export async function resolveClusters(config) {
  const fleet = await resolveFleetSettings("managedClusters", config);
  if (fleet.errors.length > 0) throw new RunbookError(...fleet.errors);
  return Object.fromEntries(getDesiredClusters(JSON.parse(JSON.stringify(fleet))));
}

/** Expects an error with `code`, and a text that matches `pattern`. */
export async function expectInvalidFleet(config, code, pattern) {
  const error = await resolveClusters(config).catch((thrown) => thrown);
  expect(error.diagnostics, error.message).toContainEqual(expect.objectContaining({ code }));
  expect(error.message).toMatch(pattern);
}
