import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createError } from "../../lib/diagnostics.ts";
import { decodeMessages } from "../../pulumi/message-codec.ts";
import { RunContext } from "../../pulumi/run-context.ts";
import { createTemporaryDirectory } from "../support/project.ts";

const buildError = (name) => createError("target/not-found", `${name} does not exist.`, `Create ${name}.`, name);

function writeRequest(request) {
  const path = join(createTemporaryDirectory(), "request.json");
  writeFileSync(path, JSON.stringify(request));
  return path;
}

test("a registered secret is redacted in the text for bare Pulumi, and in the frame for the CLI", () => {
  const [text, frame] = [new RunContext(""), new RunContext(writeRequest({}))].map((context) => {
    context.redactor.add({ passwords: ["hunter", "hunter2"] });
    return context.serializeDiagnostics([buildError("hunter2")]);
  });
  expect(text).toBe("- [target/not-found] [secret] does not exist.\n  Next: Create [secret].");
  expect(decodeMessages(frame)).toEqual([{ type: "diagnostics", diagnostics: [buildError("[secret]")] }]);
});

test("a message for the CLI starts with the text that bare Pulumi prints", () => {
  const message = { type: "progress", step: "gates.web", event: { type: "summary", message: "Nothing to do." } };
  const log = new RunContext(writeRequest({})).serialize(message);
  expect(log.split("\n")[0]).toBe(new RunContext("").serialize(message));
  expect(decodeMessages(log)).toEqual([message]);
});

test("the readable text can neither contain a frame nor start a color directive", () => {
  const context = new RunContext(writeRequest({}));
  const text = `<{% ${context.serializeDiagnostics([buildError("web")])}`;
  const log = context.serialize({ type: "plan", text, steps: [], approvals: {} });
  expect(decodeMessages(log).map(({ type }) => type)).toEqual(["plan"]);
  expect(log).not.toContain("<{%");
});

test("of a secret config value, only the strings that the engine cannot mask are redacted", () => {
  const { redactor } = new RunContext("");
  redactor.addEscapedSecrets(JSON.stringify({ user: "admin", password: "pass<{%word" }));
  expect(redactor.redact("admin:pass<{%word")).toBe("admin:[secret]");
});

test.for([{ unknownField: true }, { approvedPlan: { format: 3, steps: {} } }])(
  "the request %j is an error",
  (request) => expect(() => new RunContext(writeRequest(request))).toThrow("[engine/protocol-mismatch]"),
);
