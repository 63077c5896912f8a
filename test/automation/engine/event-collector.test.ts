import { expect, test } from "vitest";
import { EventCollector } from "../../../automation/engine/event-collector.ts";
import { formatResultJson } from "../../../automation/engine/result.ts";
import { createError, createWarning } from "../../../lib/diagnostics.ts";
import { encodeMessage } from "../../../pulumi/message-codec.ts";

const STEP_URN = "urn:pulumi:test::site::runbooks:index:Patch$pulumi-nodejs:dynamic/runbooks:Step::patches.web";
const COMMAND_URN = "urn:pulumi:test::site::command:local:Command::commands.backup";
const encodeDiagnostics = (...diagnostics) => encodeMessage({ type: "diagnostics", diagnostics }, (text) => text);

function collectEvents(...logs) {
  const events = [];
  const collector = new EventCollector({ verb: "up" }, (event) => events.push(event));
  for (const [severity, message, urn] of logs) collector.addEvent({ diagnosticEvent: { severity, message, urn } });
  return { collector, events, json: JSON.parse(formatResultJson(collector.result)) };
}

test("the JSON result has each diagnostic once as data, and in the documented text fields", () => {
  const error = createError("run/timeout", "The step timed out.", "Increase timeout.", "patches.web");
  const unchecked = createWarning("plan/unchecked", "No dry run was made.");
  const { json, events } = collectEvents(
    ["warning", encodeDiagnostics(unchecked)],
    ["error", encodeDiagnostics(error), STEP_URN],
    ["error", `Preflight failed:\n${encodeDiagnostics(error)}`],
    ["error", "update failed"],
  );
  expect(json).toMatchObject({
    unchecked: [unchecked.message],
    warnings: [],
    errors: [expect.stringContaining(error.message)],
  });
  expect(json.diagnostics).toEqual([unchecked, error]);
  expect(events).toEqual([{ type: "diagnostic", diagnostic: unchecked }]);
});

test("the output of a command is never decoded", () => {
  const { json, events } = collectEvents(["info", encodeDiagnostics(createError("a/b", "c", "d")), COMMAND_URN]);
  expect([json.diagnostics, events.map(({ type }) => type)]).toEqual([[], ["log"]]);
});

test.for([
  ["engine/failed", "exit status 1", COMMAND_URN],
  ["engine/referenced-stack-missing", 'Preview failed: unknown stack "organization/site/hub"'],
  ["engine/protocol-mismatch", encodeMessage({ type: "unknown" }, (text) => text)],
])("an untyped or invalid error has the code %s", ([code, message, urn]) =>
  expect(collectEvents(["error", message, urn]).json.diagnostics).toMatchObject([{ code, severity: "error" }]),
);

test.for([
  [true, [STEP_URN]],
  [false, [STEP_URN, COMMAND_URN]],
])("pending operations may be dropped: %s for %j", ([mayDrop, urns]) => {
  const lines = urns.map((urn) => `  * ${urn}, interrupted while creating`);
  const heading = `Attempting to deploy or update resources with ${urns.length} pending operations from previous deployment.`;
  const { collector, json } = collectEvents(["warning", [heading, ...lines].join("\n")]);
  expect([collector.hasOwnPendingOperations, json.warnings.length]).toEqual([mayDrop, mayDrop ? 0 : 1]);
});
