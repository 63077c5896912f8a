import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { commandSchema } from "../../../components/commands/schema.ts";
import { buildScript } from "../../../operations/command/script.ts";
import { parseSection } from "../../../config/schema.ts";
import { expectInputError } from "../../support/input-files.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

describe("a command's script", () => {
  function runScript(config, showOutput = true) {
    const input = buildScript(parseSection("commands.a", commandSchema, config), undefined, showOutput);
    const { status, stdout, stderr } = spawnSync("sh", ["-s"], {
      input,
      encoding: "utf8",
      env: { PATH: process.env.PATH, HOME: "/" },
    });
    return [status, stdout, stderr];
  }

  test.for([
    ["stops at the first failure", { run: "echo a\r\nfalse\r\necho b" }, [1, "a\n", ""]],
    ["has an empty standard input", { run: "cat\necho done # a comment" }, [0, "done\n", ""]],
    [
      "is killed at its timeout, with its children",
      { run: "echo a; sleep 600 | cat", timeout: "1s" },
      [124, "a\n", ""],
    ],
    ["getStdout in dir", { run: "pwd -P", dir: "~/dev" }, [0, "/dev\n", ""]],
    [
      "accepts numbers, booleans and empty strings",
      { run: 'echo "$A $B ${C-unset}."', env: { A: 15, B: false, C: "" } },
      [0, "15 false .\n", ""],
    ],
  ])("%s", ([, config, result]) => expect(runScript(config)).toEqual(result));

  test("without showOutput, a failure prints none of the output", () => {
    const printSecret = "echo secret; echo secret >&2";
    expect(runScript({ run: printSecret }, false)).toEqual([0, "secret\n", ""]);
    expect(runScript({ run: `${printSecret}; sh -c 'exit 3'; true` }, false)).toEqual([
      3,
      "",
      expect.stringMatching(/^The output is hidden/),
    ]);
  });

  test("the next script deletes a killed script's kubeconfig, unless a child process is still running", async () => {
    const env = { PATH: process.env.PATH, TMPDIR: createTemporaryDirectory() };
    const buildScriptWithKubeconfig = (config) =>
      buildScript(parseSection("commands.a", commandSchema, config), { texts: ["token"], context: "a" }, true);
    const getStdout = (config) =>
      spawnSync("sh", ["-s"], { input: buildScriptWithKubeconfig(config), encoding: "utf8", env }).stdout;
    getStdout({ run: "kill -9 $$" });
    expect(readdirSync(env.TMPDIR)).toHaveLength(1);
    const nestedConfig = {
      run: 'kill -9 $$; echo "$INNER" | sh -s; cat "${KUBECONFIG#*:}"',
      env: { INNER: buildScriptWithKubeconfig({ run: "true" }) },
    };
    expect(getStdout(nestedConfig)).toBe("token\n");
    await expect.poll(() => [getStdout({ run: "true" }), readdirSync(env.TMPDIR)]).toEqual(["", []]);
  });

  test("a variable's value is not interpreted by the shell", async () => {
    const value = fc.string({ unit: fc.constantFrom(..."'\"`$()\\\n#;& é"), minLength: 1 });
    await fc.assert(
      fc.property(value, fc.boolean(), (text, showOutput) => {
        expect(runScript({ run: `printf '%s.\\n' "$A"`, env: { A: text } }, showOutput)).toEqual([0, `${text}.\n`, ""]);
      }),
      { seed: 1, numRuns: 40 },
    );
  });

  test.for([
    [{ env: { A: 1.1 } }, "in quotes"],
    [{ env: { "A; id": "b" } }, "expected a variable name"],
    [{ ssh: { host: "a.test", hostKey: "SHA256:abc" } }, "expected the host's public key"],
    [{ ssh: { host: "root@a.test:22", hostKey: "ssh-rsa AAAAB" } }, "without user or port"],
  ])("%j is rejected", ([config, message]) =>
    expectInputError(Promise.try(runScript, { run: "true", ...config }), "config/invalid", message),
  );
});
