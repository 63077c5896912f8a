import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { load } from "js-yaml";
import { beforeEach, describe, expect, test } from "vitest";
import {
  APPLICATION_CREDENTIAL,
  CONTROL_PLANE,
  GALERA,
  IRONIC,
  ISSUER,
  KEYSTONE_API,
} from "../../../components/ironic/api.ts";
import { definition } from "../../../components/ironic/definition.ts";
import { importControlPlane } from "../../../components/ironic/import-control-plane.ts";
import { OWNER_ANNOTATION } from "../../../components/ironic/ownership.ts";
import { Client } from "../../../kubernetes/client.ts";
import { CERTIFICATE, CRD, ROUTE, SECRET, SERVICE } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { getKindSchema, lookUpPath } from "../../../kubernetes/openapi.ts";
import { createError, getDiagnostics, RunbookError } from "../../../lib/diagnostics.ts";
import { getFieldValue } from "../../../lib/field-path.ts";
import { getAllowedChanges, toApproval, toApprovedChanges } from "../../../reconciler/approval.ts";
import { formatPlans, formatProgressEvent } from "../../../reconciler/format.ts";
import { runDestroyPreflight, runPreflight } from "../../../reconciler/preflight.ts";
import { reconcile } from "../../../reconciler/reconciler.ts";
import { openSession } from "../../../reconciler/session.ts";
import { HAS_REAL_CRDS } from "../../../sandbox/crds.ts";
import { UNKNOWN_ROLE } from "../../../sandbox/ironic/keystone-operator.ts";
import { LOAD_BALANCER_ADDRESS } from "../../../sandbox/ironic/networking.ts";
import { buildImages, publishRelease } from "../../../sandbox/ironic/openstack.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import {
  buildConfig,
  buildRouteOverride,
  getEndState,
  listManagedObjects,
  LOAD_BALANCER_OVERRIDE,
  NO_TLS,
  UPSTREAM_SAMPLE,
  useOpenStack,
  WITH_CREDENTIALS,
} from "../../support/ironic.ts";
import { buildTlsSecret, issueTestCertificate } from "../../support/pki.ts";
import { createProject, runCli, startProcess } from "../../support/project.ts";
import { buildRef, buildStackConfig, deleteObject, patchObject, recordWrites } from "../../support/sandbox.ts";
import { expectErrors } from "../../support/steps.ts";

const { sandbox, createNamespace } = useOpenStack();
let namespace;
beforeEach(async () => void (namespace = await createNamespace()));

const buildLocalRef = (kind, name) => buildRef(kind, `${namespace}/${name}`);
const getObject = (kind, name) => sandbox().client.get(buildLocalRef(kind, name));
const createObject = (kind, name, fields) =>
  createObjects(sandbox().client, buildManifest(kind, `${namespace}/${name}`, fields));
const listManagedNames = async () =>
  (await listManagedObjects(sandbox(), namespace)).map(({ metadata }) => metadata.name);
const readSecretText = async (name, key) => atob((await getObject(SECRET, name)).data[key]);
const WITHOUT_INSPECTOR = { ironicInspector: { replicas: 0 } };
const SMALL = { ...NO_TLS, template: WITHOUT_INSPECTOR };

/**
 * Runs the entry's step in this process, which is faster than a step runner. Aborts the run at the first `waiting` event
 * that matches `abortOn`.
 */
async function runStep(changes, options = {}) {
  const { verb = "up", user = "operator", entry = "ironic", targetNamespace = namespace, abortOn } = options;
  const { writes, ...result } = await recordWrites(sandbox(), async () => {
    const session = await openSession({ kubeconfig: sandbox().controlPlane.getKubeconfigPath(user) });
    const [controller, lines] = [new AbortController(), []];
    const onProgress = (event) => {
      lines.push(formatProgressEvent(event));
      if (event.type === "waiting" && abortOn?.test(lines.at(-1)))
        controller.abort(new RunbookError(createError("run/interrupted", "The test aborted the run.", "")));
    };
    const step = definition.steps[verb === "destroy" ? "main" : "install"];
    const args = definition.resolveArgs(entry, buildConfig(targetNamespace, changes), {
      isSecret: false,
      stack: "runbooks/test",
    });
    const target = { name: "cluster", getSession: async () => session, getExpectedClusterId: async () => undefined };
    const preflight = verb === "destroy" ? runDestroyPreflight : runPreflight;
    const preflightOptions = {
      isPreview: verb === "preview",
      hasErrors: false,
      onProgress: (_, event) => onProgress(event),
    };
    const { errors, plans } = await preflight(target, [{ name: entry, step, args, after: [] }], preflightOptions);
    const { plan, hasWork, step: plannedStep } = plans.at(-1);
    lines.push(formatPlans(plans));
    const runResult = { code: 0, errors: [], hasWork, outputs: plan.outputs };
    try {
      if (errors.length > 0) throw new RunbookError(...errors);
      const allowedChanges = [getAllowedChanges(plan), toApproval(toApprovedChanges(plan))];
      const reconcileOptions = { session, name: entry, allowedChanges, onProgress, signal: controller.signal };
      if (verb !== "preview") runResult.outputs = await reconcile(plannedStep, args, reconcileOptions);
    } catch (error) {
      Object.assign(runResult, { code: 1, errors: getDiagnostics(error) });
      lines.push(error.message);
    }
    return { ...runResult, output: lines.join("\n") };
  });
  const successfulWrites = writes.filter(({ resource, status }) => resource !== "leases" && status < 300);
  return { ...result, writes: successfulWrites.map(({ verb, name }) => `${verb} ${name}`) };
}

