// Runs a function as a user's script: in its own process, on the built package.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { createProject, createTemporaryDirectory, startProcess } from "../../support/project.ts";

const PRELUDE = `
import * as fs from "node:fs";
import { inspect } from "node:util";
import * as pulumi from "@pulumi/pulumi";
import * as runbooks from "pulumi-runbooks";
import * as automation from "pulumi-runbooks/automation";
const { LocalWorkspace, PulumiCommand } = pulumi.automation;
const { directory, env, parameters, pulumiRoot } = JSON.parse(process.argv[2]);
const { PATH, PULUMI_HOME: pulumiHome, ...envVars } = env;
// The script's own PATH has no pulumi.
const pulumiCommand = await PulumiCommand.get({ root: pulumiRoot, skipVersionCheck: true });
const createStack = (stackName, program, variables, options) => LocalWorkspace.createOrSelectStack(
  program ? { stackName, program, projectName: "inline" } : { stackName, workDir: directory },
  { pulumiHome, pulumiCommand, envVars: { ...envVars, PATH, ...variables }, ...options },
);
const getFailure = (call) => call.then(
  ({ status }) => ["no failure", status],
  ({ result, cause }) => [result.status, ...result.diagnostics.map(({ code }) => code), ...(cause ? [cause.message] : [])],
);
const loadModule = (path) => import(path);
const readProcessState = () => JSON.stringify([process.cwd(), process.env, String(Error.prepareStackTrace), ["SIGINT", "SIGTERM", "SIGHUP"].map((name) => process.listenerCount(name))]);
const initialState = readProcessState();
const tools = { ...automation, ...runbooks, fs, inspect, pulumi, createStack, getFailure, loadModule, directory, ...parameters };
`;

/**
 * Returns the result of `script`, which cannot use its closure. Only the workspaces have Pulumi's settings. Also asserts
 * that the process prints nothing, keeps its state, and exits by itself.
 */
export async function runScript(script, { parameters, project = createProject({}) } = {}) {
  const { directory, env } = project;
  const pulumiRoot = createTemporaryDirectory();
  await startProcess("sh", ["-ec", 'mkdir "$0/bin"; ln -s "$(command -v pulumi)" "$0/bin"', pulumiRoot], { env })
    .finished;
  const path = join(directory, "script.mjs");
  const epilogue = `console.log(JSON.stringify({ value, isStateKept: readProcessState() === initialState }));`;
  writeFileSync(path, `${PRELUDE}const value = await (${script})(tools);\n${epilogue}\n`);
  const { code, output } = await startProcess(
    process.execPath,
    [path, JSON.stringify({ directory, env, parameters, pulumiRoot })],
    { cwd: pulumiRoot, env: { HOME: pulumiRoot, TMPDIR: pulumiRoot, NODE_COMPILE_CACHE: env.NODE_COMPILE_CACHE } },
  ).finished;
  expect([code, output], output).toEqual([0, expect.stringMatching(/^\{.*\}\n$/)]);
  const { value, isStateKept } = JSON.parse(output);
  expect(isStateKept).toBe(true);
  return value;
}
