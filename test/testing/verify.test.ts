// The fault harness on steps with their own `apply`, against a key-value API on loopback.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { defineStep, z } from "pulumi-runbooks/sdk";
import { describe, expect, test } from "vitest";
import { listenOnLoopback } from "../../sandbox/processes.ts";
import { previewStep, runStep, undoStep, verifyStep } from "../../testing/index.ts";
import * as steps from "./http-steps.ts";

/** Returns the options of `verifyStep` for a new server. */
async function startApi({ onTestFinished }, config = {}) {
  const values = new Map();
  const server = createServer(async (request, response) => {
    if (request.method === "PUT") values.set(request.url.slice(1), await text(request));
    if (request.method === "DELETE") values.delete(request.url.slice(1));
    response.end(JSON.stringify(Object.fromEntries(values)));
  });
  const url = `http://127.0.0.1:${await listenOnLoopback(server)}`;
  onTestFinished(() => server.close().closeAllConnections());
  return { config: { url, ...config }, reset: () => values.clear(), readState: () => values };
}

describe.concurrent("verifyStep", () => {
  test("kills a correct step and its undo at every write", async (context) => {
    const { crashPoints, unreachedCrashPoints } = await verifyStep(steps.correct, await startApi(context));
    const listPoints = (phase, ...requests) =>
      requests.flatMap((request, index) =>
        [`after ${request}`, `after apply #${index + 1}`].map((point) => `${phase}: ${point}`),
      );
    expect([crashPoints, unreachedCrashPoints]).toEqual([
      [...listPoints("up", "PUT /a", "PUT /b"), ...listPoints("destroy", "DELETE /b", "DELETE /a")],
      [],
    ]);
  });

  test.for([
    ["notIdempotent", "idempotence", /is not idempotent.*\+ a: 1.*Next: Plan from the observation/s],
    ["withModuleState", "idempotence", /is not idempotent/],
    ["neverConverging", "convergence", /does not converge.*run\/timeout/s, { timeout: "1s" }],
    ["twoFetches", "crash-safety", /after kill -9 after PUT \/a.*state\.b: expected '1', actual nothing/s],
    ["twoRequests", "crash-safety", /after kill -9 after PUT \/a.*state\.b: expected '1', actual nothing/s],
    ["writingInObserve", "preview", /writes in observe.*state\.session: expected nothing, actual '1'/s],
    ["unlistedChange", "preview", /preview did not list.*does not cover: write b/s],
    ["throwing", "run", /RangeError: the quota is exceeded\n.*http-steps\.ts:\d+/],
    ["emptyUndo", "undo", /does not restore the initial state.*state\.a: expected nothing/s],
    ["unsafeUndo", "undo", /has an undo that is not crash-safe.*after DELETE \/a.*state\.b/s],
  ])("rejects the step %s", async ([name, check, message, config], context) => {
    const error = await verifyStep(steps[name], await startApi(context, config)).catch((cause) => cause);
    expect(error).toMatchObject({ check, message: expect.stringMatching(message) });
  });

  test.for([
    ["no readState", { readState: undefined }, /needs the options reset and readState/],
    ["a constant readState", { readState: () => 1 }, /the state that the test reads is unchanged/],
    ["an empty reset", { reset: () => {} }, /reset does not restore the initial state/],
  ])("rejects a test with %s", async ([, options, message], context) => {
    const error = await verifyStep(steps.correct, { ...(await startApi(context)), ...options }).catch((cause) => cause);
    expect(error).toMatchObject({ check: "setup", message: expect.stringMatching(message) });
  });

  test("rejects an initial state without work", async (context) => {
    const options = await startApi(context);
    const reset = () => options.readState().set("a", "1");
    await expect(verifyStep(steps.emptyUndo, { ...options, reset })).rejects.toThrow("would verify nothing");
  });

  test("accepts a partial undo with undoRestoresState: false", async (context) => {
    const report = await verifyStep(steps.emptyUndo, { ...(await startApi(context)), undoRestoresState: false });
    expect(report.crashPoints).toHaveLength(2);
  });

  test("rejects a step that the test file defines", async () => {
    const step = defineStep({ name: "inline", schema: z.object({}), observe() {}, plan: () => [] });
    await expect(verifyStep(step, { config: {} })).rejects.toThrow("move defineStep to its own module");
  });
});

test("previewStep, runStep and undoStep return their changes", async (context) => {
  const { config, readState } = await startApi(context);
  const listChanges = async (run) =>
    (await run(steps.correct, { config })).changes.map(({ verb, object }) => `${verb} ${object}`);
  expect([await listChanges(previewStep), readState().size]).toEqual([["write a", "write b"], 0]);
  expect([await listChanges(runStep), readState().size]).toEqual([["write a", "write b"], 2]);
  expect([await listChanges(undoStep), readState().size]).toEqual([["delete b", "delete a"], 0]);
});

test("a failed run rejects with its diagnostics", async (context) => {
  const { config } = await startApi(context, { timeout: "1s" });
  await expect(runStep(steps.waiting, { config })).rejects.toMatchObject({ diagnostics: [{ code: "run/timeout" }] });
  await expect(previewStep(steps.waiting, { config: { url: 1 } })).rejects.toThrow(/waiting\.test\.url/);
});
