import * as fc from "fast-check";
import { expect, test } from "vitest";
import { decodeMessages, encodeMessage } from "../../pulumi/message-codec.ts";

const buildMessage = (text) => ({
  type: "plan",
  text,
  steps: [
    {
      name: "patches.web",
      clusterId: "0123-abcd",
      hasWork: true,
      actions: [{ verb: "patch", object: text, reason: "" }],
      allowances: [text],
      traffic: [],
      diagnostics: [{ code: "target/not-found", severity: "error", object: text, message: text, hint: text }],
    },
  ],
  approvals: { "patches.web": { clusterId: "0123-abcd", keys: ["a2V5LWhtYWM"], scopes: [] } },
});
const encodeWithoutRedaction = (message) => encodeMessage(message, (text) => text);

test("every printable text survives encoding, also inside a longer log line", async () => {
  await fc.assert(
    fc.asyncProperty(fc.string({ unit: "grapheme" }), (text) => {
      const message = buildMessage(`${text}\n"quoted" \\ <{%`);
      expect(decodeMessages(`error: ${encodeWithoutRedaction(message)}\n`)).toEqual([message]);
    }),
  );
});

test.for(["plan", "patch", "true", "severity", '":"', "0123", "a2V5", 'pass"word<\\', "line 1\nline 2"])(
  "the engine's masking of the secret %j changes every text and nothing else",
  (secret) => {
    const masked = encodeWithoutRedaction(buildMessage(`(${secret})`)).replaceAll(secret, "[secret]");
    expect(decodeMessages(masked)).toEqual([buildMessage("([secret])")]);
  },
);

test("a text cannot end its frame, or start a color directive of the engine", () => {
  const frame = encodeWithoutRedaction(
    buildMessage(`${encodeWithoutRedaction({ type: "diagnostics", diagnostics: [] })} <{%`),
  );
  expect(decodeMessages(frame).map(({ type }) => type)).toEqual(["plan"]);
  expect(frame).not.toContain("<{%");
});

test("an invalid frame decodes to undefined, and plain text to no message", () => {
  expect(decodeMessages(encodeWithoutRedaction({ type: "unknown" }))).toEqual([undefined]);
  expect(decodeMessages(encodeWithoutRedaction({ type: "progress", step: "a", event: { type: "applied" } }))).toEqual([
    undefined,
  ]);
  expect(decodeMessages('{"type":"diagnostics","diagnostics":[]}')).toEqual([]);
});
