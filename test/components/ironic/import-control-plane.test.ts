import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { CONTROL_PLANE } from "../../../components/ironic/api.ts";
import { importControlPlane } from "../../../components/ironic/import-control-plane.ts";
import { resolveSettings } from "../../../components/ironic/settings.ts";
import { UPSTREAM_SAMPLE } from "../../support/ironic.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const SAMPLE = readFileSync(join(import.meta.dirname, "../../fixtures/controlplane.yaml"), "utf8");

async function runImport(contents, name) {
  const file = join(createTemporaryDirectory(), "plane.yaml");
  writeFileSync(file, typeof contents === "string" ? contents : JSON.stringify(contents));
  const text = await importControlPlane(file, name);
  return { text, section: load(text).config["runbooks:ironic"] };
}

const buildControlPlane = (ironic = {}, spec = {}, name = "site") => ({
  ...CONTROL_PLANE,
  metadata: { name, namespace: "metal" },
  spec: {
    secret: "s",
    ...spec,
    ironic: { enabled: true, template: { ironicConductors: [{ storageRequest: "1G" }] }, ...ironic },
  },
});

test("several documents, comments, anchors and merge keys give a config that is ready to use", async () => {
  const { text, section } = await runImport(SAMPLE);
  const conductor = {
    storageRequest: "10G",
    resources: { requests: { memory: "1Gi" } },
    customServiceConfig: "[conductor]\n# {{ not a template }}\nautomated_clean = false\n",
  };
  expect(section).toEqual({
    namespace: "metal",
    openStackVersion: "site",
    secret: "site-secret",
    storageClass: "fast",
    nodeSelector: { "node-role.kubernetes.io/worker": "" },
    tls: { ingress: { issuer: "corporate", duration: "2160h0m0s" } },
    applicationCredential: { enabled: true, expirationDays: 730, gracePeriodDays: 364 },
    apiOverride: { route: { spec: { host: "ironic.example.com" } } },
    template: {
      ironicAPI: { override: { service: { internal: { spec: { type: "LoadBalancer" } } } } },
      ironicConductors: [conductor, { ...conductor, conductorGroup: "edge" }],
    },
  });
  expect(text).toMatch(
    /Before up:[^]*Do not disable Ironic[^]*site --namespace metal --cascade=orphan[^]*\(keystone\)/,
  );
  expect(text).not.toMatch(/marker-password|Still to set/);
});

test.runIf(existsSync(UPSTREAM_SAMPLE))("imports the upstream sample", async () => {
  const contents = readFileSync(UPSTREAM_SAMPLE, "utf8");
  const { text, section } = await runImport(contents);
  expect(resolveSettings("ironic", section).template).toMatchObject(load(contents).spec.ironic.template);
  expect(text).toContain("spec.notificationsBus");
});

test.for([
  ["a BOM and CRLF", `\ufeff${SAMPLE.replaceAll("\n", "\r\n")}`],
  ["YAML 1.1's booleans", SAMPLE.replaceAll("enabled: true", "enabled: yes")],
  ["keys without values", SAMPLE.replace("  swift:", "  topologyRef:\n  swift:")],
])("%s make no difference", async ([, contents]) => expect(await runImport(contents)).toEqual(await runImport(SAMPLE)));

const GLOBAL = { enabled: true, expirationDays: 730, gracePeriodDays: 364, roles: ["admin"], unrestricted: true };
const LOCAL = {
  enabled: true,
  expirationDays: 100,
  gracePeriodDays: 50,
  roles: ["custom", "role"],
  unrestricted: false,
};
test.for([
  ["the service's values win", GLOBAL, LOCAL, LOCAL],
  ["an empty list inherits", GLOBAL, { enabled: true, roles: [] }, GLOBAL],
  ["the global switch is off", { enabled: false }, LOCAL, undefined],
  ["the service's switch is off", GLOBAL, {}, undefined],
])("credentials where %s", async ([, global, local, expected]) => {
  const { section } = await runImport(
    buildControlPlane({ applicationCredential: local }, { applicationCredential: global }),
  );
  expect(section.applicationCredential).toEqual(expected);
});