async function expectSuccess(changes, options) {
  const result = await runStep(changes, options);
  expect(result.code, result.output).toBe(0);
  return result;
}

const expectPreview = (changes, options) => expectSuccess(changes, { verb: "preview", ...options });

/** See `expectErrors` for `expectations`. */
async function expectPreflightError(changes, options, ...expectations) {
  const result = await runStep(changes, options);
  expect(result.writes, result.output).toEqual([]);
  expectErrors(result, ...expectations);
  return result;
}

/** Installs, updates the images, rotates and disables the credentials, and disables Ironic. */
async function runLifecycle(apply) {
  const stages = [
    { changes: WITH_CREDENTIALS },
    { changes: WITH_CREDENTIALS, release: "2" },
    { changes: WITH_CREDENTIALS, release: "2", rotates: true },
    { changes: {}, release: "2" },
    { changes: { enabled: false, protect: false }, release: "2" },
  ];
  const results = [];
  for (const { changes, release = "1", rotates } of stages) {
    await publishRelease(sandbox().client, namespace, release);
    if (rotates) {
      const before = await getObject(APPLICATION_CREDENTIAL, "ac-ironic");
      await sandbox().client.write(buildStatusPatch(before, { rotationEligibleAt: "2020-01-01T00:00:00Z" }));
      await expect
        .poll(async () => (await getObject(APPLICATION_CREDENTIAL, "ac-ironic")).status.secretName)
        .not.toBe(before.status.secretName);
    }
    const result = await apply(changes);
    results.push({
      ...result,
      ironic: await getObject(IRONIC, "ironic"),
      credential: await getObject(APPLICATION_CREDENTIAL, "ac-ironic"),
    });
    const freshNamespace = await createNamespace();
    await publishRelease(sandbox().client, freshNamespace, release);
    await expectSuccess(changes, { targetNamespace: freshNamespace });
    expect(await getEndState(sandbox(), namespace)).toEqual(await getEndState(sandbox(), freshNamespace));
    expect((await expectPreview(changes)).hasWork).toBe(false);
  }
  return results;
}

test("each stage of the lifecycle ends in the same state as a fresh install", async () => {
  const [install, update, rotation, credentialsOff, disable] = await runLifecycle(expectSuccess);
  const filterWrites = (writes) =>
    writes.filter((write) => / (ac-|ironic$)/.test(write)).map((write) => write.replace("-inspector", ""));
  expect(filterWrites(install.writes)).toEqual([
    "create ironic",
    "create ac-ironic",
    "create ac-ironic",
    "patch ironic",
  ]);
  expect(install.outputs).toMatchObject({
    endpoints: {
      api: {
        public: `https://ironic-public-${namespace}.apps.sandbox.test`,
        internal: `https://ironic-internal.${namespace}.svc:6385`,
      },
      inspector: { public: `https://ironic-inspector-public-${namespace}.apps.sandbox.test` },
    },
    conditions: {
      IronicReady: { status: "True" },
      APIExposed: { status: "True" },
      InspectorExposed: { status: "True" },
    },
    images: buildImages("1"),
    imagesMatch: true,
    credentials: { api: { expiresAt: install.credential.status.expiresAt } },
  });
  expect(Object.values(install.outputs.certificates)).toEqual(Array(6).fill(expect.stringMatching(/^\d{4}-.*Z$/)));
  expect([update.writes, update.outputs.images]).toEqual([["patch ironic"], buildImages("2")]);
  expect([rotation.writes, rotation.ironic.status.applicationCredentialSecret]).toEqual([
    ["patch ironic"],
    rotation.credential.status.secretName,
  ]);
  expect(filterWrites(credentialsOff.writes)).toEqual(["patch ironic", "delete ac-ironic", "delete ac-ironic"]);
  expect([disable.writes[0], disable.writes.length, await listManagedNames()]).toEqual(["delete ironic", 9, []]);
  expect(disable.output).toMatch(/Secrets from cert-manager: .*cert-ironic-internal-svc/);
});

