import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { validateScalars } from "../../config/scalars.ts";
import { createTemporaryDirectory } from "../support/project.ts";

async function getErrors(section, text, { defaults = "{}", received = {} } = {}) {
  const directory = createTemporaryDirectory();
  writeFileSync(join(directory, "Pulumi.yaml"), `name: a\nconfig:\n  runbooks:defaults: { value: ${defaults} }\n`);
  writeFileSync(join(directory, "Pulumi.dev.yaml"), `\uFEFFconfig:\r\n  runbooks:${section}: ${text} # Ours\r\n`);
  return validateScalars(SECTIONS, received, { cwd: directory, stack: "dev" });
}

async function getRejectedPaths(...args) {
  const errors = await getErrors(...args);
  expect(errors.filter(({ code }) => code !== "config/ambiguous-scalar")).toEqual([]);
  return errors.map(({ object }) => object);
}

test.for([
  ["commands", '{ a: { env: { RELEASE: 2.0, PORT: 8080, TEXT: "2.0" }, triggers: [1] } }', "a.env.RELEASE"],
  ["absent", "{ a: { selector: { version: 1.10, wave: 1 } } }", "a.selector.version"],
  ["absent", "{ a: { names: 007 } }", "a.names"],
  ["restarts", "{ a: { token: 1e3 } }", "a.token"],
  ["patches", "{ a: { set: { metadata.labels.v: 1.0, spec.weight: 0.50 } } }", "a.set.metadata.labels.v"],
  ["ironic", "{ nodeSelector: { rack: 07 }, template: { ironicAPI: { replicas: 2.0 } } }", "nodeSelector.rack"],
  ["managedClusters", "{ clusters: [12, { name: 012 }] }", "clusters.1.name"],
  ["manifests", "{ a: { objects: [{ data: { v: 1.0 }, spec: { defaultMode: 0644 } }] } }", "a.objects.0.data.v"],
  ["commands", "{ a: { triggers: [1.10, !!float 1.10] } }", "a.triggers.0"],
  ["managedClusters", '{ clusters: { 007: {}, "008": {}, 9: {} } }', "clusters.007"],
  ["gates", "{ a: { objects: { names: [1_000], minCount: 02 } } }", "a.objects.names.0"],
  ["applicationPatches", "{ a: { set: { spec.source.targetRevision: 1.10 } } }", "a.set.spec.source.targetRevision"],
  ["patches", '{ a: { set: { "volumes[name=data].secret.defaultMode": 0400, data.v: .5 } } }', "a.set.data.v"],
  ["ingressCutovers", "{ a: { chartValues: { image: { tag: 3.10 }, cpu: 1.0 } } }", "a.chartValues.image.tag"],
  ["cluster", "{ context: 0x1F }", "context"],
  // Pulumi saves 3.10 as 3.1.
  ["ingressCutovers", "{ a: { chartValues: { image: { tag: 3.1 }, cpu: 1.5 } } }", "a.chartValues.image.tag"],
  ["gates", "{ a: { objects: { minCount: 010 } } }", "a.objects.minCount"],
  ["patches", "{ a: { set: { spec.phone: +4712345678, spec.offset: -1 } } }", "a.set.spec.phone"],
  ["patches", "{ a: { set: { spec.commit: 1234e5, spec.id: 1234e5f } } }", "a.set.spec.commit"],
  ["patches", '{ a: { set: { "c[name=a].env[name=V].value": 1.10 } } }', "a.set.c[name=a].env[name=V].value"],
  ["patches", '{ a: { set: { data.a: 2027-03-01, data.b: "2027-03-01", data.c: 2027-13-45 } } }', "a.set.data.a"],
  ["patches", "{ a: { set: { spec.a: 2027-03-01T10:00:00Z, spec.b: 2027-03-01T10:00:00 } } }", "a.set.spec.a"],
  ["restarts", "{ a: { token: 2027-3-1 10:00:00 } }", "a.token"],
  ["commands", "{ 2027-03-01: { run: date } }", "2027-03-01"],
  ["commands", "{ a: { env: { A: True, B: true, C: yes }, useCluster: False }, b: False }", "a.env.A"],
  ["managedClusters", "{ defaults: { labels: { a: NULL, b: }, conditions: { status: True } } }", "defaults.labels.a"],
  ["patches", "{ a: { set: { data.a: FALSE, spec.paused: True } } }", "a.set.data.a"],
  ["absent", "{ a: { names: [\r\n  a,\r\n007\r\n  ] } }", "a.names.1"],
])("in %s: %j, only %s is rejected", async ([section, text, path]) =>
  expect(await getRejectedPaths(section, text)).toEqual([`${section}.${path}`]),
);

test("a default is checked, unless the stack replaces it", async () => {
  const defaults = "{ commands: { a: { env: { A: 1.0, B: 1.0, C: 2027-03-01 } } } }";
  expect(await getRejectedPaths("commands", "{ a: { env: { B: 1 } } }", { defaults })).toEqual([
    "commands.a.env.A",
    "commands.a.env.C",
  ]);
});

const REFORMATTED = "2027-03-01 00:00:00 +0000 UTC";

test.for([
  [REFORMATTED, REFORMATTED, /patches.a.set.x is an unquoted date that Pulumi has reformatted/],
  [`'${REFORMATTED}'`, REFORMATTED, /reformatted/],
  ["2027-03-01 10:00:00.5 +0200 +0200", "2027-03-01 10:00:00.5 +0200 +0200", /reformatted/],
  [`{ ${REFORMATTED}: a }`, { [REFORMATTED]: "a" }, /reformatted/],
  ["2027-03-01", REFORMATTED, /reads an unquoted date as a timestamp/],
  ["9007199254740993", 2 ** 53, /loses digits/],
  ["{ ~: a }", { "<nil>": "a" }, /read as null/],
  [`"${REFORMATTED}"`, REFORMATTED, undefined],
  ["9007199254740991", 2 ** 53 - 1, undefined],
])("%s, received as %j, gives the error %s", async ([text, value, expected]) => {
  const received = { patches: { a: { set: { x: value } } } };
  const errors = await getErrors("patches", `{ a: { set: { x: ${text} } } }`, { received });
  const error = expected && { code: "config/ambiguous-scalar", message: expect.stringMatching(expected) };
  expect(errors).toMatchObject(error ? [error] : []);
});

test("a stack file that cannot be checked is an error", async () =>
  expect(await getErrors("absent", "{ a: !custom 007 }")).toMatchObject([
    { code: "file/invalid", message: expect.stringContaining("line 2") },
  ]));

test("without a project file, the received values are still checked", async () => {
  const location = { cwd: createTemporaryDirectory(), stack: "dev" };
  const errors = await validateScalars(SECTIONS, { restarts: { a: { token: REFORMATTED } } }, location);
  expect(errors).toMatchObject([{ code: "config/ambiguous-scalar", object: "restarts.a.token" }]);
});
