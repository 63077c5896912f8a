// The current code must read the data that release 0.2.0 stored. See test/fixtures/format-1/README.md.
// No operator and no Argo CD controller runs here: each custom resource keeps its recorded status.
import { X509Certificate } from "node:crypto";
import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { load } from "js-yaml";
import { beforeAll, describe, expect, test } from "vitest";
import { definition as cutover } from "../../components/ingress-cutovers/definition.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { ARGO_CRDS } from "../../sandbox/argocd.ts";
import { loadCrds } from "../../sandbox/crds.ts";
import { buildOpenStackCrds } from "../../sandbox/ironic/openstack.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../sandbox/tls.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../sandbox/webhooks.ts";
import { useExternalServices } from "../support/external-services.ts";
import { readFixture } from "../support/fixtures.ts";
import { describeOnLibvirt, readHypervisorState, useHypervisor, waitForListener } from "../support/libvirt.ts";
import { EMPTY_HISTORY } from "../support/objects.ts";
import { createProject, expectSuccess, REPOSITORY_ROOT, runCli, startProcess } from "../support/project.ts";
import { expectJsonFields } from "../support/public-surface.ts";
import { buildRef, buildStackConfig, patchObject, recordWrites, useSandbox } from "../support/sandbox.ts";
import { createStacks } from "../support/stacks.ts";
import { runPreview, runUp } from "../support/steps.ts";

const CONFIG_MAP = { apiVersion: "v1", kind: "ConfigMap" };
const NAMESPACE = { apiVersion: "v1", kind: "Namespace" };
const SECRET = { apiVersion: "v1", kind: "Secret" };
const SERVICE = { apiVersion: "v1", kind: "Service" };
const DEPLOYMENT = { apiVersion: "apps/v1", kind: "Deployment" };
const INGRESS = { apiVersion: "networking.k8s.io/v1", kind: "Ingress" };
const APPLICATION = { apiVersion: "argoproj.io/v1alpha1", kind: "Application" };
const MANAGED_CLUSTER = { apiVersion: "cluster.open-cluster-management.io/v1", kind: "ManagedCluster" };
const ADD_ON = { apiVersion: "addon.open-cluster-management.io/v1alpha1", kind: "ManagedClusterAddOn" };
const MANIFEST_WORK = { apiVersion: "work.open-cluster-management.io/v1", kind: "ManifestWork" };

/** Creates a project with the stack file `PREFIX-stack.yaml`, and imports `PREFIX-state.json` into its stack. */
async function importStack(prefix, placeholders, projectOptions) {
  const project = createProject({}, undefined, projectOptions);
  writeFileSync(project.stackFile, readFixture(`${prefix}-stack.yaml`, placeholders));
  writeFileSync(join(project.directory, "state.json"), readFixture(`${prefix}-state.json`, placeholders));
  await expectSuccess(project.pulumi("stack", "init"));
  await expectSuccess(project.pulumi("stack", "import", "--file", "state.json"));
  return project;
}

/** Returns the sections of `PREFIX-stack.yaml`, by their names without the config namespace. */
function readSections(prefix, placeholders) {
  const { config } = load(readFixture(`${prefix}-stack.yaml`, placeholders));
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [key.replace("runbooks:", ""), value]));
}

/** Returns the stack outputs in `PREFIX-state.json`, with secrets decoded. */
function readRecordedOutputs(prefix, placeholders) {
  const decodeSecret = (_, value) => (value?.plaintext ? JSON.parse(value.plaintext) : value);
  const { resources } = JSON.parse(readFixture(`${prefix}-state.json`, placeholders), decodeSecret).deployment;
  return resources.find(({ type }) => type === "pulumi:pulumi:Stack").outputs;
}

