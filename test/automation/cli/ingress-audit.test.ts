// `runbook ingress audit` on files.
import { execFileSync } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { dump, loadAll } from "js-yaml";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { printAuditReport } from "../../../automation/report/ingress-audit.ts";
import { readManifests } from "../../../integrations/ingress-nginx/manifest-reader.ts";
import { CONFIG_MAP, INGRESS, SECRET } from "../../../kubernetes/kinds.ts";
import { buildHAProxyManifests, buildNginxIngress, buildNginxManifests } from "../../../sandbox/ingress.ts";
import { buildManifest } from "../../../sandbox/manifests.ts";
import { createTemporaryDirectory, runCli } from "../../support/project.ts";

const INGRESSES = JSON.parse(
  JSON.stringify([
    buildNginxIngress("shop/web", "nginx", "web.test", { "proxy-read-timeout": "90" }),
    buildNginxIngress("shop/admin", "nginx", "admin.test", { "enable-modsecurity": "true" }),
  ]),
);
const YAML = INGRESSES.map((ingress) => dump(ingress)).join("---\n");

function writeManifestFile(text) {
  const file = join(createTemporaryDirectory(), "manifests");
  writeFileSync(file, text);
  return file;
}

const readIngresses = async (text) => (await readManifests([writeManifestFile(text)], "default")).list(INGRESS);

