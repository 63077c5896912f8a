import { describe, expect, test } from "vitest";
import { IRONIC } from "../../../components/ironic/api.ts";
import { resolveSettings } from "../../../components/ironic/settings.ts";
import {
  buildDesiredObjects,
  buildPlan,
  buildSettings,
  HOST,
  keyPair,
  listErrors,
  otherKeyPair,
} from "../../support/ironic-plans.ts";
import { buildRouteOverride, LOAD_BALANCER_OVERRIDE, WITH_CREDENTIALS } from "../../support/ironic.ts";
import { buildObject } from "../../support/objects.ts";

describe("invalid config is reported with its path", () => {
  const buildConductors = (...fields) => ({
    template: { ironicConductors: fields.map((item) => ({ storageRequest: "1G", ...item })) },
  });
  const buildInlineTls = (tls) => ({ apiOverride: buildRouteOverride(HOST, { tls }) });
  const range = { cidr: "10.0.0.0/24", start: "10.0.0.10", end: "10.0.0.20" };
  test.for([
    [buildConductors(), "ironic.template.ironicConductors must be provided"],
    [buildConductors({}, { conductorGroup: "" }), "ironic.template.ironicConductors.1.conductorGroup must be unique"],
    [
      buildConductors({ conductorGroup: "a" }, {}, { conductorGroup: "A" }),
      "ironicConductors.2.conductorGroup must be unique, but conductor 0",
    ],
    [buildConductors({ storageRequest: undefined }), "ironicConductors.0.storageRequest: expected a size"],
    [
      { template: { ...buildConductors({ dhcpRanges: [range] }).template, ironicInspector: { dhcpRanges: [range] } } },
      "ironic.template.ironicInspector.dhcpRanges.0 overlaps template.ironicConductors.0.dhcpRanges.0",
    ],
    [{ template: { rpcTransport: "grpc" } }, "ironic.template.rpcTransport"],
    [{ template: { apiTimeout: 9 } }, "ironic.template.apiTimeout"],
    ...["ironicAPI", "ironicInspector"].map((field) => [
      { template: { [field]: { override: { service: { wrooong: {} } } } } },
      `ironic.template.${field}.override.service: invalid endpoint type: wrooong`,
    ]),
    [{ template: { standalone: true } }, "ironic.template.ironicNeutronAgent.replicas must be 0"],
    [{ topologyRef: { name: "t", namespace: "other" } }, "ironic.topologyRef.namespace"],
    [buildConductors({ topologyRef: { name: "t", namespace: "other" } }), "ironicConductors.0.topologyRef.namespace"],
    [
      { template: { rabbitMqClusterName: "a", messagingBus: { cluster: "b" } } },
      "ironic.template.rabbitMqClusterName is deprecated",
    ],
    [{ template: { images: {} } }, "ironic.template.images: expected in images"],
    [
      { secret: undefined, images: { api: "a" } },
      /ironic.secret is missing[^]*ironic.images is missing conductor, inspector, neutronAgent, pxe, ironicPythonAgent/,
    ],
    [
      { applicationCredential: { enabled: true, expirationDays: 100 } },
      "gracePeriodDays (364) must be below expirationDays (100)",
    ],
    [
      { ...WITH_CREDENTIALS, template: { ironicInspector: { auth: { applicationCredentialSecret: "own" } } } },
      /ironicInspector.auth.\w+ conflicts with applicationCredential/,
    ],
    [{ ...WITH_CREDENTIALS, template: { standalone: true } }, "needs Keystone"],
    [{ tls: { ingress: { enabled: false } } }, "a Route without TLS cannot reach pods that serve HTTPS"],
    [{ tls: { ingress: { duration: "90d" } } }, "ironic.tls.ingress.duration: expected hours"],
    [buildInlineTls({ termination: "edge" }), "termination is edge, but the pods serve HTTPS"],
    [buildInlineTls({ certificate: keyPair.cert }), "ironic.apiOverride.route.spec.tls needs both"],
    [
      buildInlineTls({ certificate: keyPair.cert, key: otherKeyPair.key }),
      "ironic.apiOverride.route.spec.tls has an invalid key pair",
    ],
    [
      {
        apiOverride: { ...buildRouteOverride(HOST, { tls: { termination: "passthrough" } }), tls: { secretName: "s" } },
      },
      "only one of",
    ],
    [
      { apiOverride: buildRouteOverride(`https://${HOST}`) },
      "ironic.apiOverride.route.spec.host: expected a host name",
    ],
    [{ apiOverride: buildRouteOverride(HOST), inspectorOverride: buildRouteOverride(HOST) }, "host is also the API's"],
    [{ nodeSelector: { firmware: 1.1 } }, "ironic.nodeSelector.firmware: expected a string; put the value in quotes"],
    [{ applicationCredentials: {} }, "Did you mean applicationCredential?"],
  ])("$1", ([changes, message]) => expect(() => buildSettings(changes)).toThrow(message));

  test("the deprecated name cannot be changed on a live Ironic", () => {
    const ironic = buildObject(IRONIC, "os/ironic", { spec: { rabbitMqClusterName: "rabbitmq" } });
    const planVariant = (rabbitMqClusterName) =>
      listErrors(buildPlan({ template: { rabbitMqClusterName } }, { ironic }));
    expect([planVariant("rabbitmq"), planVariant("rabbitmq2")]).toEqual([
      [],
      ["config/invalid ironic.template.rabbitMqClusterName"],
    ]);
  });

  test.for([
    [{ apiOverride: buildRouteOverride(HOST), template: { ironicAPI: LOAD_BALANCER_OVERRIDE } }, "ironic.apiOverride"],
    [
      { inspectorOverride: { tls: { secretName: "own" } }, template: { ironicInspector: LOAD_BALANCER_OVERRIDE } },
      "ironic.inspectorOverride",
    ],
  ])(
    "the plan reports an unused override, so that a stored config still resolves for a destroy: $1",
    ([changes, path]) => expect(listErrors(buildPlan(changes))).toEqual([`config/invalid ${path}`]),
  );

  test("without a Route, an override without a host or certificate is valid", () => {
    const apiOverride = { route: { metadata: { annotations: { timeout: "60s" } }, spec: {} }, tls: {} };
    expect(buildDesiredObjects({ apiOverride, template: { ironicAPI: LOAD_BALANCER_OVERRIDE } })).not.toHaveProperty(
      "ironic-public",
    );
  });

  test("a disabled entry needs nothing else", () =>
    expect(resolveSettings("ironic", { enabled: "false" }).enabled).toBe(false));
});
