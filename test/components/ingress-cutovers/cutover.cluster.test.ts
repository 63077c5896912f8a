// HAProxyIngress and `runbook ingress audit` on a live cluster. Each suite uses its own ingress classes.
import { execFileSync } from "node:child_process";
import { existsSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { hasValidComparison, isApplicationIdle, isSynced } from "../../../integrations/argocd/application.ts";
import {
  CERTIFICATE,
  CONFIG_MAP,
  DEPLOYMENT,
  INGRESS,
  INGRESS_CLASS,
  NAMESPACE,
  SECRET,
  SERVICE,
  STATEFUL_SET,
  VALIDATING_WEBHOOKS,
} from "../../../kubernetes/kinds.ts";
import { getDisplayName } from "../../../kubernetes/objects.ts";
import {
  buildHAProxyManifests,
  buildNginxIngress,
  buildNginxManifests,
  LOAD_BALANCER_ADDRESSES,
  simulateLoadBalancers,
} from "../../../sandbox/ingress.ts";
import { buildManifest, buildSchemalessCrd, createObjects } from "../../../sandbox/manifests.ts";
import {
  buildArgoApp,
  getAppRef,
  MANUAL_SYNC_POLICY,
  readApp,
  setTargetRevision,
  waitForApp,
} from "../../support/argo.ts";
import { useExternalServices } from "../../support/external-services.ts";
import { createProject, REPOSITORY_ROOT, runCli, startProcess } from "../../support/project.ts";
import {
  buildRef,
  buildStackConfig,
  deleteObject,
  listUserObjects,
  patchObject,
  recordWrites,
  useSandbox,
} from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runDestroy, runPreview, runUp } from "../../support/steps.ts";