test.runIf(IS_EXHAUSTIVE)(
  "through the engine, each stage of the lifecycle shows in the preview and ends like a fresh install",
  async () => {
    const project = createProject({});
    await runLifecycle(async (changes) => {
      project.configure(buildStackConfig(sandbox(), { ironic: buildConfig(namespace, changes) }));
      expect((await project.runbook("preview", "--detailed-exit-code")).code).toBe(2);
      const { code, output } = await project.pulumi("up", "--yes", "--skip-preview");
      expect(code, output).toBe(0);
      const again = await project.runbook("preview", "--detailed-exit-code");
      expect(again.code, again.output).toBe(0);
    });
  },
);

test.runIf(IS_EXHAUSTIVE)(
  "through the engine, another namespace replaces Ironic, and a failed install is destroyed",
  async () => {
    const project = createProject(buildStackConfig(sandbox(), { ironic: buildConfig(namespace, SMALL) }));
    expect((await project.runbook("up", "--yes")).code).toBe(0);
    const [other, failing] = [await createNamespace(), await createNamespace()];
    project.configure(buildStackConfig(sandbox(), { ironic: buildConfig(other, { ...SMALL, protect: false }) }));
    const protectedMove = await project.runbook("up", "--yes");
    expect([protectedMove.code, protectedMove.output, await listManagedObjects(sandbox(), other)]).toEqual([
      1,
      expect.stringContaining("[entry/protected]"),
      [],
    ]);
    project.configure(buildStackConfig(sandbox(), { ironic: buildConfig(namespace, { ...SMALL, protect: false }) }));
    expect((await project.runbook("up", "--yes")).code).toBe(0);
    project.configure(buildStackConfig(sandbox(), { ironic: buildConfig(other, { ...SMALL, protect: false }) }));
    const moved = await project.runbook("up", "--yes");
    expect(
      [moved.code, await listManagedNames(), (await listManagedObjects(sandbox(), other)).length],
      moved.output,
    ).toEqual([0, [], 2]);

    const stuck = { ...SMALL, protect: false, images: { api: IMAGES.neverReady }, timeout: "10s" };
    const second = createProject(buildStackConfig(sandbox(), { ironic: buildConfig(failing, stuck) }));
    expect([(await second.runbook("up", "--yes")).code, (await listManagedObjects(sandbox(), failing)).length]).toEqual(
      [1, 2],
    );
    const destroyed = await second.runbook("destroy", "--yes");
    expect([destroyed.code, await listManagedObjects(sandbox(), failing)], destroyed.output).toEqual([0, []]);
  },
);

test.runIf(IS_EXHAUSTIVE)(
  "through the engine, a protected entry without objects may change its namespace",
  async () => {
    const project = createProject(buildStackConfig(sandbox(), { ironic: buildConfig(namespace, { enabled: false }) }));
    expect((await project.runbook("up", "--yes")).code).toBe(0);
    const other = await createNamespace();
    project.configure(buildStackConfig(sandbox(), { ironic: buildConfig(other, SMALL) }));
    const { code, output } = await project.runbook("up", "--yes");
    expect([code, (await listManagedObjects(sandbox(), other)).length], output).toEqual([0, 2]);
  },
);

test("an imported control plane blocks the run until it is orphaned, and then its Ironic is adopted", async () => {
  const template = {
    ironicConductors: [{ storageRequest: "10G" }],
    ironicAPI: { nodeSelector: { "node-role/a.b": "" } },
  };
  const fields = { spec: { secret: "osp-secret", ironic: { enabled: true, template } } };
  await createObject(CONTROL_PLANE, "cloud", fields);
  const controlPlane = await getObject(CONTROL_PLANE, "cloud");
  const ownerReferences = [{ ...CONTROL_PLANE, name: "cloud", uid: controlPlane.metadata.uid, controller: true }];
  const spec = {
    ...template,
    databaseInstance: "openstack",
    secret: "osp-secret",
    ironicInspector: {},
    ironicNeutronAgent: {},
  };
  await createObject(IRONIC, "ironic", {
    metadata: { ownerReferences },
    spec: { ...spec, images: { novncproxy: "novnc:1" } },
  });
  const { uid } = (await getObject(IRONIC, "ironic")).metadata;
  for (const changes of [{}, { enabled: false }])
    await expectPreflightError(
      changes,
      { verb: "preview" },
      { code: "ironic/control-plane-exists", object: `OpenStackControlPlane ${namespace}/cloud` },
      "--cascade=orphan",
    );

  await sandbox().client.write({
    verb: "delete",
    ref: getObjectRef(controlPlane),
    body: { propagationPolicy: "Orphan" },
  });
  await expect.poll(() => getObject(CONTROL_PLANE, "cloud")).toBeUndefined();
  const project = createProject({});
  const { stdout } = await runCli(["import", "controlplane", "-"], JSON.stringify(controlPlane));
  writeFileSync(
    project.stackFile,
    `${stdout}  runbooks:cluster: { kubeconfig: ${sandbox().controlPlane.getKubeconfigPath("operator")} }\n`,
  );
  const { code, output } = await project.runbook("up", "--yes");
  expect(code, output).toBe(0);
  expect(output).toContain(`Ironic ${namespace}/ironic: adopt`);
  expect(await getObject(IRONIC, "ironic")).toMatchObject({
    metadata: { uid },
    spec: { ironicAPI: template.ironicAPI, images: { ...buildImages("1"), novncproxy: "novnc:1" } },
  });
  const key = (await readSecretText("cert-ironic-public-route", "tls.key")).split("\n")[1];
  expect(output + project.readBackendText()).not.toContain(key);
});

