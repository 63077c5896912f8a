// The library on the real engine, with programs that need no cluster.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createProject } from "../../support/project.ts";
import { runScript } from "./script.ts";

test("a failure of one inline program neither reaches a concurrent program, nor reveals a secret", async () => {
  const { failure, message, result, printed, token } = await runScript(
    async ({ createStack, updateStack, pulumi, inspect }) => {
      const [started, failed] = [Promise.withResolvers(), Promise.withResolvers()];
      const [faulty, healthy] = await Promise.all([
        createStack("faulty", async function declareFaulty() {
          await started.promise;
          void Promise.reject(new Error(`rejected ${new pulumi.Config().require("token")}`));
          await new Promise(() => {});
        }),
        createStack("healthy", async () => {
          started.resolve();
          await failed.promise;
          return { stack: pulumi.getStack(), token: new pulumi.Config().requireSecret("token") };
        }),
      ]);
      for (const stack of [faulty, healthy])
        await stack.setConfig("token", { value: `${stack.name}-pw`, secret: true });
      const [error, result] = await Promise.all([
        updateStack(faulty)
          .catch((error) => error)
          .finally(failed.resolve),
        updateStack(healthy, { showSecrets: true }),
      ]);
      const printed = [inspect(result, { depth: null, showHidden: true }), `${result.secrets.token}`].join();
      return {
        failure: error.result.status,
        message: error.message,
        result,
        printed,
        token: result.secrets.token.reveal(),
      };
    },
  );
  expect(failure).toBe("failed");
  expect(message).toMatch(/rejected \[secret\]\n +at .*declareFaulty/);
  expect(result).toMatchObject({ outputs: { stack: "healthy", token: "[secret]" }, secrets: { token: "[secret]" } });
  expect(token).toBe("healthy-pw");
  expect(printed + JSON.stringify(result)).not.toContain(token);
});

test("an abort ends a program that never returns, and leaves the stack unlocked", async () => {
  const outcomes = await runScript(async ({ createStack, updateStack, getFailure }) => {
    const controller = new AbortController();
    let runCount = 0;
    const stack = await createStack("test", async () => {
      if (++runCount > 1) return { runCount };
      controller.abort(new Error("deadline"));
      await new Promise(() => {});
    });
    const { signal } = controller;
    const events = [];
    return [
      await getFailure(updateStack(stack, { signal })),
      await getFailure(updateStack(stack, { signal })),
      (await updateStack(stack, { onEvent: ({ type }) => events.push(type) })).outputs,
      events.includes("repair"),
    ];
  });
  const interrupted = expect.arrayContaining(["interrupted", "deadline"]);
  expect(outcomes).toEqual([interrupted, ["interrupted", "deadline"], { runCount: 2 }, false]);
});

test("an invalid config fails an inline declareStack, although no resource depends on the check", async () => {
  const failure = await runScript(async ({ createStack, updateStack, getFailure, declareStack }) => {
    const stack = await createStack("test", declareStack);
    await stack.setConfig("runbooks:patchs", { value: "{}" });
    return getFailure(updateStack(stack));
  });
  expect(failure).toEqual(["failed", "config/unknown-key"]);
});

test("the call after a killed engine releases the stale lock, and reports that as an event", async () => {
  const { failure, repairs, outputs } = await runScript(
    async ({ createStack, updateStack, getFailure, fs, directory }) => {
      let runCount = 0;
      const stack = await createStack("test", async () => {
        if (++runCount > 1) return { runCount };
        const [lockFile] = fs.globSync(`${directory}/state/.pulumi/locks/**/*.json`);
        process.kill(JSON.parse(fs.readFileSync(lockFile, "utf8")).pid, "SIGKILL");
      });
      const failure = await getFailure(updateStack(stack));
      const repairs = [];
      const { outputs } = await updateStack(stack, {
        onEvent: ({ type, text }) => type === "repair" && repairs.push(text),
      });
      return { failure, repairs, outputs };
    },
  );
  expect(failure).toEqual(["failed", "engine/killed"]);
  expect(repairs).toContainEqual(expect.stringContaining("the stack lock of process"));
  expect(outputs).toEqual({ runCount: 2 });
});

