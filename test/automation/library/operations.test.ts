// The library's checks and callbacks, against a script that replaces `pulumi` and prints one planned change.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { destroyStack, previewStack, StackError, updateStack } from "../../../automation/index.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

function createStack(name = "test") {
  const workDir = createTemporaryDirectory();
  const command = join(workDir, "pulumi");
  const event = JSON.stringify({ summaryEvent: { resourceChanges: { update: 1 } } });
  const script = `echo "$1" >>calls; [ "$1" = whoami ] && echo '{"url":"https://example.test"}' || echo '${event}'`;
  writeFileSync(command, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  writeFileSync(join(workDir, "Pulumi.yaml"), "name: site\nruntime: nodejs\n");
  const workspace = {
    workDir,
    envVars: { PULUMI_BACKEND_URL: "" },
    pulumiCommand: { command },
    serializeArgsForOp: async () => [],
    postCommandCallback: async () => {},
  };
  const path = join(workDir, "calls");
  return { name, workspace, listCalls: () => (existsSync(path) ? readFileSync(path, "utf8").trim().split("\n") : []) };
}

test.for([
  [updateStack, { aprove: () => false }, /no option aprove/],
  [updateStack, { approve: false }, /approve of updateStack is not a function/],
  [updateStack, () => false, /not an object of options/],
  [destroyStack, { plan: "plan.json" }, /no option plan/],
  [previewStack, { destroy: true, savePlan: "plan.json" }, /cannot combine/],
])("invalid options %# start no engine", async ([runStack, options, message]) => {
  const stack = createStack();
  await expect(runStack(stack, options)).rejects.toThrow(message);
  expect(stack.listCalls()).toEqual([]);
});

test("a stack that was not awaited is rejected", () =>
  expect(updateStack(Promise.resolve(createStack()))).rejects.toThrow(/not a Stack/));

test("only the original plan of the same stack's update is accepted", async () => {
  const stack = createStack();
  const [own, other, destroy] = await Promise.all([
    previewStack(stack),
    previewStack(createStack("other")),
    previewStack(stack, { destroy: true }),
  ]);
  for (const plan of [{ ...own.plan }, own, null, other.plan, destroy.plan])
    await expect(updateStack(stack, { plan })).rejects.toThrow("automation/invalid-plan");
  expect(stack.listCalls()).not.toContain("up");
  expect(await updateStack(stack, { plan: own.plan })).toMatchObject({ status: "changed" });
});

test("an approved update starts three engines, and asks for the backend once", async () => {
  const stack = createStack();
  await updateStack(stack, { approve: () => true });
  expect(stack.listCalls()).toEqual(["whoami", "preview", "preview", "up"]);
});

test("an exception of approve is the cause of the error, and prevents the update", async () => {
  const [stack, cause] = [createStack(), new Error("no reviewer")];
  const error = await updateStack(stack, { approve: () => Promise.reject(cause) }).catch((error) => error);
  expect(error).toBeInstanceOf(StackError);
  expect([error.cause, error.result.diagnostics[0].code]).toEqual([cause, "automation/callback-failed"]);
  expect(stack.listCalls()).not.toContain("up");
});

test("an abort ends the wait for an approval", async () => {
  const [stack, controller] = [createStack(), new AbortController()];
  const approve = () => new Promise(() => controller.abort());
  const error = await destroyStack(stack, { approve, signal: controller.signal }).catch((error) => error);
  expect(error.result.status).toBe("interrupted");
  expect(stack.listCalls()).not.toContain("destroy");
});
