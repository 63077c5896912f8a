import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { isRunning } from "../../../lib/process-identity.ts";
import { formatOutput, OutputTail } from "../../../operations/command/output.ts";
import { runScript } from "../../../operations/command/process-group.ts";
import { REPOSITORY_ROOT, startProcess } from "../../support/project.ts";

function startScript(script) {
  const controller = new AbortController();
  const run = { output: "", controller };
  run.result = runScript(script, (chunk) => (run.output += chunk), controller.signal);
  return run;
}

test("returns the exit code, and both output streams", async () => {
  const run = startScript("echo first; echo second >&2; exit 4\n");
  expect(await run.result).toEqual({ exitCode: 4 });
  expect(run.output.split("\n").toSorted()).toEqual(["", "first", "second"]);
});

test("passes the environment, except the stack's decrypted config", async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("PULUMI_CONFIG", "{}").stubEnv("SITE", "north");
  const run = startScript('echo "$SITE ${PULUMI_CONFIG-unset}"\n');
  await run.result;
  expect(run.output).toBe("north unset\n");
});

test("does not wait for a background process that keeps the output open", async () => {
  const run = startScript("sleep 600 & echo $!\n");
  expect(await run.result).toEqual({ exitCode: 0 });
  onTestFinished(() => void process.kill(Number(run.output)));
  expect(isRunning(Number(run.output))).toBe(true);
});

test.for([
  ["a descendant", "sleep 600 & echo $!; wait\n"],
  ["a descendant that ignores SIGTERM", `sh -c 'trap "" TERM; echo $$; exec sleep 600' & wait\n`],
])("an abort ends %s", async ([, script]) => {
  const run = startScript(script);
  await expect.poll(() => run.output).toMatch(/\d\n/);
  run.controller.abort(new Error("aborted"));
  await expect(run.result).rejects.toThrow("aborted");
  expect(isRunning(Number(run.output))).toBe(false);
});

test("the group ends when its parent is killed", async () => {
  const program = `
    const { runScript } = await import(${JSON.stringify(join(REPOSITORY_ROOT, "operations/command/process-group.ts"))});
    await runScript("sleep 600 & echo $!; wait\\n", (chunk) => process.stdout.write(chunk), new AbortController().signal);`;
  const parent = startProcess(process.execPath, ["--input-type=module", "-e", program]);
  await expect.poll(() => parent.stdout).toMatch(/\d\n/);
  parent.child.kill("SIGKILL");
  await expect.poll(() => isRunning(Number(parent.stdout))).toBe(false);
});

test("the output has no part of a secret, also after truncation", () => {
  const secret = "first-secret-line\nsecond-secret-line";
  const tail = new OutputTail();
  tail.append(Buffer.from(`${"first-secret-line".repeat(2000)}\nsecond-secret-line\n\u001b[31mfailed\n`));
  const text = formatOutput(tail.getText(), true, [secret]);
  expect(text).not.toMatch(/line/);
  expect(text).toMatch(/\| \[secret\]\n +\| failed$/);
});
