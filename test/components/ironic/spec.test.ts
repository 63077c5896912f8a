import { expect, test } from "vitest";
import { IRONIC, OPENSTACK_VERSION } from "../../../components/ironic/api.ts";
import { buildIronicSpec } from "../../../components/ironic/spec.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { INSPECT_INTERFACE_ANNOTATION } from "../../../sandbox/apis/openstack.ts";
import { buildImages } from "../../../sandbox/ironic/openstack.ts";
import { buildDesiredObjects, buildPlan, buildSettings } from "../../support/ironic-plans.ts";
import { buildObject } from "../../support/objects.ts";

const buildSpec = (changes, inputs) => JSON.parse(JSON.stringify(buildIronicSpec(buildSettings(changes), inputs)));

test("a minimal config gets the defaults and the Service labels", () => {
  const buildLabels = (value) => ({ metadata: { labels: { osctlplane: "", "osctlplane-service": value } } });
  const buildOverrides = (value) => ({
    override: { service: { public: buildLabels(value), internal: buildLabels(value) } },
  });
  expect(buildSpec()).toMatchObject({
    ...{ serviceUser: "ironic", standalone: false, preserveJobs: true, storageClass: "", secret: "osp-secret" },
    ...{
      databaseInstance: "openstack",
      rpcTransport: "json-rpc",
      messagingBus: { cluster: "rabbitmq" },
      images: buildImages("1"),
    },
    ironicAPI: buildOverrides("ironic-api"),
    ironicInspector: buildOverrides("ironic-inspector"),
    ironicNeutronAgent: { messagingBus: { cluster: "rabbitmq" } },
  });
});

const TOP_LEVEL = {
  secret: "top",
  storageClass: "top",
  nodeSelector: { top: "" },
  topologyRef: { name: "top" },
  messagingBus: { cluster: "top", vhost: "v" },
};
const TEMPLATE_LEVEL = {
  secret: "own",
  storageClass: "own",
  nodeSelector: {},
  topologyRef: { name: "own" },
  messagingBus: { cluster: "own" },
};
test.for([
  ["the template and the agent inherit the top level, before any default", {}, TOP_LEVEL, TOP_LEVEL.messagingBus],
  ["the template wins, even with an empty selector", TEMPLATE_LEVEL, TEMPLATE_LEVEL, TEMPLATE_LEVEL.messagingBus],
  [
    "empty strings inherit",
    { secret: "", storageClass: "", messagingBus: { cluster: "" } },
    TOP_LEVEL,
    TOP_LEVEL.messagingBus,
  ],
  [
    "the agent's own bus wins",
    { ironicNeutronAgent: { messagingBus: { cluster: "agent" } } },
    TOP_LEVEL,
    { cluster: "agent" },
  ],
  [
    "the deprecated name is the template's cluster",
    { rabbitMqClusterName: "old" },
    { ...TOP_LEVEL, messagingBus: { cluster: "old" } },
    { cluster: "old" },
  ],
])("%s", ([, template, expected, agentBus]) => {
  const spec = buildSpec({ ...TOP_LEVEL, template });
  expect(Object.fromEntries(Object.keys(TOP_LEVEL).map((key) => [key, spec[key]]))).toEqual(expected);
  expect(spec.ironicNeutronAgent.messagingBus).toEqual(agentBus);
});

test("an empty selector is not inherited, and a service keeps its own selector", () => {
  const spec = buildSpec({ nodeSelector: {}, template: { ironicAPI: { nodeSelector: {} } } });
  expect([spec.nodeSelector, spec.ironicAPI.nodeSelector]).toEqual([undefined, {}]);
});

test("template values override the generated labels, Secret names, URL and CA bundle", () => {
  const ironicAPI = {
    override: {
      service: {
        public: { endpointURL: "https://own.example.com", metadata: { labels: { "osctlplane-service": "own" } } },
      },
    },
    tls: { api: { public: { secretName: "own" } }, caBundleSecretName: "own-ca" },
  };
  const spec = buildSpec({ template: { ironicAPI } }, { caBundle: "ca", routeUrls: { api: "https://route" } });
  expect(spec.ironicAPI).toMatchObject(ironicAPI);
  expect(spec.ironicAPI.tls.api.internal.secretName).toBe("cert-ironic-internal-svc");
  expect(buildDesiredObjects({ template: { ironicAPI } })).not.toHaveProperty("ironic-public-svc");
});