test.for([
  [buildControlPlane({ enabled: false }), /Ironic is disabled/],
  [buildControlPlane({ template: {} }), /Still to set:\n.*ironicConductors must be provided/],
  [
    buildControlPlane(
      { applicationCredential: { enabled: true, gracePeriodDays: 800 } },
      { applicationCredential: GLOBAL },
    ),
    /must be below/,
  ],
  [buildControlPlane({}, { messagingBus: { cluster: "other" } }), /messagingBus: Ironic now inherits this bus/],
  [
    buildControlPlane({ apiOverride: { route: { "haproxy/timeout": "60s" } } }),
    /apiOverride.route.haproxy\/timeout: a Route override has only/,
  ],
  [buildControlPlane({ "odd\nkey": 1 }), /# - spec.ironic.odd key: unknown setting/],
])("a comment reports each manual step (%#)", async ([contents, comment]) => {
  expect((await runImport(contents)).text).toMatch(comment);
});

test("a private key is not printed", async () => {
  const { text } = await runImport(
    buildControlPlane({
      apiOverride: {
        route: { spec: { tls: { certificate: "c\n-----BEGIN PRIVATE KEY-----\nmarker", key: "marker" } } },
      },
    }),
  );
  expect(text).toContain("config set --secret --path 'runbooks:ironic.apiOverride.route.spec.tls.key'");
  expect(text).not.toContain("marker");
});

test.for([
  "[keystone_authtoken]\npassword = marker",
  "[DEFAULT]\r\ntransport_url=rabbit://ironic:marker@bus:5672/",
  "[glance]\nSWIFT_TEMP_URL_KEY: marker",
  "[database]\nconnection = mysql+pymysql://ironic:ab/marker@db/ironic",
  '[pxe]\nkernel_append_params = nofb rootpwd="marker"',
  "[ldap]\npassword =\n  marker",
  '{"password": "marker"}',
  '[pxe]\nkernel_append_params = sshkey="ssh-ed25519 AAAAC3Nz ops" rootpwd="marker"',
  "[ipmi]\nbmc_pass = marker",
  "[ldap]\npassword = /etc/marker",
  "[ldap]\npassword = true marker",
  "[profiler]\nhmac_keys = /marker+Zm9v",
])(
  "a string with a secret is not printed, and the config is invalid until it is set: %j",
  async (customServiceConfig) => {
    const harmless = "[conductor]\npassword =\nurl = https://example.com:8443/a@b";
    const template = {
      customServiceConfig: harmless,
      ironicConductors: [{ storageRequest: "1G", customServiceConfig }],
    };
    const { text, section } = await runImport(buildControlPlane({ template }));
    const command = "config set --secret --path 'runbooks:ironic.template.ironicConductors[0].customServiceConfig'";
    expect([text.includes("marker"), text.includes(command), section.template.customServiceConfig]).toEqual([
      false,
      true,
      harmless,
    ]);
    expect(() => resolveSettings("ironic", section)).toThrow(command);
    section.template.ironicConductors[0].customServiceConfig = customServiceConfig;
    expect(resolveSettings("ironic", section).template).toMatchObject(template);
  },
);

test.for([
  '[pxe]\nkernel_append_params = nofb sshkey="ssh-rsa AAAAB3NzaC1yc2E ops@example.com" console=ttyS0',
  "[redfish]\nkernel_append_params = sshkey='ecdsa-sha2-nistp256 AAAAE2VjZHNh'",
  "[service_user]\nsend_service_user_token = True\n",
  "[ovn]\novn_nb_private_key = /etc/pki/tls/private/ovndb.key",
  "[swift]\npassword = {{ .ServicePassword }}",
])("a string without a secret is imported: %j", async (customServiceConfig) => {
  const template = { ironicConductors: [{ storageRequest: "1G", customServiceConfig }] };
  const { text, section } = await runImport(buildControlPlane({ template }));
  expect([section.template, text.includes("config set")]).toEqual([template, false]);
});

test("--name selects a control plane from a list", async () => {
  const list = {
    apiVersion: "v1",
    kind: "List",
    items: [buildControlPlane({}, {}, "a"), buildControlPlane({}, {}, "b")],
  };
  await expect(runImport(list)).rejects.toThrow(/several OpenStackControlPlanes: a, b[^]*--name/);
  await expect(runImport(list, "c")).rejects.toThrow("one of: a, b");
  expect((await runImport(list, "b")).section.openStackVersion).toBe("b");
});

test.for([
  ["", "has no OpenStackControlPlane"],
  ["a: [", "is not valid YAML at line"],
  [{ ...buildControlPlane(), spec: {} }, "spec.ironic: expected the section for Ironic"],
  [buildControlPlane({ template: "x" }), "spec.ironic.template: expected object"],
])("rejects an unusable file (%#)", ([contents, message]) => expect(runImport(contents)).rejects.toThrow(message));