describe("on a cluster", () => {
  const sandbox = useSandbox({
    crds: [
      ...ARGO_CRDS,
      ...buildOpenStackCrds(),
      ...loadCrds([
        { ...MANAGED_CLUSTER, plural: "managedclusters", scope: "Cluster" },
        { ...ADD_ON, plural: "managedclusteraddons", scope: "Namespaced" },
        { ...MANIFEST_WORK, plural: "manifestworks", scope: "Namespaced" },
      ]),
    ],
  });
  const externalServices = useExternalServices(sandbox);
  const placeholders = {};
  const getObject = (kind, path) => sandbox().client.get(buildRef(kind, path));
  const getKubeconfig = () => sandbox().controlPlane.getKubeconfigPath("operator");
  const toReference = ({ apiVersion, kind, metadata: { namespace, name } }) => ({ apiVersion, kind, namespace, name });

  /**
   * A copy of format 1 does not normalize paths, so the upgrade rewrites it, which a plan of format 1 does not list.
   * This suite has no Argo CD, so the function applies the planned writes and records the sync itself.
   */
  async function upgradeCutover(config) {
    const { client } = sandbox();
    const { observe, plan } = cutover.steps.main;
    const settings = await cutover.resolveArgs("ingressCutovers.public", config, { stack: "runbooks/test" });
    const { actions } = plan(settings, await observe(settings, new ObjectCache(client)), EMPTY_HISTORY);
    expect(actions.map(({ object }) => object)).toEqual([
      "Ingress shop/web-haproxy-public",
      "Application argocd/haproxy",
    ]);
    for (const { change } of actions) await client.write(change);
    const { source } = (await getObject(APPLICATION, "argocd/haproxy")).spec;
    await patchObject(sandbox(), buildRef(APPLICATION, "argocd/haproxy"), {
      status: { sync: { comparedTo: { source } } },
    });
    const data = JSON.parse(source.helm.values).controller.config;
    await patchObject(sandbox(), buildRef(CONFIG_MAP, "proxy/haproxy-public"), { data });
  }

  /** Creates `object` with its status, and sets the placeholder `UID_KIND_NAMESPACE_NAME` to its new UID. */
  async function restoreObject(object) {
    const { client } = sandbox();
    const reference = toReference(object);
    // The operators that would remove these finalizers do not run.
    const finalizers = object.metadata.finalizers?.filter((name) => !name.startsWith("openstack.org/"));
    const body = { ...object, metadata: { ...object.metadata, finalizers } };
    const { metadata } = await client.write({ verb: "create", ref: reference, body });
    const key = ["UID", object.kind, metadata.namespace, metadata.name].filter(Boolean).join("_");
    placeholders[key.replace(/\W/g, "_").toUpperCase()] = metadata.uid;
    // Applications have no status subresource, so the create request has set their status.
    if (!object.status || object.kind === APPLICATION.kind) return;
    const status = JSON.parse(JSON.stringify(object.status), (field, value) =>
      field === "observedGeneration" ? metadata.generation : value,
    );
    await client.write({ verb: "patch", ref: reference, subresource: "status", body: { status } });
  }

  beforeAll(async () => {
    const { cert, key } = createSelfSignedCertificate(["shop.test"]);
    const certificate = new X509Certificate(cert);
    Object.assign(placeholders, {
      CLUSTER_ID: (await getObject(NAMESPACE, "kube-system")).metadata.uid,
      KUBECONFIG: getKubeconfig(),
      CHART_REPOSITORY: externalServices.chartRepository,
      DNS_SERVER: externalServices.dnsServers[0],
      GIT_REPOSITORY: "https://git.example.test/site.git",
      TLS_CERTIFICATE: encodeBase64(cert),
      TLS_KEY: encodeBase64(key),
      FINGERPRINT: certificate.fingerprint256.replaceAll(":", "").toLowerCase(),
      EXPIRES_AT: certificate.validToDate.toISOString().replace(".000", ""),
    });
  });

  test("a stack of all cluster sections needs only its migrations, applies its saved plan, and is destroyed", async () => {
    const readObjects = () => JSON.parse(readFixture("sections-objects.json", placeholders));
    // An object can contain the UID of an earlier one, so the placeholders are substituted again for each.
    for (const index of readObjects().keys()) await restoreObject(readObjects()[index]);
    const project = await importStack("sections", placeholders);
    writeFileSync(join(project.directory, "kubeconfig"), sandbox().controlPlane.renderKubeconfig("operator"));
    for (const object of readObjects().filter(({ kind }) => kind === DEPLOYMENT.kind))
      await expect.poll(async () => (await sandbox().client.get(toReference(object))).status.availableReplicas).toBe(1);

    await upgradeCutover(readSections("sections", placeholders).ingressCutovers.public);

    const previewed = await expectSuccess(recordWrites(sandbox(), () => project.runbook("preview", "--json")));
    expect(previewed.writes).toEqual([]);
    const { steps, unchecked } = JSON.parse(previewed.stdout);
    const actions = steps.flatMap((step) => step.actions);
    const RECORD_UPDATE =
      /^(migrate the patch record|(store|discard) the (unused )?previous values|remove a plaintext copy)/;
    expect([unchecked, actions.filter(({ reason }) => !RECORD_UPDATE.test(reason))]).toEqual([[], []]);
    expect(actions.flatMap(({ verb, object }) => (verb === "patch" ? object : [])).toSorted()).toEqual([
      "Application argocd/reports",
      "ConfigMap shop/settings",
      "Deployment shop/web",
      "Secret shop/database",
    ]);
    expectJsonFields("preview", previewed.stdout);

    for (const path of ["shop/expired", "shop/deferred"]) await restoreObject(buildManifest(CONFIG_MAP, path));
    const { applicationPatches, ...sections } = readSections("sections", placeholders);
    const target = { kind: "ConfigMap", namespace: "shop" };
    // The plan approves the deletion and the patch by key, and the dropped entry by URN. Its allowance for the selector
    // of `absent.deferred` covers no deletion, so that selector matches nothing.
    sections.absent.deferred = { ...target, selector: "expired=never", after: ["patches.label"] };
    sections.absent.expired = { ...target, names: ["expired"] };
    sections.patches.label = { ...target, name: "deferred", set: { "metadata.labels.expired": "yes" }, retain: true };
    // A changed value adds `before` to the JSON output.
    sections.absent.obsolete.names = ["nonexistent"];
    project.configure(sections);
    writeFileSync(join(project.directory, "plan.json"), readFixture("sections-plan.json", placeholders));

    const updated = await expectSuccess(
      recordWrites(sandbox(), () => project.runbook("up", "--yes", "--plan", "plan.json", "--json")),
    );
    const objectWrites = updated.writes.filter(({ resource }) => resource !== "leases");
    // A format 1 plan also admits the migration of patch records, which it cannot list.
    const isMigration = ({ resource, name }) =>
      resource === "replicasets" || /^(pulumi-runbooks-[\da-f-]{36}|settings|web|database)$/.test(name);
    const approvedWrites = objectWrites.filter((write) => !isMigration(write));
    expect(new Set(approvedWrites.map(({ verb, namespace, name }) => `${verb} ${namespace}/${name}`))).toEqual(
      new Set(["delete shop/expired", "patch shop/deferred", "patch argocd/reports"]),
    );
    const migrated = await getObject(CONFIG_MAP, "shop/settings");
    expect(migrated.data).toEqual({ added: "patched", mode: "patched" });
    expect(migrated.metadata.annotations["pulumi-runbooks/patches"]).not.toContain("original");
    const application = await getObject(APPLICATION, applicationPatches.reports.application);
    expect(application.spec.syncPolicy.automated).toEqual({ prune: true, selfHeal: true });
    expectJsonFields("up", updated.stdout);

    const outputs = await expectSuccess(project.runbook("outputs", "--json", "--show-secrets"));
    const expectedOutputs = readRecordedOutputs("sections", placeholders);
    delete expectedOutputs.applicationPatches;
    expect(JSON.parse(outputs.stdout)).toMatchObject(expectedOutputs);
    expectJsonFields("outputs", outputs.stdout);

    const destroyed = await expectSuccess(project.runbook("destroy", "--yes", "--skip-preview", "--json"));
    expectJsonFields("destroy", destroyed.stdout);

    const deletedObjects = [];
    for (const object of readObjects()) {
      // The garbage collector deletes the dependents of Ironic and of its credentials asynchronously.
      if (object.metadata.namespace === "openstack" && object.metadata.ownerReferences) continue;
      if (!(await sandbox().client.get(toReference(object))))
        deletedObjects.push(`${object.kind} ${object.metadata.namespace}/${object.metadata.name}`);
    }
    expect(deletedObjects.toSorted()).toEqual([
      "Certificate openstack/ironic-inspector-internal-svc",
      "Certificate openstack/ironic-inspector-public-route",
      "Certificate openstack/ironic-inspector-public-svc",
      "Certificate openstack/ironic-internal-svc",
      "Certificate openstack/ironic-public-route",
      "Certificate openstack/ironic-public-svc",
      "Ingress shop/web-haproxy-public",
      "Ironic openstack/ironic",
      "KeystoneApplicationCredential openstack/ac-ironic",
      "KeystoneApplicationCredential openstack/ac-ironic-inspector",
      "RoleBinding oslo/operators",
      "Route openstack/ironic-inspector-public",
      "Route openstack/ironic-public",
      `Secret shop/pulumi-runbooks-${placeholders.UID_SECRET_SHOP_DATABASE}`,
    ]);

    const { metadata, data } = await getObject(CONFIG_MAP, "shop/settings");
    expect({
      data,
      labels: metadata.labels,
      annotations: metadata.annotations,
      finalizers: metadata.finalizers,
    }).toEqual({
      data: { mode: "original" },
      labels: { canary: "true" },
    });
    expect((await getObject(SECRET, "shop/database")).data).toEqual({ password: encodeBase64("original") });
    expect((await getObject(DEPLOYMENT, "shop/web")).spec.template.spec.containers[0].env).toBeUndefined();

    const cluster = await getObject(MANAGED_CLUSTER, "oslo");
    expect(cluster.spec.taints ?? []).toEqual([]);
    expect(cluster.status.conditions.map(({ type }) => type)).not.toContain("Reviewed");
    expect(Object.keys(cluster.metadata.annotations)).toEqual(["pulumi-runbooks/agent"]);

    // The documented rollback of a converted Ingress.
    const converted = await getObject(INGRESS, "shop/wiki");
    const rollbackPatch = JSON.parse(converted.metadata.annotations["pulumi-runbooks/original"]);
    const original = await patchObject(sandbox(), buildRef(INGRESS, "shop/wiki"), rollbackPatch);
    expect(original.spec.ingressClassName).toBe("internal");
    expect(original.metadata.annotations).toEqual({
      "nginx.ingress.kubernetes.io/rewrite-target": "/$2",
      "nginx.ingress.kubernetes.io/whitelist-source-range": "10.0.0.0/8",
    });
  });

  test("cancelling a recorded detach removes its taint", async () => {
    await restoreObject(JSON.parse(readFixture("fleet-detaching.json")));
    const clusters = { bergen: { labels: { region: "west" }, taints: ["wave:NoSelect"] } };
    await expectSuccess(
      runUp(buildStackConfig(sandbox(), { managedClusters: { clusters } }), { env: { STACK: "runbooks/hub" } }),
    );
    expect((await getObject(MANAGED_CLUSTER, "bergen")).spec.taints.map(({ key }) => key)).toEqual(["wave"]);
  });

  // A different type or name replaces a resource, different triggers run a command again, and a different `follows`
  // updates each later step.
  test("manifests, commands and a Helm release declare the recorded resources", async () => {
    const { sections, resources: expectedResources } = JSON.parse(readFixture("upstream-resources.json", placeholders));
    const args = [join(REPOSITORY_ROOT, "test/support/mocked-stack.ts"), JSON.stringify({ sections })];
    const { stdout } = await expectSuccess(
      startProcess(process.execPath, args, { cwd: join(REPOSITORY_ROOT, "test/upstream") }).finished,
    );
    const actualResources = stdout.split("\n").flatMap((line) => (line.startsWith("{") ? JSON.parse(line) : []));
    // `manifests` now protects each Namespace.
    expectedResources.find(({ type }) => type.endsWith(":Namespace")).protect = true;
    const indexResources = (resources) =>
      Object.fromEntries(resources.map((resource) => [`${resource.type}::${resource.name}`, resource]));
    expect(indexResources(actualResources)).toMatchObject(indexResources(expectedResources));
  });

  describe("--json has every released field", () => {
    test("in rollout", async () => {
      const target = { kind: "ConfigMap", namespace: "default", set: { "data.key": "value" } };
      await createObjects(sandbox().client, buildManifest(CONFIG_MAP, "default/existing"));
      // The patch of a missing object fails the first wave, so the second wave is skipped.
      const patches = { existing: { ...target, name: "existing" }, missing: { ...target, name: "missing" } };
      const project = createStacks(
        {},
        { failed: buildStackConfig(sandbox(), { patches }), skipped: buildStackConfig(sandbox(), {}) },
      );
      const { code, stdout, output } = await project.runbook("rollout", "up", "failed", "skipped", "--yes", "--json");
      expect(code, output).toBe(1);
      expectJsonFields("rollout", stdout);
    });

    test("in wait", async () => {
      const args = ["wait", "namespace/default", "--for=create", "--json", "--kubeconfig", getKubeconfig()];
      expectJsonFields("wait", (await expectSuccess(runCli(args))).stdout);
    });

    test("in doctor", async () => {
      const spec = { project: "default", destination: { server: "https://kubernetes.default.svc" }, source: {} };
      const buildApplication = (name, status) =>
        buildManifest(APPLICATION, `default/${name}`, {
          spec,
          status: { sync: { status: "OutOfSync", comparedTo: spec }, health: { status: "Degraded" }, ...status },
        });
      const buildPortConflict = (name, nodePort, metadata, resources) => [
        buildManifest(SERVICE, `default/${name}`, {
          metadata,
          spec: { type: "NodePort", ports: [{ port: 80, nodePort }] },
        }),
        buildApplication(name, {
          resources,
          operationState: {
            phase: "Failed",
            message: `Invalid value: ${nodePort}: provided port is already allocated`,
            syncResult: { source: {} },
          },
        }),
      ];
      // Each of these findings has a different set of optional fields.
      await createObjects(
        sandbox().client,
        buildWebhookConfiguration("unreachable", [buildWebhook("unreachable.example.test", "missing")]),
        buildApplication("degraded", { sync: { status: "Synced", comparedTo: spec } }),
        ...buildPortConflict("untracked", 30001),
        ...buildPortConflict(
          "tracked",
          30002,
          { annotations: { "argocd.argoproj.io/tracking-id": "tracked:/Service:default/tracked" } },
          [{ version: "v1", kind: "Service", namespace: "default", name: "tracked", requiresPruning: true }],
        ),
      );
      const { stdout } = await expectSuccess(runCli(["doctor", "--json", "--kubeconfig", getKubeconfig()]));
      expectJsonFields("doctor", stdout);
    });
  });
});