test("the commands that the importer prints copy each secret exactly", async () => {
  const template = {
    ironicConductors: [{ storageRequest: "10G", customServiceConfig: "[ldap]\npassword = it's marker\n" }],
    defaultConfigOverwrite: { "it's.conf": "token = marker" },
  };
  await createObject(CONTROL_PLANE, "cloud", { spec: { secret: "osp-secret", ironic: { enabled: true, template } } });
  const { stdout } = await runCli(
    ["import", "controlplane", "-"],
    JSON.stringify(await getObject(CONTROL_PLANE, "cloud")),
  );
  const project = createProject({}, undefined, {
    env: { KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("admin") },
  });
  writeFileSync(project.stackFile, stdout);
  const commands = stdout.match(/kubectl get .*config set .*/g);
  const script = ["pulumi stack init test >&2", ...commands, "pulumi config get runbooks:ironic"].join(" && ");
  const result = await startProcess("sh", ["-c", script], {
    cwd: project.directory,
    env: { ...project.env, HOME: project.directory },
  }).finished;
  expect(result.code, result.output).toBe(0);
  expect(JSON.parse(result.stdout).template).toMatchObject(template);
  expect(stdout + readFileSync(project.stackFile, "utf8")).not.toContain("marker");
});

describe("exposure", () => {
  test("a Route reaches the Service, also after ironic-operator has renamed the Service's port", async () => {
    const listReachedPorts = async () => {
      const [route, service] = await Promise.all([ROUTE, SERVICE].map((kind) => getObject(kind, "ironic-public")));
      const { targetPort } = route.spec.port ?? {};
      return service.spec.ports.flatMap(({ name, port }) => ((targetPort ?? name) === name ? port : []));
    };
    await expectSuccess(SMALL);
    expect(await listReachedPorts()).toEqual([6385]);

    // Release 0.2.0 wrote this port.
    await patchObject(sandbox(), buildLocalRef(ROUTE, "ironic-public"), {
      spec: { port: { targetPort: "ironic-public" } },
    });
    await expectSuccess(SMALL);
    expect(await listReachedPorts()).toEqual([6385]);
  });

  test("a load balancer gets the port of its endpointURL within the approved plan", async ({ skip }) => {
    const path = ["spec", "ironicAPI", "override", "service", "public", "spec", "ports"];
    const schema = await getKindSchema(sandbox().client, IRONIC);
    skip(
      schema !== undefined && lookUpPath(schema, path).excludedIndex !== undefined,
      "RUNBOOKS_CRDS has an older Ironic CRD",
    );
    const endpoint = { endpointURL: "https://ironic.test:13385", spec: { type: "LoadBalancer" } };
    const changes = { template: { ...WITHOUT_INSPECTOR, ironicAPI: { override: { service: { public: endpoint } } } } };
    await expectSuccess(changes);
    expect(getFieldValue(await getObject(IRONIC, "ironic"), path)).toMatchObject([{ name: "public", port: 13385 }]);
    expect((await expectPreview(changes)).hasWork).toBe(false);
  });

  test("with the inspect interface agent, nothing waits for the inspector, and its objects are deleted", async () => {
    const changes = { ...NO_TLS, ...WITH_CREDENTIALS };
    await expectSuccess(changes);
    const { outputs } = await expectSuccess({ ...changes, inspectInterface: "agent" });
    expect(Object.keys(outputs.endpoints)).toEqual(["api"]);
    expect(await getObject(SERVICE, "ironic-inspector-public")).toBeUndefined();
    expect((await listManagedNames()).toSorted()).toEqual(["ac-ironic", "ironic", "ironic-public"]);
  });

  test("with fixed hosts, writes each object once, copies a renewed certificate, and deletes an unused Route", async () => {
    const host = `api.${namespace}.test`;
    const hosts = { apiOverride: buildRouteOverride(host), inspectorOverride: buildRouteOverride(`inspector.${host}`) };
    const { writes } = await expectSuccess(hosts);
    expect([writes.length, writes.filter((write) => !write.startsWith("create")), writes.at(-1)]).toEqual([
      9,
      [],
      "create ironic",
    ]);
    const readExpectedTls = async () => ({
      termination: "reencrypt",
      insecureEdgeTerminationPolicy: "Redirect",
      certificate: await readSecretText("cert-ironic-public-route", "tls.crt"),
      key: await readSecretText("cert-ironic-public-route", "tls.key"),
      caCertificate: await readSecretText("cert-ironic-public-route", "ca.crt"),
      destinationCACertificate: await readSecretText("combined-ca-bundle", "internal-ca-bundle.pem"),
    });
    const first = await readExpectedTls();
    expect((await getObject(ROUTE, "ironic-public")).spec.tls).toEqual(first);

    await deleteObject(sandbox(), buildLocalRef(SECRET, "cert-ironic-public-route"));
    await expect.poll(() => getObject(SECRET, "cert-ironic-public-route")).toBeDefined();
    const drift = await expectPreview(hosts);
    expect(drift.output).toMatch(/~ Route \S+ironic-public: change .*spec.tls.key/);
    const renewal = await expectSuccess(hosts);
    const renewed = await readExpectedTls();
    expect([renewal.writes, (await getObject(ROUTE, "ironic-public")).spec.tls]).toEqual([
      ["patch ironic-public"],
      renewed,
    ]);
    for (const { key } of [first, renewed]) expect(JSON.stringify([drift, renewal])).not.toContain(key.split("\n")[1]);

    const moved = await expectSuccess({
      apiOverride: hosts.apiOverride,
      template: { ironicInspector: LOAD_BALANCER_OVERRIDE },
    });
    expect([moved.writes[0], moved.writes.slice(1).sort()]).toEqual([
      "patch ironic",
      ["delete ironic-inspector-public", "delete ironic-inspector-public-route"],
    ]);
    expect(moved.outputs.endpoints).toMatchObject({
      api: { public: `https://${host}` },
      inspector: { public: `https://ironic-inspector-public.${namespace}.svc:5050`, address: LOAD_BALANCER_ADDRESS },
    });
  });

  test("a custom Secret must exist and be valid, and then replaces the Route's Certificate", async () => {
    const host = `own.${namespace}.test`;
    const edge = {
      tls: { podLevel: { enabled: false } },
      template: WITHOUT_INSPECTOR,
      apiOverride: buildRouteOverride(host),
    };
    await expectSuccess(edge);
    const customConfig = { ...edge, apiOverride: { ...buildRouteOverride(host), tls: { secretName: "own" } } };
    await expectPreflightError(
      customConfig,
      {},
      { code: "ironic/missing-prerequisite", object: `Secret ${namespace}/own` },
    );
    await createObjects(
      sandbox().client,
      buildTlsSecret(`${namespace}/own`, issueTestCertificate("other", { names: ["other.test"] })),
    );
    await expectPreflightError(
      customConfig,
      {},
      { code: "ironic/invalid-certificate", object: `Secret ${namespace}/own` },
    );
    await deleteObject(sandbox(), buildLocalRef(SECRET, "own"));
    const ca = issueTestCertificate("root");
    const pair = issueTestCertificate("own", { names: [host], by: ca });
    await createObjects(sandbox().client, buildTlsSecret(`${namespace}/own`, pair, ca));
    await expectSuccess(customConfig);
    expect((await getObject(ROUTE, "ironic-public")).spec.tls).toEqual({
      termination: "edge",
      insecureEdgeTerminationPolicy: "Redirect",
      certificate: pair.cert,
      key: pair.key,
      caCertificate: ca.cert,
    });
    expect(await listManagedNames()).toEqual(["ironic", "ironic-public"]);
  });

  test("removing the overrides resets the Route, and keeps the labels of other clients", async () => {
    const route = {
      metadata: { labels: { tier: 1 }, annotations: { "haproxy.router.openshift.io/timeout": "5m" } },
      spec: { host: `x.${namespace}.test`, path: "/v1" },
    };
    await expectSuccess({ ...SMALL, apiOverride: { route } });
    expect((await getObject(ROUTE, "ironic-public")).metadata.labels.tier).toBe("1");
    await patchObject(sandbox(), buildLocalRef(ROUTE, "ironic-public"), { metadata: { labels: { foreign: "x" } } });
    await expectSuccess({ ...SMALL, apiOverride: buildRouteOverride(route.spec.host) });
    const { metadata, spec } = await getObject(ROUTE, "ironic-public");
    expect([metadata.labels, metadata.annotations["haproxy.router.openshift.io/timeout"], spec.path]).toEqual([
      { foreign: "x", "osctlplane-service": "ironic-api" },
      "60s",
      undefined,
    ]);
    const { outputs } = await expectSuccess(SMALL);
    expect(outputs.endpoints.api.public).toBe(`http://ironic-public-${namespace}.apps.sandbox.test`);
  });

  test.runIf(IS_EXHAUSTIVE)(
    "a host that the router rejects fails the run early, and never reaches Ironic",
    async () => {
      const host = `taken.${namespace}.test`;
      await createObject(ROUTE, "other", { spec: { host, to: { kind: "Service", name: "other" } } });
      await expect.poll(async () => (await getObject(ROUTE, "other")).status).toBeDefined();
      const result = await runStep({ ...SMALL, apiOverride: buildRouteOverride(host) });
      expectErrors(
        result,
        { code: "run/degraded-timeout", object: `Route ${namespace}/ironic-public` },
        /5s.*HostAlreadyClaimed/,
      );
      expect(await getObject(IRONIC, "ironic")).toBeUndefined();
    },
  );
});

