import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as pulumi from "@pulumi/pulumi";
import { expect, test } from "vitest";
import { readObjects } from "../../../components/manifests/objects.ts";
import { buildResourceInputs } from "../../../components/manifests/resources.ts";
import { manifestsSchema } from "../../../components/manifests/schema.ts";
import { parseSection } from "../../../config/schema.ts";
import { expectInputError } from "../../support/input-files.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const formatConfigMap = (name, extraYaml = "") =>
  `apiVersion: v1\nkind: ConfigMap\nmetadata: { name: ${name} }\n${extraYaml}`;

async function readManifests(files, patterns = ["."], objects = []) {
  const directory = join(createTemporaryDirectory(), "a [b]");
  mkdirSync(directory);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  const settings = parseSection("manifests.a", manifestsSchema, {
    files: patterns.map((pattern) => join(directory, pattern)),
    objects,
  });
  return (await readObjects("manifests.a", settings)).map(({ manifest }) => manifest);
}

test("a directory's files are read in order, with any line endings, and parsed as kubectl parses them", async () => {
  const list = {
    apiVersion: "v1",
    kind: "List",
    items: [{ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "c" } }],
  };
  const first = `\uFEFF# A comment\n---\n${formatConfigMap("a", "x: { mode: 0644, flag: yes, ports: 22:22, day: 2027-01-01 }\n")}---\n---\n${formatConfigMap("b")}`;
  const manifests = await readManifests(
    { "2.json": JSON.stringify(list), "1.yaml": first.replaceAll("\n", "\r\n"), "README.md": "text" },
    [".", "2.json"],
  );
  expect(manifests.map(({ metadata }) => metadata.name)).toEqual(["a", "b", "c"]);
  expect(manifests[0].x).toEqual({ mode: 420, flag: true, ports: "22:22", day: "2027-01-01" });
});

test("a Secret's last-applied-configuration annotation is marked as secret", async () => {
  const data = { password: "aHVudGVyMg==" };
  const annotations = { "kubectl.kubernetes.io/last-applied-configuration": JSON.stringify({ data }) };
  const manifest = { apiVersion: "v1", kind: "Secret", metadata: { name: "a", annotations }, data };
  const inputs = buildResourceInputs({ manifest, isInline: false }, false);
  const parts = [inputs.data, inputs.metadata.annotations, inputs.metadata.name];
  expect(await Promise.all(parts.map((part) => pulumi.isSecret(pulumi.output(part))))).toEqual([true, true, false]);
});

test.for([
  [{}, [], "manifest/no-files", "manifests.a.files"],
  [{ "a.yaml": "# nothing\n" }, [], "manifest/empty", "manifests.a"],
  [{ "a.yaml": formatConfigMap("a"), "b.yaml": "" }, [], "manifest/empty", "b.yaml"],
  [{ "a.yaml": formatConfigMap("a"), "b.yaml": "\uFEFF\r\n" }, [], "manifest/empty", "b.yaml"],
  [
    { "a.yaml": `${formatConfigMap("a")}---\n${formatConfigMap("a")}` },
    [],
    "manifest/duplicate",
    /document 2 .*ConfigMap a/,
  ],
  [{ "a.yaml": "replicas: 2" }, [], "file/invalid", "apiVersion or kind"],
  [{ "a.yaml": formatConfigMap("a").replace("ConfigMap", "configmap") }, [], "manifest/invalid", "document 1: kind:"],
  [
    { "a.yaml": formatConfigMap("a") },
    [{ apiVersion: "v1", kind: "Pod" }],
    "manifest/invalid",
    "manifests.a.objects.0: metadata:",
  ],
])("%j with %j is rejected", ([files, objects, ...expected]) =>
  expectInputError(readManifests(files, ["."], objects), ...expected),
);