describeOnLibvirt("on a hypervisor", () => {
  const getHypervisor = useHypervisor();

  /** Writes the recorded volumes into the pool. A qcow2 volume has the recorded sizes and backing file, and no data. */
  async function restoreVolumes(hypervisor, volumes) {
    const backingFilesFirst = volumes.toSorted((a, b) => Boolean(a.backingFile) - Boolean(b.backingFile));
    for (const { name, text, gzipBase64, size, virtualSize, backingFile, backingFormat } of backingFilesFirst) {
      const path = join(hypervisor.pool, name);
      if (virtualSize === undefined) {
        writeFileSync(path, text ?? gunzipSync(Buffer.from(gzipBase64, "base64")));
        continue;
      }
      const backingFlags = backingFile ? ["-b", backingFile, "-F", backingFormat] : [];
      await hypervisor.runCommand("qemu-img", "create", "-f", "qcow2", ...backingFlags, path, String(virtualSize));
      if (size) truncateSync(path, size);
    }
  }

  test("guests and okd recognize their recorded objects, and destroy removes them", async () => {
    const hypervisor = getHypervisor();
    const { directory, commandPrefix } = hypervisor;
    const placeholders = { DIRECTORY: directory, IMAGE_FILE: join(directory, "coreos.qcow2"), TOKEN: "example-token" };
    const readObjects = () => JSON.parse(readFixture("libvirt-objects.json", placeholders));
    placeholders.CREDENTIALS_BYTES = readObjects().volumes.find(({ name }) => name.includes("credentials")).text.length;
    const { networks, domains, autostart, volumes, haproxy } = readObjects();

    await restoreVolumes(hypervisor, volumes);
    for (const lines of networks) await hypervisor.defineFromXml("net-define", lines.join("\n"));
    for (const lines of domains) await hypervisor.defineFromXml("define", lines.join("\n"));
    await hypervisor.runVirsh("pool-refresh default; net-start lab; net-start demo; net-autostart demo");
    for (const name of autostart) await hypervisor.runVirsh("autostart", name);
    writeFileSync(join(directory, "guest.raw"), volumes.find(({ name }) => name.endsWith(".raw")).text);
    const haproxyFile = join(directory, "haproxy.cfg");
    writeFileSync(haproxyFile, haproxy.join("\n"), "latin1");
    hypervisor.startServer("haproxy", "haproxy", "-W", "-S", join(directory, "haproxy.sock"), "-f", haproxyFile);
    await waitForListener(hypervisor, 8000);

    const [project, { plans }] = await Promise.all([
      importStack("libvirt", placeholders, { commandPrefix }),
      expectSuccess(runPreview(readSections("libvirt", placeholders), { commandPrefix })),
    ]);
    const recordedOutputs = readRecordedOutputs("libvirt", placeholders);
    // `consoleUrl` comes from the cluster's API, which does not run here.
    delete recordedOutputs.okd.consoleUrl;
    expect(plans.find(({ step }) => step === "okd.install").outputs).toMatchObject({
      ...recordedOutputs.okd,
      secrets: {
        kubeconfig: recordedOutputs["okd.kubeconfig"],
        kubeadminPassword: recordedOutputs["okd.kubeadminPassword"],
      },
    });

    // The OKD nodes ran at the time of recording. They cannot boot from the empty disks, so they stay stopped here.
    const { steps, resources } = JSON.parse((await expectSuccess(project.runbook("preview", "--json"))).stdout);
    // The step with the undo stores the stack's id before the other step writes it.
    expect(resources.map(({ op, name }) => `${op} ${name}`)).toEqual(["update okd", "update okd.install"]);
    expect(steps.flatMap(({ actions }) => actions.map(({ verb, object }) => `${verb} ${object}`)).toSorted()).toEqual([
      "start Domain demo-compute0",
      "start Domain demo-control0",
    ]);

    await expectSuccess(project.runbook("destroy", "--yes", "--skip-preview"));
    expect(await readHypervisorState(hypervisor)).toMatchObject({
      definitions: [],
      files: [],
      networks: ["lab"],
      reservations: [],
    });
    const blockIndex = haproxy.findIndex((line) => line.startsWith("# BEGIN pulumi-runbooks"));
    expect(readFileSync(haproxyFile, "latin1")).toBe(`${haproxy.slice(0, blockIndex).join("\n")}\n`);
  });
});
