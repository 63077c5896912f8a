import * as fc from "fast-check";
import { marked } from "marked";
import { expect, test } from "vitest";
import { toResourceChange } from "../../../automation/engine/resource-changes.ts";
import { createFailedResult } from "../../../automation/engine/result.ts";
import { NO_CHANGES_MARKER, renderMarkdown } from "../../../automation/report/markdown.ts";
import { createError, createWarning } from "../../../lib/diagnostics.ts";

const SECRET = { "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", ciphertext: "[secret]" };
const STEP = "pulumi-nodejs:dynamic/runbooks:Step";
const CONFIG_MAP = "kubernetes:core/v1:ConfigMap";
const WRONG_CLUSTER = createError("cluster/mismatch", "Wrong cluster.", "Select another context.");

const buildStep = (name, fields) => ({
  name,
  hasWork: true,
  actions: [],
  allowances: [],
  traffic: [],
  diagnostics: [],
  ...fields,
});
const buildStack = (name, status, fields) => ({ stack: name, status, outcome: { ...createFailedResult(), ...fields } });

function buildChange(op, type, name, before, after, { diffs, ...state } = {}) {
  const [old, next] = [before, after].map((inputs) => inputs && { custom: true, inputs, ...state });
  return toResourceChange({ op, type, urn: `urn:pulumi:test::runbooks::${type}::${name}`, old, new: next, diffs });
}

test("counts come first, then errors and destructive actions, then collapsed field diffs", () => {
  const actions = [
    { verb: "restart", object: "Deployment shop/web", reason: "its Secret changed" },
    { verb: "delete", object: "Job shop/old", reason: "it must not exist" },
    { verb: "suspend", object: "Deployment kyverno/admission", reason: "3 -> 0 -> 3" },
  ];
  const resources = [
    buildChange("update", STEP, "absent.old", { args: '{"names":["a"]}' }, { args: '{"names":["a","old"]}' }),
    buildChange("update", CONFIG_MAP, "shop/proxy", { data: { file: "a\nb\nc" } }, { data: { file: "a\nB\nc" } }),
    buildChange("delete", CONFIG_MAP, "shop/gone", { data: {} }),
  ];
  const report = renderMarkdown([
    buildStack("dev", "unchanged"),
    buildStack("staging", "changed", {
      steps: [
        buildStep("absent.old", {
          actions,
          traffic: ["Port 443 is down"],
          diagnostics: [
            createWarning("note/traffic", "Port 443 is down"),
            createWarning("rbac/forbidden", "Forbidden: patch", "Set stateNamespace."),
          ],
        }),
      ],
      resources,
      diagnostics: [createWarning("plan/unchecked", "a dry run")],
    }),
    buildStack("production", "failed", { diagnostics: [WRONG_CLUSTER] }),
  ]);
  const parts = [
    "1 of 3 stacks to change, 1 not passed, 3 destructive actions",
    "| `production` |",
    "| `staging` | 📝 Changes | 3 | 2 |",
    "Some checks were skipped",
    "[cluster/mismatch] Wrong cluster.",
    "Port 443 is down",
    "**suspend** `Deployment kyverno/admission`",
    "**delete** `Job shop/old`",
    "**delete** `ConfigMap shop/gone`",
    "- `a dry run`",
    "<details>",
    '+ config.names[1]: "old"',
    "data.file, from line 2:\n-   b\n+   B\n```",
    "Forbidden: patch Set stateNamespace.",
  ];
  const positions = parts.map((part) => report.indexOf(part));
  expect(positions, report).not.toContain(-1);
  expect(positions).toEqual(positions.toSorted((a, b) => a - b));
  expect(report, "traffic and permission warnings are not repeated").not.toContain("### Warnings");
  expect(report).not.toContain(NO_CHANGES_MARKER);
  expect(renderMarkdown([buildStack("dev", "unchanged")]).startsWith(NO_CHANGES_MARKER)).toBe(true);
});

