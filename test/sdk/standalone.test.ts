// A step without a cluster, on the reconciler and a real HTTP server.
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { createError, RunbookError } from "../../lib/diagnostics.ts";
import { planChange, planOutputs } from "../../sdk/index.ts";
import { defineTestStep, runEntry } from "../support/sdk.ts";

async function startServer(handleRequest) {
  const server = createServer(handleRequest).listen(0, "127.0.0.1");
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}` };
}

const FLAG_STEP = {
  isStandalone: true,
  observe: async ({ url }, _cluster, { signal }) => (await fetch(url, { signal })).json(),
  plan: (_, isSet, { owner }) =>
    isSet ? planOutputs({ owner }) : planChange({ verb: "create", object: "flag", reason: "unset", change: "PUT" }),
  apply: (method, signal, { url }) => fetch(url, { method, signal }),
};

test("applies a change once, and polls until an eventually consistent API shows it", async () => {
  const methods = [];
  const config = await startServer(({ method }, response) => {
    methods.push(method);
    response.end(String(methods.includes("PUT") && methods.length > methods.indexOf("PUT") + 2));
  });
  const { errors, outputs } = await runEntry(defineTestStep(FLAG_STEP), config);
  expect([errors, outputs]).toEqual([[], { "sample.one": { owner: "sample.one in site/test" } }]);
  expect(methods.filter((method) => method === "PUT")).toHaveLength(1);
});

test.for([
  ["observe", 2],
  ["apply", 3],
])("an interruption cancels the request of %s", async ([, requestNumber]) => {
  const interrupt = new AbortController();
  const cancellation = Promise.withResolvers();
  let requestCount = 0;
  const config = await startServer((_, response) => {
    if (++requestCount < requestNumber) return response.end("false");
    response.on("close", cancellation.resolve);
    interrupt.abort(new RunbookError(createError("run/interrupted", "Interrupted.", "Run again.")));
  });
  const { errors } = await runEntry(defineTestStep(FLAG_STEP), config, { signal: interrupt.signal });
  expect(errors).toMatchObject([{ code: "run/interrupted" }]);
  await cancellation.promise;
});

test("the timeout ends an observe that ignores its signal", async () => {
  let callCount = 0;
  const step = defineTestStep({ ...FLAG_STEP, observe: () => callCount++ > 0 && new Promise(() => {}) });
  expect((await runEntry(step, { timeout: "10ms" })).errors).toMatchObject([{ code: "run/timeout" }]);
});

test.for(["observe", "plan", "apply"])("an exception in %s has the step's frame", async (functionName) => {
  function readMissingField() {
    return [][0].field;
  }
  const step = defineTestStep({ ...FLAG_STEP, observe: () => false, [functionName]: readMissingField });
  const [{ code, message }] = (await runEntry(step, {})).errors;
  expect(code).toBe("step/exception");
  expect(message.split("\n").slice(0, 2)).toEqual([
    expect.stringContaining(`The ${functionName} function of sample.one threw TypeError`),
    expect.stringMatching(/readMissingField.*standalone\.test\.ts:\d+/),
  ]);
});

test("reading the cluster is an error", async () => {
  const step = defineTestStep({
    isStandalone: true,
    observe: (_, cluster) => cluster.list({ apiVersion: "v1", kind: "Node" }),
  });
  expect((await runEntry(step, {})).errors).toMatchObject([{ message: expect.stringContaining("no cluster") }]);
});
