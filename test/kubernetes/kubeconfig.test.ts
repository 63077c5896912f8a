import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { getKubeconfigPaths, loadKubeconfig, readKubeconfigFile } from "../../kubernetes/kubeconfig.ts";
import {
  addBom,
  createOversizedFile,
  expectInputError,
  SECRET,
  toCrlf,
  toUtf16,
  writeTemporaryFile,
} from "../support/input-files.ts";
import { createTemporaryDirectory } from "../support/project.ts";

describe("the kubeconfig", () => {
  const VALID = `apiVersion: v1
clusters:
  - name: one
    cluster: &cluster
      server: https://127.0.0.1:1
users:
  - name: me
    user:
      token: ${SECRET}
contexts:
  - name: only
    context: { cluster: one, user: me }
`;
  const SECOND_CONTEXT = "  - name: second\n    context: { cluster: one, user: me }\n";
  const buildNestedAliases = (levels) =>
    `l0: &l0 [x]\n${Array.from({ length: levels }, (_, level) => `l${level + 1}: &l${level + 1} [${Array(9).fill(`*l${level}`)}]`).join("\n")}`;

  async function expectLoaded(connection) {
    const endpoint = await loadKubeconfig(connection);
    expect([endpoint.server, (await endpoint.getRequestOptions()).headers.Authorization]).toEqual([
      "https://127.0.0.1:1",
      `Bearer ${SECRET}`,
    ]);
  }

  test.for([
    ["unmodified", VALID],
    ["with CRLF", toCrlf(VALID)],
    ["with a BOM", addBom(VALID)],
    ["with comments and a document marker", `# comment\n---\n${VALID}\n\n`],
    ["with an alias", VALID.replace("users:", "  - name: two\n    cluster: *cluster\nusers:")],
    [
      "with a merge key",
      VALID.replace(
        "    cluster: &cluster\n      server: https://127.0.0.1:1",
        "    cluster:\n      <<: { server: 'https://127.0.0.1:1' }",
      ),
    ],
    ["with aliases that would multiply if they were expanded", VALID + buildNestedAliases(30)],
    ["with a slash after the server", VALID.replace(":1\n", ":1/\n")],
    ["with an invalid unused cluster", VALID.replace("users:", "  - name: two\n    cluster: {}\nusers:")],
  ])("is read %s, as a file and as contents", async ([, contents]) => {
    await expectLoaded({ kubeconfig: writeTemporaryFile(contents) });
    await expectLoaded({ kubeconfig: contents });
  });

  test("may reference a token file", () =>
    expectLoaded({
      kubeconfig: writeTemporaryFile(
        VALID.replace(`token: ${SECRET}`, `tokenFile: ${writeTemporaryFile(`${SECRET}\n`)}`),
      ),
    }));

  test("may have several contexts if the context is set", () =>
    expectLoaded({ kubeconfig: VALID + SECOND_CONTEXT, context: "second" }));

  test.for([
    [
      "has several contexts",
      `${VALID + SECOND_CONTEXT}current-context: only`,
      "kubeconfig/no-context",
      /2 contexts[^]*one of: only, second/,
    ],
    [
      "has a syntax error next to its token",
      VALID.replace(SECRET, `${SECRET}\n     oops: [`),
      "file/invalid",
      /line \d+/,
    ],
    ["is empty", "", "kubeconfig/no-context", /0 contexts/],
    ["is UTF-16", toUtf16(VALID), "file/invalid", /UTF-8/],
    ["nests too deeply", `${VALID}x: ${"[".repeat(100_000)}`, "file/too-large", /100 levels/],
    ["has more aliases than the limit", VALID + buildNestedAliases(1200), "file/too-large", /10000/],
  ])("is rejected if it %s", ([, contents, ...expected]) =>
    expectInputError(loadKubeconfig({ kubeconfig: writeTemporaryFile(contents) }), ...expected),
  );

  test("is rejected if it is missing, exceeds the size limit or is base64-encoded", async () => {
    await expectInputError(loadKubeconfig({ kubeconfig: "missing" }), "file/unreadable", /missing/);
    await expectInputError(loadKubeconfig({ kubeconfig: createOversizedFile() }), "file/too-large", /16 MiB/);
    await expectInputError(
      loadKubeconfig({ kubeconfig: Buffer.from(VALID).toString("base64") + SECRET }),
      "kubeconfig/invalid",
      /base64/,
    );
  });
});

test.for(["kubeconfig", "context"].flatMap((key) => ["", " \n", null].map((value) => [key, value])))(
  "the option %s: %j is rejected",
  ([key, value]) => expectInputError(loadKubeconfig({ [key]: value }), "kubeconfig/empty-option", key),
);

test("an empty KUBECONFIG counts as unset, and ~ is the home directory", async () => {
  const home = createTemporaryDirectory();
  mkdirSync(join(home, ".kube"));
  writeFileSync(join(home, ".kube/config"), "contents");
  vi.stubEnv("HOME", home).stubEnv("KUBECONFIG", "");
  onTestFinished(() => vi.unstubAllEnvs());
  expect([getKubeconfigPaths(), await readKubeconfigFile("~/.kube/config")]).toEqual([
    [join(home, ".kube/config")],
    "contents",
  ]);
});