test("text from a cluster adds no Markdown, HTML, mention or command", async () => {
  const markupFragments = [
    "`",
    "```",
    "~~~",
    "\n",
    "\r",
    "\u2028",
    "\u202e",
    " ",
    "|",
    "\\",
    "@all",
    "#1",
    "/merge",
    "</details>",
    "<img src=x>",
    "[a](b)",
    "**",
    "# ",
    "<!--",
    "https://a.test",
    NO_CHANGES_MARKER,
  ];
  const renderWithText = (text) =>
    renderMarkdown([
      buildStack("production", "changed", {
        steps: [
          buildStep("gates.a", {
            actions: [{ verb: "delete", object: text, reason: text }],
            diagnostics: [createWarning("a/b", text, text)],
            allowances: [text],
          }),
        ],
        resources: [
          buildChange(
            "replace",
            CONFIG_MAP,
            text,
            { [`k${text}`]: 1, file: "a" },
            { [`k${text}`]: text, file: `b\n${text}` },
          ),
        ],
        diagnostics: [createWarning("plan/unchecked", text), createError("a/b", text, text)],
      }),
    ]);
  const renderWithoutCode = (report) => marked.parse(report).replace(/<code[^>]*>[^<]*<\/code>/g, "<code/>");
  const expectedHtml = renderWithoutCode(renderWithText("x"));
  await fc.assert(
    fc.property(fc.array(fc.constantFrom(...markupFragments), { minLength: 1, maxLength: 8 }), (fragments) => {
      const report = renderWithText(fragments.join(""));
      expect(renderWithoutCode(report)).toBe(expectedHtml);
      expect(report).not.toMatch(/^\/|[\r\u2028\u202e]/m);
    }),
    { seed: 1, numRuns: 400 },
  );
});

test.for([
  [1, 3000],
  [400, 30],
  [3000, 0],
])("%d stacks with %d deletions each stay under the length limit by omitting whole sections", ([stacks, deletions]) => {
  const actions = Array.from({ length: deletions }, (_, index) => ({
    verb: "delete",
    object: `Job a/${index}`,
    reason: "it is old",
  }));
  const changed = Array.from({ length: stacks }, (_, index) =>
    buildStack(`site-${index}`, "changed", { steps: [buildStep("absent.a", { actions })] }),
  );
  const report = renderMarkdown([...changed, buildStack("last", "failed", { diagnostics: [WRONG_CLUSTER] })]);
  expect(report.length).toBeLessThan(63_500);
  expect(report).toMatch(/Omitted to fit a comment:\*\* \d+ sections? of[^]*Wrong cluster/);
  expect(report.includes(`${stacks * deletions} destructive actions`)).toBe(deletions > 0);
  expect(report.includes("**delete** `Job a/39`")).toBe(deletions >= 40);
  expect(report.split("<details>").length).toBe(report.split("</details>").length);
  expect(report.split("```").length % 2).toBe(1);
});

test.for([
  ["a value that becomes a secret", { a: "hunter2" }, { a: SECRET }, [], ["a"]],
  ["a value that stops being a secret", { a: SECRET }, { a: { b: "hunter2" } }, [], ["a"]],
  ["a secret within a value of another type", { a: 1 }, { a: { b: SECRET } }, [], ["a"]],
  ["a secret that the provider reports as changed", { a: SECRET, b: SECRET }, { a: SECRET, b: SECRET }, ["b"], ["b"]],
  ["the provider's own fields", { __provider: "hunter2" }, { __provider: "code" }, [], []],
])("a field diff hides %s", ([, before, after, diffs, paths]) => {
  const { fields } = buildChange("update", CONFIG_MAP, "a/b", before, after, { diffs });
  expect(fields.map(({ path }) => path)).toEqual(paths);
  expect(JSON.stringify(fields)).not.toMatch(/hunter2|ciphertext/);
});

test("a field may have the name of a property of Object.prototype", () => {
  const { fields } = buildChange("update", CONFIG_MAP, "a", { data: {} }, { data: { constructor: "b" } });
  expect(fields).toEqual([{ path: "data.constructor", after: "b" }]);
});