test("unknown fields pass through at every level", () => {
  const extra = { future: { list: [1, "", false], empty: {} } };
  const template = { ...extra, ironicAPI: extra, ironicConductors: [{ storageRequest: "1G", ...extra }] };
  expect(buildSpec({ template })).toMatchObject(template);
});

test("a custom credential Secret is kept while managed credentials are disabled", () => {
  const auth = { applicationCredentialSecret: "own" };
  expect(buildDesiredObjects({ template: { auth } }).ironic.spec.auth).toEqual(auth);
});

const buildVersionState = (status, metadata) => ({
  version: buildObject(OPENSTACK_VERSION, "os/cloud", { status, metadata }),
});
const INITIALIZED = { conditions: [{ type: "Initialized", status: "True" }] };
test.for([
  [buildVersionState({}), "is not initialized"],
  [buildVersionState({ ...INITIALIZED, containerImages: {} }), "ironicPxeImage (images.pxe)"],
])("reports an OpenStackVersion that cannot provide an image (%#)", ([liveObjects, message]) => {
  const plan = buildPlan({ openStackVersion: "cloud", images: { ...buildImages("1"), pxe: undefined } }, liveObjects);
  expect(getErrors(plan)).toMatchObject([
    {
      code: "ironic/missing-prerequisite",
      object: "OpenStackVersion os/cloud",
      message: expect.stringContaining(message),
    },
  ]);
});

test("the console images come from the config, then the OpenStackVersion, then the live Ironic", () => {
  const containerImages = { ironicNovncImage: "novnc:2", ironicGraphicalConsoleImage: "console:2" };
  const ironic = buildObject(IRONIC, "os/ironic", { spec: { images: { novncproxy: "novnc:1" } } });
  const getImages = (images, liveObjects) =>
    buildDesiredObjects({ images: { ...buildImages("1"), ...images } }, { ironic, ...liveObjects }).ironic.fullSpec
      .images;
  expect(getImages({ graphicalConsole: "own" }, buildVersionState({ containerImages }))).toMatchObject({
    novncproxy: "novnc:2",
    graphicalConsole: "own",
  });
  expect(getImages({}, buildVersionState({ containerImages })).graphicalConsole).toBe("console:2");
  expect(getImages({}, buildVersionState({ containerImages: {} })).novncproxy).toBe("novnc:1");
});

test.for([
  [undefined, undefined, undefined, undefined],
  [undefined, "agent", "inspector", "agent"],
  ["inspector", "agent", "agent", "inspector"],
  [undefined, undefined, "agent", "agent"],
])(
  "the inspect interface from config %s, version %s and annotation %s is %s",
  ([inspectInterface, versionValue, liveValue, expected]) => {
    const metadata = { annotations: { [INSPECT_INTERFACE_ANNOTATION]: liveValue } };
    const desired = buildDesiredObjects(
      { inspectInterface },
      {
        ...buildVersionState({ serviceDefaults: { ironicInspectInterface: versionValue } }),
        ironic: buildObject(IRONIC, "os/ironic", { metadata }),
      },
    );
    expect([desired.ironic.annotations?.[INSPECT_INTERFACE_ANNOTATION], "ironic-inspector-public" in desired]).toEqual([
      expected,
      expected !== "agent",
    ]);
  },
);

test.for([
  [{}, [{ code: "ironic/protected", object: "ironic.inspectInterface" }]],
  [{ inspectInterface: "agent" }, []],
  [{ protect: false }, []],
])("an OpenStackVersion removes a running inspector only with consent: %j", ([changes, errors]) => {
  const liveObjects = {
    ...buildVersionState({ ...INITIALIZED, serviceDefaults: { ironicInspectInterface: "agent" } }),
    ironic: buildObject(IRONIC, "os/ironic", { spec: { ironicInspector: { replicas: 1 } } }),
  };
  expect(getErrors(buildPlan({ openStackVersion: "cloud", ...changes }, liveObjects))).toMatchObject(errors);
});