const SNIPPET = "haproxy.org/backend-config-snippet";
const CLUSTER_ISSUER = { ...CERTIFICATE, kind: "ClusterIssuer" };
const CLUSTER_ROLE = { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole" };
const sandbox = useSandbox({
  argo: {},
  simulators: [simulateLoadBalancers],
  crds: [buildSchemalessCrd(CLUSTER_ISSUER, "clusterissuers", "Cluster")],
  objects: ["public", "internal", "plain", "shared", "umbrella", "shop", "proxy"].map((name) =>
    buildManifest(NAMESPACE, name),
  ),
});
const externalServices = useExternalServices(sandbox);
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const readObject = (kind, path) => sandbox().client.get(buildRef(kind, path));
const buildCutover = (name, fields) => ({
  ingressCutovers: {
    [name]: {
      nginxClass: name,
      haproxyClass: `haproxy-${name}`,
      dnsServers: externalServices.dnsServers,
      verifyAddresses: externalServices.verifyAddresses,
      acceptDifferences: ["unverified"],
      timeout: "90s",
      ...fields,
    },
  },
});
const buildProbe = (host) => ({ host, tls: false, port: externalServices.port });

const matchError = (code, object, text = "") => ({ code, object, message: expect.stringContaining(text) });
const runAudit = (...args) =>
  runCli(["ingress", "audit", "--kubeconfig", sandbox().controlPlane.getKubeconfigPath("operator"), ...args]);
const installChart = (release, chart, manifests, namespace) =>
  externalServices.helm("install", release, externalServices.writeChart(chart, manifests), `--namespace=${namespace}`);

async function listNginxObjects(name) {
  const objects = await listUserObjects(
    sandbox(),
    DEPLOYMENT,
    SERVICE,
    CONFIG_MAP,
    SECRET,
    INGRESS_CLASS,
    CLUSTER_ROLE,
    VALIDATING_WEBHOOKS,
  );
  return objects
    .filter(({ metadata }) => metadata.namespace === name || [name, `${name}-admission`].includes(metadata.name))
    .map(getDisplayName);
}

describe("under Argo CD, with an Application that the entry declares", () => {
  const buildSections = (fields) =>
    buildCutover("public", {
      nginxApplications: "argocd/public",
      haproxyApplication: "argocd/haproxy",
      chartVersion: "1.0.0",
      chartRepository: externalServices.chartRepository,
      chartValues: { controller: { service: { type: "LoadBalancer" } } },
      probes: [buildProbe("web.test")],
      acceptOffline: { "shop/admin": "enable-modsecurity" },
      ...fields,
    });
  const commitRelease = (tag, { hasNginx, apiClass }) =>
    sandbox().repository.commit(tag, {
      platform: [
        buildArgoApp(sandbox(), "shop", tag),
        ...(hasNginx ? [buildArgoApp(sandbox(), "public", "before")] : []),
      ],
      public: buildNginxManifests("public", { isDefault: true, args: ["--watch-ingress-without-class=true"] }),
      shop: [buildNginxIngress("shop/api", apiClass, "api.test")],
    });

  test("an unconvertible enable-modsecurity annotation fails up and the audit until acceptOffline lists its Ingress and key", async () => {
    const ADMIN_ERROR = matchError("ingress/unprotected", "Ingress shop/admin", "enable-modsecurity");
    commitRelease("before", { hasNginx: true, apiClass: "public" });
    await createManifests(
      buildArgoApp(sandbox(), "platform", "before", { policy: { automated: { selfHeal: true } } }),
      buildNginxIngress(
        "shop/web",
        "public",
        "web.test",
        {
          "whitelist-source-range": "10.0.0.0/8",
          "rewrite-target": "/$2",
          "cert-manager.io/cluster-issuer": "acme",
          "external-dns.alpha.kubernetes.io/ttl": "60",
        },
        { path: "/web(/|$)(.*)", pathType: "ImplementationSpecific" },
      ),
      buildNginxIngress("shop/admin", "public", "admin.test", { "enable-modsecurity": "true" }),
      buildNginxIngress("shop/classless", undefined, "classless.test"),
    );
    for (const name of ["public", "shop"]) await waitForApp(sandbox(), name);
    await expectPreflightError(buildSections({ acceptOffline: {} }), ADMIN_ERROR);
    await expectPreflightError(
      buildSections({ acceptOffline: { "shop/web": "enable-modsecurity", "shop/admin": "auth-signin" } }),
      ADMIN_ERROR,
    );

    const audit = await recordWrites(sandbox(), () => runAudit("--nginx-class=public"));
    expect([audit.code, audit.writes, audit.output]).toEqual([
      1,
      [],
      expect.stringMatching(/shop\/admin +refused +- enable-modsecurity[^]*shop\/classless +converted/),
    ]);
  });

  test("phase: parallel creates converted copies, keeps the originals, and outputs HAProxy's address", async () => {
    const originals = await listUserObjects(sandbox(), INGRESS);
    expect((await expectRunSucceeds(runPreview, buildSections())).writes).toEqual([]);
    const { output, outputs } = await expectRunSucceeds(runUp, buildSections());
    expect(outputs["ingressCutovers.public"]).toMatchObject({ address: LOAD_BALANCER_ADDRESSES.haproxy });
    expect(output).toMatch(/shop\/api: managed by Application argocd\/shop.*"ingressClassName":"haproxy-public"/);

    const ingresses = await listUserObjects(sandbox(), INGRESS);
    expect(ingresses.filter(({ metadata }) => !metadata.name.includes("haproxy"))).toEqual(originals);
    expect(ingresses.map(({ metadata }) => metadata.name).filter((name) => name.includes("haproxy"))).toEqual(
      ["api", "classless", "web"].map((name) => `${name}-haproxy-public`),
    );
    const { metadata } = await readObject(INGRESS, "shop/web-haproxy-public");
    expect(Object.entries(metadata.annotations).filter(([key]) => !key.startsWith("haproxy.org/"))).toEqual([
      ["external-dns.alpha.kubernetes.io/controller", "pulumi-runbooks"],
      ["pulumi-runbooks/owner", "ingressCutovers.public in runbooks/test"],
    ]);
    expect(metadata.annotations[SNIPPET]).toContain("10.0.0.0/8");
    const { data } = await readObject(CONFIG_MAP, "haproxy-controller/haproxy-public");
    expect(data).toHaveProperty("frontend-config-snippet");
    await expectNoChanges(buildSections());

    await patchObject(sandbox(), buildRef(INGRESS, "shop/web"), {
      metadata: { annotations: { "nginx.ingress.kubernetes.io/whitelist-source-range": "10.1.0.0/16" } },
    });
    await expectRunSucceeds(runUp, buildSections());
    expect((await readObject(INGRESS, "shop/web-haproxy-public")).metadata.annotations[SNIPPET]).toContain(
      "10.1.0.0/16",
    );
  });

  test("destroy deletes the copies, unless a host resolves to HAProxy", async () => {
    externalServices.records.set("web.test", LOAD_BALANCER_ADDRESSES.haproxy);
    const result = await run(runDestroy, buildSections());
    expectErrors(result, matchError("ingress/copy-in-use", "Ingress shop/web-haproxy-public", "web.test resolves to"));
    expect(result.writes).toEqual([]);
    for (const host of ["web.test", "api.test", "classless.test"])
      externalServices.records.set(host, LOAD_BALANCER_ADDRESSES.nginx);
    await expectRunSucceeds(runDestroy, buildSections());
    expect([(await listUserObjects(sandbox(), INGRESS)).length, await readApp(sandbox(), "haproxy")]).toEqual([
      4,
      expect.anything(),
    ]);
  });

  test("phase: retire fails if a host does not resolve to HAProxy, a managed Ingress has nginx's class, or a parent declares nginx", async () => {
    const acceptOffline = {
      "shop/admin": "enable-modsecurity",
      "shop/web": "dns",
      "shop/api": "dns",
      "shop/classless": "dns",
    };
    const parentError = matchError("nginx/still-declared", "Application argocd/public", "Application argocd/platform");
    // DNS response code 2 is SERVFAIL.
    externalServices.records.set("api.test", 2);
    await expectPreflightError(
      buildSections({ phase: "retire" }),
      matchError("ingress/dns-unverified", "Ingress shop/web", "web.test resolves to 127.0.0.2"),
      matchError("ingress/dns-unverified", "Ingress shop/api", "api.test could not be resolved"),
      matchError("ingress/externally-managed", "Ingress shop/api", "Application argocd/shop"),
      parentError,
    );
    expectErrors(
      await run(runPreview, buildSections({ phase: "retire", keepCopies: true, acceptOffline })),
      parentError,
    );
  });

  test("nginx is kept while a probe fails, and then deleted with its resources", async () => {
    for (const host of ["web.test", "api.test", "classless.test"])
      externalServices.records.set(host, LOAD_BALANCER_ADDRESSES.haproxy);
    commitRelease("after", { hasNginx: false, apiClass: "haproxy-public" });
    await setTargetRevision(sandbox(), "platform", "after");
    await waitForApp(sandbox(), "platform", hasValidComparison);
    await waitForApp(
      sandbox(),
      "shop",
      (shop) => shop.spec.source.targetRevision === "after" && isApplicationIdle(shop) && isSynced(shop),
    );
    expect((await readObject(INGRESS, "shop/api")).spec.ingressClassName).toBe("haproxy-public");
    const original = await readObject(INGRESS, "shop/web");

    const failedRun = await run(
      runUp,
      buildSections({ phase: "retire", probes: [buildProbe("unknown.test")], patience: "300ms" }),
    );
    expect([failedRun.code, failedRun.output]).toEqual([
      1,
      expect.stringMatching(/status 404, expected 200[^]*Traffic: nginx is still serving/),
    ]);
    expect(await listNginxObjects("public")).toHaveLength(8);

    const { outputs } = await expectRunSucceeds(runUp, buildSections({ phase: "retire" }));
    expect([
      await listNginxObjects("public"),
      await sandbox().client.get(getAppRef("public")),
      outputs["ingressCutovers.public"].gapSeconds,
    ]).toEqual([[], undefined, undefined]);
    expect(
      (await listUserObjects(sandbox(), INGRESS)).map(({ metadata, spec }) => [metadata.name, spec.ingressClassName]),
    ).toEqual([["admin", "public"], ...["api", "classless", "web"].map((name) => [name, "haproxy-public"])]);
    await expectNoChanges(buildSections({ phase: "retire" }));

    const convertedIngress = await readObject(INGRESS, "shop/web");
    expect(convertedIngress.metadata.annotations).toMatchObject({
      [SNIPPET]: expect.stringContaining("10.1.0.0/16"),
      "cert-manager.io/cluster-issuer": "acme",
    });
    const revertedIngress = await patchObject(
      sandbox(),
      buildRef(INGRESS, "shop/web"),
      JSON.parse(convertedIngress.metadata.annotations["pulumi-runbooks/original"]),
    );
    expect([revertedIngress.spec, revertedIngress.metadata.annotations], "the revert patch").toEqual([
      original.spec,
      original.metadata.annotations,
    ]);
  });
});

test("if both controllers request one node port, the preview warns about the downtime, and up reports its duration", async () => {
  const service = { type: "NodePort", ports: [{ port: 443, nodePort: 30443 }] };
  const { selector, template } = buildNginxManifests("shared")[0].spec;
  const claimSpec = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } };
  const cache = buildManifest(STATEFUL_SET, "shared/cache", {
    spec: {
      replicas: 0,
      selector,
      template,
      volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claimSpec }],
      persistentVolumeClaimRetentionPolicy: { whenDeleted: "Delete" },
    },
  });
  sandbox().repository.commit("one-port", {
    shared: [...buildNginxManifests("shared", { service }), cache],
    parent: [buildArgoApp(sandbox(), "replacement", "one-port")],
    replacement: buildHAProxyManifests("haproxy-shared", "proxy", { service }),
  });
  await createManifests(
    buildArgoApp(sandbox(), "shared", "one-port", { policy: MANUAL_SYNC_POLICY, operation: { sync: {} } }),
    buildNginxIngress("shop/boot", "shared", "boot.test"),
  );
  // The sandbox runs no StatefulSet controller, so the Application never becomes Healthy.
  await waitForApp(sandbox(), "shared", (app) => isApplicationIdle(app) && isSynced(app));
  await createManifests(buildArgoApp(sandbox(), "parent", "one-port"));
  await waitForApp(sandbox(), "replacement", ({ status }) => /already allocated/.test(status.operationState?.message));
  externalServices.records.set("boot.test", LOAD_BALANCER_ADDRESSES.nginx);
  const buildSections = (fields) =>
    buildCutover("shared", {
      haproxyApplication: "argocd/replacement",
      probes: [buildProbe("boot.test")],
      probeAddress: LOAD_BALANCER_ADDRESSES.haproxy,
      ...fields,
    });
  await expectPreflightError(buildSections(), {
    code: "ingress/service-conflict",
    message: expect.stringContaining("node port 30443"),
  });
  await expectPreflightError(
    buildSections({ phase: "retire" }),
    matchError("nginx/unlisted-application", "Deployment shared/controller", "argocd/shared"),
  );

  const acceptUnprotected = { "Deployment shared/controller": "exposure" };
  const retirement = buildSections({ phase: "retire", nginxApplications: "argocd/shared", acceptUnprotected });
  expect((await expectRunSucceeds(runPreview, retirement)).output).toContain(
    "request node port 30443: traffic is down",
  );
  const { output, outputs } = await expectRunSucceeds(runUp, retirement);
  const { gapSeconds, nodePorts } = outputs["ingressCutovers.shared"];
  expect([gapSeconds > 0, nodePorts, output, await listNginxObjects("shared")]).toEqual([
    true,
    [30443],
    expect.stringContaining(`traffic was down for at most ${gapSeconds} s`),
    [],
  ]);
  expect(
    await readObject(STATEFUL_SET, "shared/cache"),
    "the StatefulSet is kept, because its deletion would delete its PersistentVolumeClaims",
  ).toBeDefined();
  await expectNoChanges(retirement);
});

