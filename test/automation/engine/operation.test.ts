// Runs an operation against a script that replaces `pulumi` and prints recorded events.
import { writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { runOperation } from "../../../automation/engine/operation.ts";
import { encodeMessage } from "../../../pulumi/message-codec.ts";
import { STEP_TYPE } from "../../../pulumi/stored-properties.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const urn = `urn:pulumi:test::site::runbooks:index:Command$${STEP_TYPE}::commands.backup.check`;
const createEvent = { resourcePreEvent: { metadata: { op: "create", urn, type: STEP_TYPE, new: { custom: true } } } };

async function runPreview(stdout, lastCommand = "exit 0") {
  const cwd = createTemporaryDirectory();
  writeFileSync(join(cwd, "stdout"), stdout);
  writeFileSync(join(cwd, "pulumi"), `#!/bin/sh\ncat stdout\n${lastCommand}\n`, { mode: 0o755 });
  vi.stubEnv("PATH", cwd + delimiter + process.env.PATH);
  onTestFinished(() => vi.unstubAllEnvs());
  const { result, diagnostics } = await runOperation({ verb: "preview" }, { cwd, stack: "test" }, () => {});
  return [result, ...diagnostics.map(({ code }) => code)];
}

test("a preview succeeds if its only steps validate a config, and therefore have no visible plan", async () => {
  const approvals = { "commands.backup.check": { clusterId: "", keys: [], scopes: [] } };
  const message = encodeMessage({ type: "plan", text: "", steps: [], approvals }, (text) => text);
  const events = [{ diagnosticEvent: { severity: "info", message } }, createEvent];
  expect(await runPreview(events.map((event) => JSON.stringify(event)).join("\n"))).toEqual(["succeeded"]);
});

test("a preview fails if the program declares a step and sends no plan", async () =>
  expect(await runPreview(JSON.stringify(createEvent))).toEqual(["failed", "engine/protocol-mismatch"]));

test("an engine that is killed in the middle of an event is reported as killed", async () =>
  expect(await runPreview('{"diagnosticEvent":{"mess', "kill -KILL $$")).toEqual(["failed", "engine/killed"]));