describe("the spec", () => {
  test.runIf(existsSync(UPSTREAM_SAMPLE))("the imported upstream sample installs unchanged", async () => {
    const section = load(await importControlPlane(UPSTREAM_SAMPLE)).config["runbooks:ironic"];
    const { outputs } = await expectSuccess({ ...section, namespace, openStackVersion: "cloud" });
    expect([outputs.imagesMatch, (await getObject(IRONIC, "ironic")).spec]).toMatchObject([true, section.template]);
  });

  test("a changed or added live field is drift, and a field that leaves the config is removed", async () => {
    const config = {
      ...SMALL,
      template: { ...WITHOUT_INSPECTOR, customServiceConfig: "[DEFAULT]", ironicAPI: { networkAttachments: ["a"] } },
    };
    await expectSuccess(config);
    await patchObject(sandbox(), buildLocalRef(IRONIC, "ironic"), {
      spec: { apiTimeout: 99, ironicAPI: { nodeSelector: { by: "other" } } },
    });
    expect((await expectPreview(config)).output).toMatch(/change spec.apiTimeout, spec.ironicAPI.nodeSelector/);
    await expectSuccess(SMALL);
    const freshNamespace = await createNamespace();
    await expectSuccess(SMALL, { targetNamespace: freshNamespace });
    expect(await getEndState(sandbox(), namespace)).toEqual(await getEndState(sandbox(), freshNamespace));
  });

  test.runIf(HAS_REAL_CRDS)(
    "a misspelled field is reported with its config path, and the error contains no private key",
    async () => {
      const host = `x.${namespace}.test`;
      const pair = issueTestCertificate("own", { names: [host] });
      const buildChanges = (template, extra) => ({
        tls: { podLevel: { enabled: false } },
        template: { ...WITHOUT_INSPECTOR, ...template },
        apiOverride: buildRouteOverride(host, { tls: { certificate: pair.cert, key: pair.key }, ...extra }),
      });
      // First for a creation, then for a patch.
      for (let round = 0; round < 2; round++) {
        const { errors } = await expectPreflightError(
          buildChanges({ ironicAPI: { replica: 2 } }, { wildcard: "None" }),
          { verb: "preview" },
          { code: "ironic/unknown-field", object: "ironic.template.ironicAPI.replica" },
          { code: "ironic/unknown-field", object: "ironic.apiOverride.route.spec.wildcard" },
        );
        expect(JSON.stringify(errors)).not.toContain(pair.key.split("\n")[1]);
        await expectPreflightError(
          buildChanges({ graphicalConsoles: "Maybe" }),
          {},
          "ironic/spec-rejected",
          /Ironic.*spec.graphicalConsoles/,
        );
        await expectSuccess(buildChanges());
      }
    },
  );

  test("a stuck rollout reports the most severe condition, and outputs no images", async () => {
    const stuck = { ...SMALL, images: { conductor: IMAGES.neverReady } };
    await expectSuccess(SMALL);
    expect((await expectPreview(stuck)).outputs).toMatchObject({ images: buildImages("1"), imagesMatch: false });
    const { output } = await runStep(stuck, { abortOn: /the image cannot be pulled/ });
    expect(output).toMatch(/waiting for Ironic \S+: IronicConductorReady is False: Error: the image cannot be pulled/);
    expect(output).toMatch(/Last seen: Ironic \S+: IronicConductorReady is False[^]*Traffic: Ironic is not ready/);
    const { outputs } = await expectPreview(stuck);
    expect([outputs.images, outputs.imagesMatch, outputs.conditions.IronicReady.severity]).toEqual([
      undefined,
      false,
      "Warning",
    ]);
  });
});