test("an unhandled rejection of the script itself still ends its process", () =>
  expect(
    runScript(async ({ createStack, previewStack }) => {
      await previewStack(await createStack("test", async () => {}));
      void Promise.reject(new RangeError("own rejection"));
      await new Promise((resolve) => setImmediate(resolve));
    }),
  ).rejects.toThrow(/RangeError: own rejection/));

const FILE_STEP = `
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { defineStep, planChange, z } from "pulumi-runbooks/sdk";
export const files = defineStep({
  name: "files",
  isStandalone: true,
  schema: z.object({ path: z.string(), text: z.string() }),
  observe: ({ path }) => (existsSync(path) ? readFileSync(path, "utf8") : ""),
  plan: ({ path, text }, current) =>
    current === text ? [] : planChange({ verb: "write", object: "the file", reason: "new text", change: { text } }),
  undo: (_args, current) =>
    current ? planChange({ verb: "delete", object: "the text " + current, reason: "removed", change: { text: "" } }) : [],
  getSubject: ({ path }) => path,
  apply: ({ text }, _signal, { path }) => writeFileSync(path, text),
});`;

test("an inline program runs a user's step, within the plan of an earlier preview", async () => {
  const project = createProject({});
  writeFileSync(join(project.directory, "files.ts"), FILE_STEP);
  const outcomes = await runScript(
    async ({ createStack, previewStack, updateStack, getFailure, defineComponent, loadModule, fs, directory }) => {
      const File = defineComponent((await loadModule("./files.ts")).files);
      const args = { path: `${directory}/greeting`, text: "reviewed" };
      const projectSettings = { name: "inline", runtime: "nodejs", main: directory };
      const stack = await createStack("test", async () => void new File("greeting", args), {}, { projectSettings });
      const { plan } = await previewStack(stack);
      args.text = "edited";
      const rejected = [await getFailure(updateStack(stack, { plan })), fs.existsSync(args.path)];
      args.text = "reviewed";
      return [...rejected, (await updateStack(stack, { plan })).status, fs.readFileSync(args.path, "utf8")];
    },
    { project },
  );
  expect(outcomes).toEqual([["failed", "plan/not-approved"], false, "changed", "reviewed"]);
});

test("a destroy plans the stored config, and makes no change that arises after its check", async () => {
  const project = createProject({});
  writeFileSync(join(project.directory, "files.ts"), FILE_STEP);
  const outcomes = await runScript(
    async ({ createStack, updateStack, destroyStack, getFailure, defineComponent, loadModule, fs, directory }) => {
      const File = defineComponent((await loadModule("./files.ts")).files);
      const path = `${directory}/stored`;
      const args = { path, text: "reviewed" };
      const projectSettings = { name: "inline", runtime: "nodejs", main: directory };
      const program = async () => {
        const { outputs } = new File("greeting", args);
        // The preview of a destroy does not know these arguments.
        new File(
          "dependent",
          outputs.apply(() => ({ path: `${directory}/dependent`, text: "derived" })),
        );
      };
      const stack = await createStack("test", program, {}, { projectSettings });
      await updateStack(stack);
      args.path = `${directory}/edited`;
      let phaseCount = 0;
      // The second phase is the check.
      stack.workspace.postCommandCallback = async () => void (++phaseCount === 2 && fs.writeFileSync(path, "later"));
      const failure = await getFailure(destroyStack(stack, { approve: () => true }));
      const texts = [path, `${directory}/dependent`].map((file) => fs.readFileSync(file, "utf8"));
      const { plan } = await destroyStack(stack, { approve: () => true });
      return [failure, texts, plan.text, fs.readFileSync(path, "utf8")];
    },
    { project },
  );
  const failure = expect.arrayContaining(["failed", "plan/not-approved"]);
  expect(outcomes).toEqual([failure, ["later", ""], expect.stringContaining("the text later"), ""]);
});