describe("without Argo CD", () => {
  test("an Ingress whose controller is not found gets no copy, and fails the audit", async () => {
    await createManifests(
      buildNginxIngress("shop/unknown", "unknown", "unknown.test"),
      ...buildHAProxyManifests("haproxy-unknown", "proxy"),
    );
    await expectPreflightError(buildCutover("unknown"), {
      code: "ingress/unprotected",
      hint: expect.stringContaining('"IngressClass unknown": [controller]'),
    });
    const { code, stdout } = await runAudit("--nginx-class=unknown", "-o", "yaml");
    expect([code, stdout]).toEqual([1, ""]);
  });

  test("phase: retire fails for unconvertible settings in the controller's ConfigMaps and Service, and in the issuers", async () => {
    const nginx = buildNginxManifests("internal", {
      config: {
        "enable-modsecurity": "true",
        "whitelist-source-range": "10.0.0.0/8",
        "use-proxy-protocol": "true",
      },
      tcp: { 5432: "shop/db:5432" },
      annotations: { "service.beta.kubernetes.io/aws-load-balancer-scheme": "internal" },
    });
    await installChart("internal", "ingress-nginx", nginx, "internal");
    await installChart("wiki", "wiki", [buildNginxIngress("shop/wiki", "internal", "wiki.test")], "shop");
    await createManifests(
      ...buildHAProxyManifests("haproxy-internal", "proxy"),
      buildManifest(CLUSTER_ISSUER, "acme", {
        spec: { acme: { solvers: [{ http01: { ingress: { class: "internal" } } }] } },
      }),
    );
    await expectPreflightError(
      buildCutover("internal", { phase: "retire" }),
      ...["enable-modsecurity", "use-proxy-protocol"].map((key) =>
        matchError("ingress/unprotected", "ConfigMap internal/controller", key),
      ),
      matchError("ingress/offline", "ConfigMap internal/tcp", "5432"),
      matchError("ingress/unprotected", "Service internal/controller", "-scheme"),
      matchError("ingress/offline", "ClusterIssuer acme", "solver"),
      matchError("ingress/externally-managed", "Ingress shop/wiki", "Helm release wiki"),
    );
  });

  test("deletes an nginx that Helm installed together with its release, and keeps other installations", async () => {
    await createManifests(
      ...buildNginxManifests("plain"),
      buildManifest(CONFIG_MAP, "plain/unrelated"),
      buildNginxIngress("shop/blog", "plain", "blog.test"),
    );
    await patchObject(sandbox(), buildRef(CONFIG_MAP, "proxy/haproxy-internal"), {
      data: { "proxy-protocol": "10.0.0.0/8" },
    });
    await patchObject(sandbox(), buildRef(SERVICE, "proxy/haproxy-internal"), {
      metadata: { annotations: { "service.beta.kubernetes.io/aws-load-balancer-internal": "true" } },
    });
    await deleteObject(sandbox(), buildRef(CLUSTER_ISSUER, "acme"));
    externalServices.records.set("wiki.test", LOAD_BALANCER_ADDRESSES.haproxy);
    const sections = buildCutover("internal", {
      phase: "retire",
      keepCopies: true,
      acceptUnprotected: { "ConfigMap internal/controller": "enable-modsecurity" },
      acceptOffline: { "ConfigMap internal/tcp": [5432] },
    });
    await expectRunSucceeds(runUp, sections);
    expect([
      await listNginxObjects("internal"),
      (await externalServices.helm("list", "--all-namespaces", "--short")).stdout,
      (await listNginxObjects("plain")).length,
    ]).toEqual([[], "wiki\n", 9]);
    expect([
      await readObject(INGRESS, "shop/wiki"),
      await readObject(INGRESS, "shop/wiki-haproxy-internal"),
    ]).toMatchObject([{ spec: { ingressClassName: "internal" } }, { spec: { ingressClassName: "haproxy-internal" } }]);
    await expectNoChanges(sections);
  });

  test("deletes an nginx from plain manifests, and fails for an nginx installed by an umbrella chart", async () => {
    await createManifests(...buildHAProxyManifests("haproxy-plain", "proxy", { service: { type: "NodePort" } }));
    // A CDN: the host resolves to neither controller, and the probe does not show where the CDN forwards to.
    externalServices.records.set("blog.test", "127.0.0.9");
    const retirement = {
      phase: "retire",
      probes: [buildProbe("blog.test")],
      probeAddress: LOAD_BALANCER_ADDRESSES.haproxy,
    };
    await expectPreflightError(
      buildCutover("plain", retirement),
      matchError("ingress/dns-unverified", "Ingress shop/blog", "127.0.0.9"),
    );
    await expectRunSucceeds(runUp, buildCutover("plain", { ...retirement, acceptOffline: { "shop/blog": "dns" } }));
    expect([await listNginxObjects("plain"), (await readObject(INGRESS, "shop/blog")).spec.ingressClassName]).toEqual([
      ["ConfigMap plain/unrelated"],
      "haproxy-plain",
    ]);

    await installChart("suite", "suite", buildNginxManifests("umbrella"), "umbrella");
    await expectPreflightError(
      buildCutover("umbrella", { phase: "retire", haproxyClass: "haproxy-plain" }),
      matchError(
        "nginx/externally-managed",
        "Deployment umbrella/controller",
        "Helm release suite, whose chart is suite",
      ),
    );
  });

  const buildHelmCutover = () =>
    buildCutover("umbrella", {
      chartVersion: "1.0.0",
      chartRepository: externalServices.chartRepository,
      chartNamespace: "proxy",
      chartValues: { controller: { service: { type: "LoadBalancer" } } },
    });

  test("the chart is declared as a protected Helm release, whose objects the API server accepts", async () => {
    await expectPreflightError(buildHelmCutover(), "Run npm install @pulumi/kubernetes");
    const args = JSON.stringify([
      { kubeconfig: sandbox().controlPlane.getKubeconfigPath("operator") },
      buildHelmCutover().ingressCutovers.umbrella,
    ]);
    const { code, stderr } = await startProcess(
      process.execPath,
      [join(REPOSITORY_ROOT, "test/support/mocked-program.ts"), args],
      {
        cwd: join(REPOSITORY_ROOT, "test/upstream"),
      },
    ).finished;
    expect(code, stderr).toBe(0);
    const release = stderr
      .split("\n")
      .filter((line) => line.startsWith("{"))
      .map((line) => JSON.parse(line))
      .at(-1);
    expect(release).toMatchObject({
      type: "kubernetes:helm.sh/v3:Release",
      protect: true,
      // `way` is the stored id of the step beforeHelmRelease.
      after: expect.arrayContaining(["public.way"]),
    });

    const { name, chart: chartName, version, namespace, repositoryOpts, values } = release.inputs;
    const { stdout } = await externalServices.helm(
      "template",
      name,
      chartName,
      `--version=${version}`,
      `--repo=${repositoryOpts.repo}`,
      `--namespace=${namespace}`,
      `--set-json=controller=${JSON.stringify(values.controller)}`,
    );
    const kubectlArgs = [
      "create",
      "--dry-run=server",
      "--output=name",
      "--filename=-",
      `--kubeconfig=${sandbox().controlPlane.getKubeconfigPath("admin")}`,
      `--cache-dir=${sandbox().controlPlane.directory}`,
    ];
    expect(execFileSync("kubectl", kubectlArgs, { input: stdout, encoding: "utf8" })).toContain(
      "service/haproxy-umbrella",
    );
  });

  test("with its plugin, @pulumi/kubernetes installs the chart", async ({ skip }) => {
    const hasPlugin = process.env.PATH.split(":").some((directory) =>
      existsSync(join(directory, "pulumi-resource-kubernetes")),
    );
    skip(!hasPlugin, "pulumi-resource-kubernetes is not on PATH");
    const project = createProject(buildStackConfig(sandbox(), buildHelmCutover()));
    rmSync(join(project.directory, "node_modules/@pulumi"));
    symlinkSync(
      join(REPOSITORY_ROOT, "test/upstream/node_modules/@pulumi"),
      join(project.directory, "node_modules/@pulumi"),
    );
    const { code, output } = await project.runbook("up", "--yes");
    expect([code, await readObject(SERVICE, "proxy/haproxy-umbrella")], output).toEqual([0, expect.anything()]);
  });
});