describe("credentials", () => {
  const buildCredentialConfig = (fields, otherChanges) => ({
    ...SMALL,
    applicationCredential: { enabled: true, ...fields },
    ...otherChanges,
  });

  test("changed access rules rotate the credentials within one run, and an empty list removes the rules", async () => {
    const accessRules = [{ service: "compute", path: "/servers", method: "GET" }];
    const { outputs } = await expectSuccess(buildCredentialConfig({ accessRules }));
    await expectSuccess(buildCredentialConfig({ accessRules: [] }));
    const { spec, status } = await getObject(APPLICATION_CREDENTIAL, "ac-ironic");
    expect(status.secretName).not.toBe(outputs.credentials.api.secretName);
    expect([spec.accessRules, (await getObject(IRONIC, "ironic")).status.applicationCredentialSecret]).toEqual([
      undefined,
      status.secretName,
    ]);
  });

  test("a failing credential is reported, blocks no image update, and is not revoked while Ironic uses it", async () => {
    const { outputs } = await expectSuccess(buildCredentialConfig());
    const { output } = await runStep(buildCredentialConfig({ roles: [UNKNOWN_ROLE] }, { images: buildImages("2") }), {
      abortOn: /^waiting for KeystoneApplicationCredential .*Keystone has no role/,
    });
    expect(output).toMatch(/Last seen: KeystoneApplicationCredential \S+ac-ironic: .*Keystone has no role/);
    expect((await getObject(IRONIC, "ironic")).spec).toMatchObject({
      images: buildImages("2"),
      auth: { applicationCredentialSecret: outputs.credentials.api.secretName },
    });
    const stuck = await runStep(
      { ...SMALL, images: { api: IMAGES.neverReady } },
      { abortOn: /Deployment in progress/ },
    );
    expect([stuck.writes, stuck.output]).toEqual([
      ["patch ironic"],
      expect.stringContaining("Not done: delete Keystone"),
    ]);
  });

  test("recreates the credentials after Ironic was deleted", async () => {
    await expectSuccess(buildCredentialConfig());
    await deleteObject(sandbox(), buildLocalRef(IRONIC, "ironic"));
    await expect.poll(() => getObject(IRONIC, "ironic")).toBeUndefined();
    expect((await expectSuccess(buildCredentialConfig())).writes).toEqual([
      "delete ac-ironic",
      "create ironic",
      "create ac-ironic",
      "patch ironic",
    ]);
  });
});

