import { join } from "node:path";
import { expect } from "vitest";
import { parseRunReport } from "../../testing/run-messages.ts";
import { waitUntilArgoIsIdle } from "./argo.ts";
import { STEP_RUNNER } from "./bundle.ts";
import { NODE_COMPILE_CACHE, startProcess } from "./project.ts";
import { buildStackConfig, recordWrites } from "./sandbox.ts";

/** Starts step-runner.ts, which is seconds faster than the engine and needs no project. */
export function startSteps(sections, { isPreview = false, isDestroy = false, env = {}, commandPrefix = [] } = {}) {
  const { MUTATION } = process.env;
  const preload = MUTATION ? ["--import", join(import.meta.dirname, "mutations.ts")] : [];
  const [command, ...args] = [...commandPrefix, process.execPath];
  const run = startProcess(
    command,
    [...args, ...preload, STEP_RUNNER, JSON.stringify({ sections, isPreview, isDestroy })],
    {
      env: {
        PATH: process.env.PATH,
        MUTATION,
        NODE_COMPILE_CACHE,
        ...env,
      },
    },
  );
  const finished = run.finished.then(({ code }) => ({ code, ...parseRunReport(run.stdout, run.stderr) }));
  return Object.assign(Object.create(run), { finished });
}

export const runUp = async (sections, options) => startSteps(sections, options).finished;
export const runPreview = async (sections, options) => startSteps(sections, { ...options, isPreview: true }).finished;
export const runDestroy = async (sections, options) => startSteps(sections, { ...options, isDestroy: true }).finished;

/**
 * Expects exit code 1, and checks each expectation. A string of the form `area/name` is the code of one of the errors. A
 * plain object is a subset of one of the errors. Any other string or RegExp matches the output.
 */
export function expectErrors({ code, errors, output }, ...expectations) {
  expect(code, output).toBe(1);
  for (const expected of expectations) {
    const isCode = typeof expected === "string" && /^[a-z]+\/[a-z][a-z\d-]*$/.test(expected);
    if (!isCode && (typeof expected === "string" || expected instanceof RegExp)) expect(output).toMatch(expected);
    else expect(errors, output).toContainEqual(expect.objectContaining(isCode ? { code: expected } : expected));
  }
}

/** `runSteps` is `runUp`, `runPreview` or `runDestroy`. Each result includes the `writes` from the audit log. */
export function createStepRunners(getSandbox) {
  const run = (runSteps, sections) =>
    recordWrites(getSandbox(), () => runSteps(buildStackConfig(getSandbox(), sections)));
  const expectRunSucceeds = async (runSteps, sections) => {
    const result = await run(runSteps, sections);
    expect(result.code, result.output).toBe(0);
    return result;
  };
  return {
    run,
    expectRunSucceeds,
    /** Expects `up` to fail without a write. See `expectErrors` for `expectations`. */
    async expectPreflightError(sections, ...expectations) {
      const result = await run(runUp, sections);
      expect(result.writes, result.output).toEqual([]);
      expectErrors(result, ...expectations);
      return result;
    },
    async expectNoChanges(sections) {
      await waitUntilArgoIsIdle(getSandbox());
      const preview = await expectRunSucceeds(runPreview, sections);
      expect([preview.writes, preview.plans.filter(({ hasWork }) => hasWork)], preview.output).toEqual([[], []]);
      const { writes, output } = await expectRunSucceeds(runUp, sections);
      expect(writes, output).toEqual([]);
    },
  };
}
