import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadStep, SECTIONS } from "../../components/registry.ts";
import { assertStackFileAllowsDestroy } from "../../pulumi/stack-file-check.ts";
import { createTemporaryDirectory } from "../support/project.ts";

const buildStep = (name, step, args = {}) => ({ name, step, args: JSON.stringify(args), stack: "runbooks/test" });
const unprotected = buildStep("guests.lab", "guests.main", { protect: false });
const guard = { name: "manifests.shop.guard", stack: "runbooks/test" };

test.for([
  ["protect is removed, so that its default applies", "guests.lab", unprotected, { guests: { lab: {} } }],
  ["protect is set to a true string", "guests.lab", unprotected, { guests: { lab: { protect: "True" } } }],
  [
    "retain is set on an entry of an upstream provider",
    "manifests.shop",
    guard,
    { manifests: { shop: { retain: true } } },
  ],
  [
    "the file has defaults for a custom section",
    "guests.lab",
    unprotected,
    { defaults: { dns: {} }, guests: { lab: {} } },
  ],
  [
    "retain is set in a custom section",
    "dns.shop",
    { ...guard, name: "dns.shop.guard" },
    { dns: { shop: { retain: true } } },
  ],
  ["protect is unchanged", undefined, unprotected, { guests: { lab: { protect: false } } }],
  ["the entry is removed", undefined, unprotected, { guests: { other: {} } }],
  ["the entry has no undo", undefined, buildStep("gates.web", "gates.main"), { gates: { web: { retain: true } } }],
  ["the stack file is missing", undefined, unprotected, undefined],
])("if %s, the destroy fails for %s", async ([, expectedObject, stored, sections]) => {
  const path = join(createTemporaryDirectory(), "Pulumi.test.yaml");
  const config = Object.entries(sections ?? {}).map(([name, value]) => [`runbooks:${name}`, value]);
  if (sections) writeFileSync(path, JSON.stringify({ config: Object.fromEntries(config) }));
  const diagnostics = await assertStackFileAllowsDestroy(stored, SECTIONS, loadStep, path).then(
    () => [],
    (error) => error.diagnostics,
  );
  expect(diagnostics).toMatchObject(expectedObject ? [{ code: "entry/not-stored", object: expectedObject }] : []);
});