describe("removal", () => {
  const UNPROTECTED = { ...SMALL, ...WITH_CREDENTIALS, protect: false };

  test("requires protect: false, deletes Ironic first and waits, and keeps unowned objects", async () => {
    await createObject(CERTIFICATE, "ironic-inspector-public-svc", {
      spec: { secretName: "x", dnsNames: ["x"], issuerRef: { name: "x" } },
    });
    await expectSuccess(UNPROTECTED);
    await expectPreflightError(
      { enabled: false },
      {},
      { code: "ironic/protected", object: `Ironic ${namespace}/ironic` },
    );
    await expectPreflightError({}, { verb: "destroy" }, "entry/protected");
    const { finalizers } = (await getObject(IRONIC, "ironic")).metadata;
    await patchObject(sandbox(), buildLocalRef(IRONIC, "ironic"), {
      metadata: { finalizers: [...finalizers, "example.com/slow"] },
    });
    const blocked = await runStep(UNPROTECTED, { verb: "destroy", abortOn: /finalizers: example\.com\/slow$/ });
    expect([blocked.writes, blocked.output]).toEqual([
      ["delete ironic"],
      expect.stringMatching(/Last seen: .*example.com\/slow/),
    ]);
    await patchObject(sandbox(), buildLocalRef(IRONIC, "ironic"), { metadata: { finalizers: null } });
    await expectSuccess(UNPROTECTED, { verb: "destroy" });
    expect(await listManagedNames()).toEqual(["ironic-inspector-public-svc"]);
  });

  test("a protected Ironic is not moved to another database", async () => {
    await expectSuccess(SMALL);
    await patchObject(sandbox(), buildLocalRef(IRONIC, "ironic"), { spec: { databaseInstance: "cell1" } });
    await expectPreflightError(SMALL, {}, "ironic/protected", "Galera cell1");
    await expectSuccess({ ...SMALL, protect: false });
    expect((await getObject(IRONIC, "ironic")).spec.databaseInstance).toBe("openstack");
  });

  test("a renamed entry adopts every object, and an Ironic with another controller is an error", async () => {
    await expectSuccess(UNPROTECTED);
    const { generation } = (await getObject(IRONIC, "ironic")).metadata;
    await expectSuccess(UNPROTECTED, { entry: "renamed" });
    expect((await expectSuccess({}, { verb: "destroy" })).writes).toEqual([]);
    expect((await expectSuccess({ enabled: false })).writes).toEqual([]);
    expect((await getObject(IRONIC, "ironic")).metadata).toMatchObject({
      generation,
      annotations: { [OWNER_ANNOTATION]: expect.stringContaining("renamed") },
    });

    const { uid } = (await getObject(GALERA, "openstack")).metadata;
    const ownerReferences = [{ ...GALERA, name: "openstack", uid, controller: true }];
    await patchObject(sandbox(), buildLocalRef(IRONIC, "ironic"), { metadata: { ownerReferences } });
    for (const verb of ["preview", "destroy"])
      await expectPreflightError(
        UNPROTECTED,
        { verb, entry: "renamed" },
        "ironic/other-controller",
        "Galera openstack",
      );
  });
});

