// Starts processes and Pulumi projects for a test, and cleans them up when the test ends.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { CLI_PATH, REPOSITORY_ROOT, writeProject, writeStack } from "../../sandbox/project.ts";
import { createPulumiEnvironment } from "../../sandbox/pulumi-environment.ts";

export { REPOSITORY_ROOT, CLI_PATH };
export const NODE_COMPILE_CACHE = join(REPOSITORY_ROOT, "node_modules/.cache/node");

export function createTemporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "runbooks-test-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
  return directory;
}

/** Starts `command` in a new process group. `finished` resolves to its exit code and its output. */
export function startProcess(command, args, options = {}) {
  const child = spawn(command, args, { detached: true, stdio: ["pipe", "pipe", "pipe"], ...options });
  const run = {
    child,
    stdout: "",
    stderr: "",
    output: "",
    finished: once(child, "close").then(([code]) => ({
      code,
      output: run.output,
      stdout: run.stdout,
      stderr: run.stderr,
    })),
    listProcesses: () => listProcessTree(child.pid),
    killTree: () => killProcesses(run.listProcesses().map(({ pid }) => pid)),
  };
  for (const name of ["stdout", "stderr"]) child[name].on("data", (data) => (run[name] += data));
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (data) => (run.output += data));
  onTestFinished(() => (child.exitCode === null && child.signalCode === null ? run.killTree() : undefined));
  return run;
}

function listProcessTree(rootPid) {
  const processes = execFileSync("ps", ["-eww", "-o", "pid=,ppid=,args="], { encoding: "utf8" })
    .trim()
    .split("\n")
    .map((line) => /(\d+) +(\d+) (.*)/.exec(line))
    .map(([, pid, parentPid, args]) => ({ pid: Number(pid), parentPid: Number(parentPid), args }));
  const tree = processes.filter(({ pid }) => pid === rootPid);
  for (const member of tree) tree.push(...processes.filter(({ parentPid }) => parentPid === member.pid));
  return tree;
}

/** Stops all `pids` first, so that no process can react to the exit of another. */
export function killProcesses(pids) {
  // Unlike process.kill, the command continues after a pid that no longer exists.
  for (const signal of ["-STOP", "-KILL"]) spawnSync("kill", [signal, ...pids.map(String)]);
}

export function createProject(config, program, { commandPrefix = [], env: extraEnv } = {}) {
  const directory = createTemporaryDirectory();
  writeProject(directory, program);
  const env = { HOME: process.env.HOME, NODE_COMPILE_CACHE, ...createPulumiEnvironment(directory), ...extraEnv };
  const startInProject = (...argv) => {
    const [command, ...args] = [...commandPrefix, ...argv];
    return startProcess(command, args, { cwd: directory, env });
  };
  const project = {
    directory,
    env,
    stackFile: join(directory, "Pulumi.test.yaml"),
    configure: (sections) => writeStack(directory, "test", sections),
    startRunbook: (...args) => startInProject(process.execPath, CLI_PATH, ...args, "--stack", "test"),
    startPulumi: (...args) => startInProject("pulumi", "--non-interactive", "--stack", "test", ...args),
    runbook: (...args) => project.startRunbook(...args).finished,
    pulumi: (...args) => project.startPulumi(...args).finished,
    exportState: async () => JSON.parse((await project.pulumi("stack", "export")).stdout),
    /** The contents of all files in the backend, including the history and the backups. */
    readBackendText: () =>
      readdirSync(join(directory, "state"), { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map((entry) => readFileSync(join(entry.parentPath, entry.name), "utf8"))
        .join("\n"),
  };
  project.configure(config);
  return project;
}

/** Runs a CLI command that needs no stack. */
export function runCli(args, input = "") {
  const run = startProcess(process.execPath, [CLI_PATH, ...args], {
    env: { PATH: process.env.PATH, XDG_CACHE_HOME: join(REPOSITORY_ROOT, "node_modules/.cache") },
  });
  run.child.stdin.on("error", () => {}).end(input);
  return run.finished;
}

/** Awaits a command, and expects exit code 0. */
export async function expectSuccess(run) {
  const result = await run;
  expect(result.code, result.output).toBe(0);
  return result;
}

/** The code and the object of each error in the `--json` output of a command. */
export function listJsonErrors({ stdout }) {
  const errors = JSON.parse(stdout).diagnostics.filter(({ severity }) => severity === "error");
  return errors.map(({ code, object }) => ({ code, object }));
}
