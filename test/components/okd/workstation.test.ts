import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { mergeKubeconfig } from "../../../components/okd/kubeconfig.ts";
import { applyWorkstationChange } from "../../../components/okd/workstation.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const admin = {
  clusters: [{ name: "k.k" }],
  users: [{ name: "a@k" }],
  contexts: [{ name: "a@k" }],
  "current-context": "a@k",
};

function createKubeconfigFile(text) {
  const path = join(createTemporaryDirectory(), "config");
  writeFileSync(path, text);
  return {
    read: () => readFileSync(path, "utf8"),
    merge: () => applyWorkstationChange({ path, admin, isRemoval: false }),
  };
}

test("a merge into a kubeconfig is idempotent, and a removal restores the original", async () => {
  const entries = fc.array(fc.record({ name: fc.stringMatching(/^[a-z]+$/) }));
  const kubeconfig = fc.record({
    clusters: entries,
    users: entries,
    contexts: entries,
    "current-context": fc.constantFrom("", "existing"),
    preferences: fc.string(),
  });
  await fc.assert(
    fc.asyncProperty(kubeconfig, async (original) => {
      const merged = mergeKubeconfig(original, admin, false);
      expect(merged.contexts.at(-1)).toEqual({ name: "a@k" });
      expect(mergeKubeconfig(merged, admin, false)).toEqual(merged);
      expect(mergeKubeconfig(merged, admin, true)).toEqual(original);
    }),
    { seed: 1 },
  );
});

test.for([
  ["only a comment", "# Comment\n", []],
  ["a BOM, CRLF and a closing ---", "\uFEFFusers:\r\n- name: a\r\n---\r\n", [{ name: "a" }]],
  ["yes for true", "users:\n- { name: a, disabled: yes }\n", [{ name: "a", disabled: true }]],
  [
    "a merge key",
    "users:\n- &a { name: a, user: { token: t } }\n- { <<: *a, name: b }\n",
    ["a", "b"].map((name) => ({ name, user: { token: "t" } })),
  ],
])("a kubeconfig with %s keeps its users", async ([, text, users]) => {
  const file = createKubeconfigFile(text);
  await file.merge();
  expect(load(file.read()).users).toEqual([...users, ...admin.users]);
});

test.for([
  ["two documents", "users: []\n---\nusers: []\n", "one document"],
  ["a map of users", "users: { a: secret }\n", "lists of"],
  ["invalid YAML", "users:\n- token: secret: x\n", "line 2"],
])("a kubeconfig with %s is invalid, and is not modified", async ([, text, detail]) => {
  const file = createKubeconfigFile(text);
  const { message, diagnostics } = await file.merge().catch((error) => error);
  expect(diagnostics).toMatchObject([{ code: "file/invalid" }]);
  expect([message, message.includes("secret"), file.read()]).toEqual([expect.stringContaining(detail), false, text]);
});