test.for([
  ["several documents", YAML],
  ["a BOM and CRLF", `\uFEFF${YAML.replaceAll("\n", "\r\n")}`],
  ["helm template's comments and empty documents", `---\n# Source: a.yaml\n\n---\n${YAML}---\n# Source: b.yaml\n`],
  ["other kinds", `${dump(buildManifest({ ...CONFIG_MAP, kind: "Pod" }, "shop/a"))}---\n${YAML}`],
  ["another group's Ingress", `apiVersion: config.openshift.io/v1\nkind: Ingress\n---\n${YAML}`],
  ["an unquoted number", YAML.replace(/['"]90['"]/, "90")],
  ["keys without values", YAML.replaceAll("spec:\n", "spec:\n  tls:\n")],
  ["a List", dump({ apiVersion: "v1", kind: "List", items: INGRESSES })],
  [
    "an IngressList",
    JSON.stringify({
      ...INGRESS,
      kind: "IngressList",
      items: INGRESSES.map(({ metadata, spec }) => ({ metadata, spec })),
    }),
  ],
  ["a JSON array with tabs", JSON.stringify(INGRESSES, null, "\t")],
  ["JSON lines", INGRESSES.map((ingress) => JSON.stringify(ingress)).join("\n")],
  ["jq's stream", INGRESSES.map((ingress) => JSON.stringify(ingress, null, 2)).join("\n")],
])("%s", async ([, text]) => expect(await readIngresses(text)).toEqual(INGRESSES));

const EXPONENTIAL_ALIASES = Array.from({ length: 30 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}, *a${n}]`).join(
  "\n",
);

test.for([
  ["a template", "kind: Ingress\nmetadata:\n  {{- include x }}\n", /not valid YAML at line 3.*render it first/s],
  ["a values file", "replicas: 2\n", /file\/invalid.*document 1: apiVersion or kind is missing/],
  [
    "an old version",
    YAML.replace("networking.k8s.io/v1", "extensions/v1beta1"),
    /networking.k8s.io\/v1 and kind Ingress/,
  ],
  ["a different case", YAML.replace("kind: Ingress", "kind: ingress"), /networking.k8s.io\/v1 and kind Ingress/],
  [
    "a space after the kind",
    JSON.stringify({ ...INGRESSES[0], kind: "Ingress " }),
    /networking.k8s.io\/v1 and kind Ingress/,
  ],
  [
    "a misspelt group",
    YAML.replace("networking.k8s.io/v1", "network.k8s.io/v1"),
    /networking.k8s.io\/v1 and kind Ingress/,
  ],
  ["a duplicate key", `${YAML}kind: Ingress\n`, /has a key twice/],
  ["rules that are not a list", dump({ ...INGRESSES[0], spec: { rules: "web" } }), /malformed Ingress.*spec\.rules/],
  ["deep nesting", "[".repeat(5000), /more than 100 levels/],
  ["exponentially expanding aliases", `a0: &a0 x\n${EXPONENTIAL_ALIASES}\n`, /once its aliases are expanded/],
])("rejects %s", ([, text, message]) => expect(readIngresses(text)).rejects.toThrow(message));

test("a syntax error next to a Secret's value does not quote the value", async () => {
  const error = await readIngresses("kind: Secret\nstringData:\n  password: hunter2\n bad: [").catch(
    (thrown) => thrown,
  );
  expect(error.message).toMatch(/at line 4/);
  expect(error.message).not.toContain("hunter2");
});

test("the table lists a blocking finding, and accepting the finding changes the exit code", async () => {
  const blocked = await runCli(["ingress", "audit", writeManifestFile(YAML)]);
  expect([blocked.code, blocked.stdout]).toEqual([
    1,
    expect.stringMatching(/shop\/web +converted +\+ haproxy.org\/.*admin +refused +- enable-modsecurity/s),
  ]);
  const accepted = await runCli(
    ["ingress", "audit", "--json", "--accept-offline=shop/admin:enable-modsecurity", "-"],
    YAML,
  );
  const { objects, notes } = JSON.parse(accepted.stdout);
  expect([accepted.code, objects.map(({ verdict }) => verdict), notes.at(-1)]).toEqual([
    0,
    ["converted", "left out"],
    expect.stringContaining("settings were not checked"),
  ]);
  expect(objects[1].losses).toEqual([
    {
      code: "ingress/offline",
      key: "enable-modsecurity",
      risk: "unprotected",
      why: expect.any(String),
      acceptedAs: "offline",
    },
  ]);
});

test("the YAML output omits a blocked Ingress, and empty input is an error", async () => {
  const { code, stdout, stderr } = await runCli(["ingress", "audit", "-o", "yaml", "-"], YAML);
  expect([code, loadAll(stdout), stderr]).toMatchObject([
    1,
    [{ kind: "ConfigMap" }, { metadata: { name: "web" }, spec: { ingressClassName: "haproxy" } }],
    expect.stringContaining("error: [ingress/unprotected] Ingress shop/admin"),
  ]);
  expect(await runCli(["ingress", "audit", "-"], "")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("[ingress/empty-input]"),
  });
});

test("the YAML output adds no namespace or labels that the manifest lacks", async () => {
  const input = JSON.stringify({ ...INGRESSES[0], metadata: { name: "web" } });
  const { stdout } = await runCli(["ingress", "audit", "-o", "yaml", "-"], input);
  expect(loadAll(stdout).at(-1).metadata).toStrictEqual({ name: "web", annotations: expect.any(Object) });
});

const BASIC_AUTH_INGRESS = buildNginxIngress("shop/web", "nginx", "web.test", {
  "auth-type": "basic",
  "auth-secret-type": "auth-map",
  "auth-secret": "users",
});
const USERS_SECRET = buildManifest(SECRET, "shop/users", { stringData: { ann: "$6$salt$hash" } });

test.for([
  ["basic authentication without its Secret", [], /auth-type: Secret users is not in the input/],
  ["basic authentication with its Secret", [USERS_SECRET]],

  [
    "a controller without its ConfigMap",
    [USERS_SECRET, ...buildNginxManifests("nginx").filter(({ kind }) => kind !== "ConfigMap")],
    /ConfigMap nginx\/controller is not in/,
  ],
  [
    "a global firewall",
    [USERS_SECRET, ...buildNginxManifests("nginx", { config: { "enable-modsecurity": "true" } })],
    /unprotected: enable-modsecurity/,
  ],
  [
    "a public HAProxy instead of a NodePort nginx",
    [
      USERS_SECRET,
      ...buildNginxManifests("nginx", { service: { type: "NodePort" } }),
      ...buildHAProxyManifests("haproxy", "proxy"),
    ],
    /unprotected: exposure/,
  ],
])("the audit prints an Ingress only if it stays protected: %s", async ([, objects, error]) => {
  const input = JSON.stringify([BASIC_AUTH_INGRESS, ...objects]);
  const { code, stdout, stderr } = await runCli(["ingress", "audit", "-o", "yaml", "-"], input);
  expect([code, stdout.includes("haproxy.org/auth-type: basic-auth")], stderr).toEqual(error ? [1, false] : [0, true]);
  if (error) expect(stderr).toMatch(error);
});

test("only the YAML output has a password hash, with a notice", async () => {
  const input = JSON.stringify([BASIC_AUTH_INGRESS, USERS_SECRET])
    .replace("auth-map", "auth-file")
    .replace('"ann":"', '"auth":"ann:');
  const [yaml, ...others] = await Promise.all(
    ["yaml", "json", "table"].map((format) => runCli(["ingress", "audit", "-o", format, "-"], input)),
  );
  const hash = new RegExp(`salt|${Buffer.from(USERS_SECRET.stringData.ann).toString("base64").slice(0, 16)}`);
  expect(yaml).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(hash),
    stderr: expect.stringContaining("values of Secret"),
  });
  for (const text of [yaml.stderr, ...others.map(({ output }) => output)]) expect(text).not.toMatch(hash);
});

test.for([
  ["v3.2.1", 0],
  ["3.4", 1],
  ["latest", 1],
])("a protected Ingress with --controller-version %s exits with %i", async ([version, expected]) => {
  const input = JSON.stringify(
    buildNginxIngress("shop/web", "nginx", "web.test", { "denylist-source-range": "192.0.2.1" }),
  );
  expect((await runCli(["ingress", "audit", "--controller-version", version, "-"], input)).code).toBe(expected);
});

describe("a directory", () => {
  const [WEB, ADMIN] = INGRESSES.map((ingress) => dump(ingress));
  const TEMPLATE = "{{- if .Values.enabled }}\napiVersion: networking.k8s.io/v1\nkind: Ingress\n{{- end }}\n";
  const PATCH = dump({ ...INGRESS, metadata: { name: "web", annotations: { team: "shop" } } });

  function writeTree(files, links = {}) {
    const directory = createTemporaryDirectory();
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(directory, path)), { recursive: true });
      writeFileSync(join(directory, path), text);
    }
    for (const [path, target] of Object.entries(links)) symlinkSync(target, join(directory, path));
    return directory;
  }

  async function readTree(directory) {
    const reader = await readManifests([directory]);
    const warnings = reader.diagnostics.map(({ code, object }) => `${code} ${object.replace(`${directory}/`, "")}`);
    return [(await reader.list(INGRESS)).map(({ metadata }) => metadata.name), warnings];
  }

  test("is read recursively, without its unrelated files", async () => {
    const directory = writeTree({
      "apps/.k8s/web.YML": WEB,
      "b/admin.json": JSON.stringify(INGRESSES[1]),
      "b/values.yaml": "replicas: 2\n",
      "b/kustomization.yaml": "resources: [admin.json]\n",
      "README.md": WEB,
      "tsconfig.json": "// comment\n{ a: [ }",
      "empty.yaml": "",
      "node_modules/a/ingress.yaml": TEMPLATE,
    });
    execFileSync("mkfifo", [join(directory, "pipe.yaml")]);
    expect(await readTree(directory)).toEqual([["web", "admin"], []]);
  });

  test("follows symbolic links, and reads each object once", async () => {
    const links = {
      "a/loop": "..",
      "b.yaml": "a/web.yaml",
      c: writeTree({ "admin.yaml": ADMIN }),
      "d.yaml": "missing",
    };
    expect(await readTree(writeTree({ "a/web.yaml": WEB, "copy.yaml": WEB }, links))).toEqual([
      ["web", "admin"],
      ["ingress/input-skipped d.yaml"],
    ]);
  });

  test.for([
    ["a template", { "x.yaml": TEMPLATE }, "x.yaml"],
    ["a Jinja template", { "x.yaml.j2": ADMIN }, "x.yaml.j2"],
    [
      "a chart's template that is valid YAML",
      { "Chart.yaml": "name: shop", "templates/x.yaml": ADMIN.replace("admin.test", '"{{ .Values.host }}"') },
      "templates/x.yaml",
    ],
    ["a patch", { "kustomization.yaml": "patches: [{ path: x.yaml }]", "x.yaml": PATCH }, "kustomization.yaml"],
    ["an Ingress in a chart's values", { "values.yaml": "extraObjects:\n  - kind: Ingress\n" }, "values.yaml"],
    ["an invalid ConfigMap", { "x.yaml": "apiVersion: v1\nkind: ConfigMap\ndata: [" }, "x.yaml"],
  ])("warns about %s", async ([, files, path]) => {
    expect(await readTree(writeTree({ "web.yaml": WEB, ...files }))).toEqual([
      ["web"],
      [`ingress/input-skipped ${path}`],
    ]);
  });

  test.for([
    ["invalid YAML", `${ADMIN} bad: [`, /not valid YAML/],
    ["a missing spec", PATCH, /malformed Ingress/],
    ["UTF-16", Buffer.from(`\uFEFF${ADMIN}`, "utf16le"), /not UTF-8/],
  ])("rejects an Ingress with %s", ([, text, message]) =>
    expect(readTree(writeTree({ "web.yaml": WEB, "x.yaml": text }))).rejects.toThrow(message),
  );

  test("fails if all of its Ingresses are templates", async () => {
    const directory = writeTree({ "x.yaml": TEMPLATE, "y.yaml": dump(buildManifest(CONFIG_MAP, "shop/a")) });
    const { code, stderr } = await runCli(["ingress", "audit", directory]);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/x\.yaml is a template.*\[ingress\/empty-input\]/s)]);
  });

  test("with two definitions of an Ingress is audited, but not printed as YAML", async () => {
    const directory = writeTree({ "prod.yaml": WEB, "test.yaml": WEB.replace("web.test", "staging.test") });
    expect(await readTree(directory)).toEqual([["web", "web"], ["ingress/duplicate-input Ingress shop/web"]]);
    expect(await runCli(["ingress", "audit", "-o", "yaml", directory])).toMatchObject({ code: 1, stdout: "" });
  });
});

describe("ingress classes", () => {
  const ingresses = ["public", "internal", "traefik"].map((name) =>
    buildNginxIngress(`shop/${name}`, name, `${name}.test`),
  );
  const runAudit = async (objects, ...flags) => {
    const { code, stdout } = await runCli(["ingress", "audit", "--json", ...flags, "-"], JSON.stringify(objects));
    return { code, ...JSON.parse(stdout) };
  };
  const BOTH_CLASSES = ["--nginx-class=public", "--nginx-class=internal"];

  test("skipping every Ingress is an error that lists the classes", async () => {
    expect(await runAudit(ingresses)).toMatchObject({
      code: 1,
      diagnostics: [
        { code: "ingress/class-not-found", message: expect.stringContaining("public: 1, internal: 1, traefik: 1") },
      ],
    });
  });

  test("Ingresses that already have HAProxy's class are not skipped", async () => {
    expect(await runAudit([buildNginxIngress("shop/web", "haproxy", "web.test")])).toMatchObject({ code: 0 });
  });

  test("--nginx-class is repeatable", async () => {
    expect(await runAudit(ingresses, ...BOTH_CLASSES)).toMatchObject({
      code: 0,
      objects: [{ object: "Ingress shop/public" }, { object: "Ingress shop/internal" }],
      notes: expect.arrayContaining([expect.stringContaining("(traefik: 1)")]),
    });
  });

  test("the controller of each class is checked", async () => {
    const internal = { config: { "use-gzip": "true" }, service: { loadBalancerSourceRanges: ["10.0.0.0/8"] } };
    const controllers = [...buildNginxManifests("public"), ...buildNginxManifests("internal", internal)];
    const { objects } = await runAudit([...ingresses, ...controllers], ...BOTH_CLASSES);
    const blocked = objects.filter(({ verdict }) => verdict === "refused");
    expect(blocked.map(({ object, losses }) => [object, losses[0].key])).toEqual([
      ["Service internal/controller", "loadBalancerSourceRanges"],
      ["Deployment internal/controller", "controllers"],
    ]);
  });
});

describe("the generated objects and the controller's config", () => {
  const SECRET_VALUE = Buffer.from("$6$salt$marker").toString("base64");
  const buildResult = (ingress, findings) => ({
    object: `Ingress shop/${ingress.metadata.name}`,
    ingress,
    converted: ingress,
    findings,
    generatedObjects: [buildManifest(SECRET, `shop/${ingress.metadata.name}-users`, { data: { ann: SECRET_VALUE } })],
  });

  function captureReport(format) {
    const output = { stdout: "", stderr: "" };
    vi.spyOn(process.stdout, "write").mockImplementation((text) => (output.stdout += text));
    vi.spyOn(console, "log").mockImplementation((text) => (output.stdout += text));
    vi.spyOn(console, "error").mockImplementation((text) => (output.stderr += text));
    onTestFinished(() => void vi.restoreAllMocks());
    const report = {
      ingresses: [
        buildResult(INGRESSES[0], []),
        buildResult(INGRESSES[1], [{ key: "a", risk: "unprotected", reason: "b" }]),
      ],
      controllerConfig: { data: { "ssl-redirect": "false" }, files: { "auth.lua": "return" } },
      configMap: buildManifest(CONFIG_MAP, "proxy/haproxy", { data: { maxconn: "10" } }),
    };
    printAuditReport({ ...report, controller: [], notes: [], diagnostics: [] }, format);
    return output;
  }

  test("are printed as YAML, except for those of a blocked Ingress", () => {
    const { stdout, stderr } = captureReport("yaml");
    expect(loadAll(stdout)).toMatchObject([
      { metadata: { namespace: "proxy", name: "pulumi-runbooks-lua" }, data: { "auth.lua": "return" } },
      {
        metadata: { namespace: "proxy", name: "haproxy", labels: { "pulumi-runbooks/controller-config": "true" } },
        data: { maxconn: "10", "ssl-redirect": "false" },
      },
      { kind: "Secret", metadata: { name: "web-users" }, data: { ann: SECRET_VALUE } },
      { kind: "Ingress", metadata: { name: "web" } },
    ]);
    expect(stderr).toMatch(/values of Secret shop\/web-users.*--configmap-patternfiles=proxy\/pulumi-runbooks-lua/s);
    expect(stderr).not.toContain(SECRET_VALUE);
  });

  test.for(["json", "table"])("have no Secret value in the format %s", (format) => {
    const { stdout, stderr } = captureReport(format);
    expect(stdout).toContain("web-users");
    expect(stdout + stderr).not.toContain(SECRET_VALUE);
  });
});

test("--haproxy-configmap keeps the existing keys if it names the installed ConfigMap", async () => {
  const input = JSON.stringify([
    INGRESSES[0],
    ...buildHAProxyManifests("haproxy", "proxy", { config: { maxconn: "100" } }),
  ]);
  const { stdout } = await runCli(["ingress", "audit", "-o", "yaml", "--haproxy-configmap=proxy/haproxy", "-"], input);
  expect(loadAll(stdout)[0]).toMatchObject({ metadata: { name: "haproxy" }, data: { maxconn: "100" } });
});
