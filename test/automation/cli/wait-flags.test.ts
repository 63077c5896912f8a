import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  buildGateConfig,
  parseTimeoutFlag,
  readGatesFile,
  translateToFlags,
} from "../../../automation/cli/wait-flags.ts";
import { resolveWait } from "../../../operations/wait/resolve.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

describe("runbook wait", () => {
  test.for(
    Object.entries({
      "90s": "90s",
      "1m30s": "1m30s",
      "1h0m0s": "1h0m0s",
      "500us": "500us",
      "-1": "168h",
      "-1m30s": "168h",
      "0h0m": "",
      "0.5s": "0.5s",
      0: "",
      "0s": "",
      "-1s": "168h",
      "9999h": "168h",
    }),
  )("parses --timeout=%s", ([text, expected]) => expect(parseTimeoutFlag(text)).toBe(expected));
  test.for(["60", "soon", "1m30", ""])("rejects --timeout=%s", (text) =>
    expect(() => parseTimeoutFlag(text)).toThrow(/needs a unit/),
  );

  test.for([
    [[], {}, /Nothing to wait for/],
    [["pod", "deploy/x"], {}, /TYPE\/NAME for every object/],
    [[], { preset: "operatingSystemManager", namespace: "x" }, /selects its own objects/],
    [["pods"], {}, /^runbook wait: expected either a name/],
    [["pod/"], {}, /^TYPE\/NAME: expected/],
    [["pod/x"], { for: ["Running"] }, /^--for: expected ready/],
    [["pods"], { all: true, minCount: "few" }, /^--min-count: /],
    [["pod/x"], { stableFor: "5" }, /^--stable-for: expected a duration/],
  ])("rejects %j %j with an error that names the flag", async ([targets, flags, message]) => {
    const error = await (async () => resolveWait("wait", buildGateConfig(targets, flags, "default"), false))().catch(
      (error) => error,
    );
    expect(translateToFlags(error.diagnostics[0])).toMatchObject({
      message: expect.stringMatching(message),
      hint: expect.stringContaining("--help"),
    });
  });

  test.for([
    ["", /has no gates/],
    ["gates: [", /not valid YAML at line/],
    ["gate: {}", /Did you mean gates/],
    ["gates: { a: {} }\n---\ngates: { b: {} }", /has gates twice/],
    ["gates: { a: {} }\nrunbooks:gates: { b: {} }", /has gates twice/],
    ["gates: { a: {} }\n---\n- b", /not a map/],
    ["cluster: {}", /cluster is not a known key/],
  ])("rejects the gates file %j", async ([text, message]) => {
    const gates = join(createTemporaryDirectory(), "gates.yaml");
    writeFileSync(gates, text);
    await expect(readGatesFile(gates, [], { gates })).rejects.toThrow(message);
  });

  test("refers to the gates file for an invalid value in that file", async () => {
    const error = await Promise.try(resolveWait, "gates.a", { timeout: "5" }, false).catch((error) => error);
    expect(translateToFlags(error.diagnostics[0]).hint).toContain("the --gates file");
  });

  test("reads every document of a gates file", async () => {
    const gates = join(createTemporaryDirectory(), "gates.yaml");
    writeFileSync(gates, "---\n# none\n---\ngates: { a: {} }\n---\ncertificates: { b: {} }\n");
    expect(await readGatesFile(gates, [], { gates })).toEqual({ gates: { a: {} }, certificates: { b: {} } });
  });

  test("requires --stable-for to be shorter than --timeout", () => {
    const buildConfig = (timeout) => buildGateConfig(["pod/x"], { stableFor: "1m", timeout }, "default");
    for (const timeout of [undefined, "0", "1m"]) expect(() => buildConfig(timeout)).toThrow(/shorter than --timeout/);
    expect(buildConfig("1m1s")).toMatchObject({ stableFor: "1m" });
  });
});
