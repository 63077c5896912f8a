import { describe, expect } from "vitest";
import { IRONIC, OPENSTACK_VERSION } from "../../../components/ironic/api.ts";
import { OWNER_ANNOTATION } from "../../../components/ironic/ownership.ts";
import { ROUTE, SECRET } from "../../../kubernetes/kinds.ts";
import { encodeRecord } from "../../../reconciler/records.ts";
import { buildImages, PASSWORD } from "../../../sandbox/ironic/openstack.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import {
  buildConfig,
  buildRouteOverride,
  getEndState,
  listManagedObjects,
  LOAD_BALANCER_OVERRIDE,
  useOpenStack,
  WITH_CREDENTIALS,
} from "../../support/ironic.ts";
import { buildRef, buildStackConfig, deleteAllObjects, listUserObjects, patchObject } from "../../support/sandbox.ts";
import { runUp } from "../../support/steps.ts";

const { sandbox, createNamespace } = useOpenStack();
let namespace;

/** The timeout is longer than the Lease of a killed run. */
const buildStack = (changes, kubeconfig) =>
  buildStackConfig(
    sandbox(),
    { ironic: buildConfig(namespace, { protect: false, timeout: "1m", ...changes }) },
    kubeconfig,
  );
const buildOldRoute = (metadata) =>
  buildManifest(ROUTE, `${namespace}/ironic-inspector-public`, {
    metadata,
    spec: { to: { kind: "Service", name: "ironic-inspector-public" } },
  });

function buildScenario(name, changes, prepareCluster) {
  return {
    name,
    async start() {
      await deleteAllObjects(sandbox());
      namespace = await createNamespace();
      await prepareCluster();
      return sandbox();
    },
    buildSections: (_, overrides, kubeconfig) => buildStack({ ...changes, ...overrides }, kubeconfig),
    readEndState: () => getEndState(sandbox(), namespace),
    get recreatedObjects() {
      return { "DELETE routes/ironic-inspector-public": buildOldRoute() };
    },
  };
}

// The API gets a Route with a generated host. The inspector had a Route, and moves to a load balancer.
describe("an install", () => {
  const record = encodeRecord({ owner: "ironic", stack: "runbooks/test", digest: "", labels: [], annotations: [] });
  const prepareCluster = () =>
    createObjects(sandbox().client, buildOldRoute({ annotations: { [OWNER_ANNOTATION]: record } }));

  testUnderFaults(
    Object.assign(
      buildScenario(
        "ironic",
        { ...WITH_CREDENTIALS, template: { ironicInspector: LOAD_BALANCER_OVERRIDE } },
        prepareCluster,
      ),
      {
        component: "Ironic",
        midpointRequest: "POST keystoneapplicationcredentials/ac-ironic",
        async expectReconciled() {
          const { spec, status } = await sandbox().client.get(buildRef(IRONIC, `${namespace}/ironic`));
          expect(status.applicationCredentialSecret).toMatch(/^ac-ironic-\w{5}-secret$/);
          expect(spec.ironicAPI.override.service.public.endpointURL).toMatch(/^https:\/\/ironic-public-/);
          expect(await listManagedObjects(sandbox(), namespace)).toHaveLength(9);
        },
        blockingFaults: {
          "an OpenStackVersion with a stale status": async () => {
            const version = buildRef(OPENSTACK_VERSION, `${namespace}/cloud`);
            const setObservedGeneration = (observedGeneration) =>
              sandbox().client.write({
                verb: "patch",
                ref: version,
                subresource: "status",
                body: { status: { observedGeneration } },
              });
            await setObservedGeneration(1);
            await patchObject(sandbox(), version, { spec: { targetVersion: "2" } });
            return { clearFault: () => setObservedGeneration(2) };
          },
        },
        variants: [{}, { images: buildImages("2") }, { applicationCredential: {} }, { enabled: false }],
        invalidVariants: [{ secret: "missing" }],
        injectSecrets: () => ({
          overrides: { template: {}, apiOverride: buildRouteOverride(`ironic.${namespace}.test`) },
          async listSecretMarkers() {
            const secrets = await listUserObjects(sandbox(), { ...SECRET, namespace });
            const values = secrets.flatMap(({ data }) => [data["tls.key"], data.AC_SECRET].filter(Boolean));
            return [PASSWORD, ...values.map((value) => atob(value).split("\n").at(-3) ?? atob(value))];
          },
        }),
      },
    ),
  );
});

describe.runIf(IS_EXHAUSTIVE)("a removal", () => {
  async function prepareCluster() {
    const { code, output } = await runUp(buildStack({ ...WITH_CREDENTIALS, tls: { podLevel: { enabled: false } } }));
    expect(code, output).toBe(0);
  }
  testUnderFaults(
    Object.assign(buildScenario("ironic", { enabled: false }, prepareCluster), {
      midpointRequest: "DELETE ironics/ironic",
      skippedSuites: ["sequences", "secrets", "engine crashes"],
      expectReconciled: async () => expect(await listManagedObjects(sandbox(), namespace)).toEqual([]),
    }),
  );
});