describe("before the first write", () => {
  test("every missing prerequisite is listed at once", async () => {
    for (const target of [
      buildLocalRef(ISSUER, "rootca-public"),
      buildLocalRef(GALERA, "openstack"),
      buildLocalRef(KEYSTONE_API, "keystone"),
      buildLocalRef(SECRET, "combined-ca-bundle"),
    ])
      await deleteObject(sandbox(), target);
    await patchObject(sandbox(), buildLocalRef(SECRET, "osp-secret"), { data: { IronicInspectorPassword: null } });
    const { errors } = await expectPreflightError(
      { openStackVersion: "other", messagingBus: { cluster: "bus" } },
      { verb: "preview" },
    );
    const expectedObjects = [
      "Secret osp-secret",
      "Galera openstack",
      `KeystoneAPI in ${namespace}`,
      "RabbitMq bus",
      "Issuer rootca-public",
      "Secret combined-ca-bundle",
      "OpenStackVersion other",
    ];
    expect(errors.map(({ code, object }) => [code, object.replace(`${namespace}/`, "")])).toEqual(
      expectedObjects.map((object) => ["ironic/missing-prerequisite", object]),
    );
    expect(errors[0].message).toContain("IronicInspectorPassword");
  });

  test("a read-only identity sees no false drift, and must be able to list control planes", async () => {
    await expectSuccess(SMALL);
    const getRbacKind = (kind) => ({ apiVersion: "rbac.authorization.k8s.io/v1", kind });
    const buildReadRules = (...apiGroups) => ({
      rules: [{ apiGroups, resources: ["*"], verbs: ["get", "list", "watch"] }],
    });
    const groups = [
      "",
      "apps",
      ...[IRONIC, ROUTE, CERTIFICATE, APPLICATION_CREDENTIAL].map(({ apiVersion }) => apiVersion.split("/")[0]),
    ];
    await createObjects(
      sandbox().client,
      buildManifest(getRbacKind("ClusterRole"), "reader", buildReadRules(...groups)),
      buildManifest(getRbacKind("ClusterRoleBinding"), "reader", {
        roleRef: { kind: "ClusterRole", name: "reader" },
        subjects: [{ kind: "User", name: "guest" }],
      }),
    );
    const config = { ...SMALL, openStackVersion: undefined, images: buildImages("1") };
    const previewAsGuest = (changes) => runStep({ ...config, ...changes }, { verb: "preview", user: "guest" });
    // The authorizer loads RBAC changes asynchronously.
    const guest = await Client.connect({ kubeconfig: sandbox().controlPlane.getKubeconfigPath("guest") });
    const waitForListAccess = (kind) =>
      expect.poll(() => guest.isAllowed({ ...kind, namespace, verb: "list" })).toBe(true);
    await waitForListAccess(IRONIC);
    expectErrors(await previewAsGuest(), "check/unverified", "OpenStackControlPlanes");
    await patchObject(sandbox(), buildRef(getRbacKind("ClusterRole"), "reader"), buildReadRules("*"));
    await waitForListAccess(CONTROL_PLANE);
    expect(await previewAsGuest()).toMatchObject({ hasWork: false });
    expect((await previewAsGuest({ images: buildImages("2") })).output).toMatch(/change spec.images.api/);
  });

  // This test is last, because it deletes the Route CRD from the shared sandbox.
  test("on a cluster without Routes, the error suggests LoadBalancer Services, which then work", async () => {
    await deleteObject(sandbox(), buildRef(CRD, "routes.route.openshift.io"));
    await expect.poll(async () => (await sandbox().client.list(ROUTE)).resourceVersion).toBeUndefined();
    await expectPreflightError(
      {},
      {},
      { code: "ironic/missing-prerequisite", object: "Route" },
      /ironicAPI.override.service.public.spec.type to LoadBalancer/,
    );
    const { outputs } = await expectSuccess({
      template: { ironicAPI: LOAD_BALANCER_OVERRIDE, ironicInspector: LOAD_BALANCER_OVERRIDE },
    });
    expect(outputs.endpoints.api).toMatchObject({
      public: `https://ironic-public.${namespace}.svc:6385`,
      address: LOAD_BALANCER_ADDRESS,
    });
    expect((await listManagedNames()).filter((name) => !name.endsWith("-svc"))).toEqual(["ironic"]);
  });
});
