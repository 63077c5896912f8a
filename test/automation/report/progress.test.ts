import { stripVTControlCharacters } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { ProgressReporter } from "../../../automation/report/progress.ts";
import { Terminal } from "../../../automation/report/terminal.ts";
import { createWarning } from "../../../lib/diagnostics.ts";

const STEP = "absent.old";

/** Starts the resource `STEP`, whose plan deletes Job shop/old. */
function startReporter({ isTTY = false, ...options } = {}) {
  vi.useFakeTimers();
  vi.stubEnv("TERM", "xterm");
  let output = "";
  const stream = { isTTY, columns: 100, rows: 40, write: (text) => (output += text) };
  vi.spyOn(process, "stdout", "get").mockReturnValueOnce(stream);
  const terminal = new Terminal({});
  const reporter = new ProgressReporter(terminal, options);
  onTestFinished(() => void vi.useRealTimers().unstubAllEnvs().restoreAllMocks());
  const sendProgressEvent = (event) => reporter.handleEvent({ type: "progress", step: STEP, event });
  const actions = [{ verb: "delete", object: "Job shop/old", reason: "planned" }];
  reporter.handleEvent({ type: "plan", text: "the plan", steps: [{ actions }] });
  reporter.handleEvent({ type: "resourceStarted", name: STEP });
  return {
    reporter,
    terminal,
    apply: (verb, object, reason = "the reason") => sendProgressEvent({ type: "applied", verb, object, reason }),
    wait: (...states) =>
      sendProgressEvent({ type: "waiting", waits: states.map((state) => ({ object: "Pod shop/web", state })) }),
    getLines: () => stripVTControlCharacters(output).split("\n").filter(Boolean),
  };
}

test("each change is printed once, with a reason only if it is destructive and unplanned, and is counted in the summary", () => {
  const { reporter, apply, getLines } = startReporter();
  apply("delete", "Job shop/old");
  apply("sync", "Application argocd/shop");
  apply("remind", "Application argocd/shop");
  apply("sync", "Application argocd/shop", "a retry");
  apply("delete", "Job shop/new");
  reporter.printSummary();
  expect(getLines()).toEqual([
    "the plan",
    "absent.old: delete Job shop/old",
    "absent.old: sync Application argocd/shop",
    "absent.old: delete Job shop/new (the reason)",
    "Applied 3 changes: 2 delete, 1 sync.",
  ]);
});

test("an override that is applied again after its restore is printed again", () => {
  const { apply, getLines } = startReporter({ suppress: "plan" });
  for (const verb of ["hold", "hold", "restore", "hold"]) apply(verb, "Deployment shop/web");
  expect(getLines().map((line) => line.split(" ")[1])).toEqual(["hold", "restore", "hold"]);
});

test("a log has a step's first wait, and a later wait only if the step stalls and the line is new", () => {
  const { reporter, apply, wait, getLines } = startReporter({ suppress: "plan", prefix: "dev | " });
  wait("first", "other");
  wait("superseded by a change");
  apply("delete", "Job shop/old");
  vi.advanceTimersByTime(60_000);
  for (let round = 0; round < 3; round++) {
    wait("transient");
    wait("stalled");
    vi.advanceTimersByTime(5000);
  }
  wait("superseded by the end");
  reporter.handleEvent({ type: "resourceFinished", name: STEP, status: "succeeded" });
  vi.advanceTimersByTime(60_000);
  expect(getLines()).toEqual([
    "dev | absent.old: waiting for Pod shop/web: first; and 1 more",
    "dev | absent.old: delete Job shop/old",
    "dev | absent.old: waiting for Pod shop/web: stalled",
    "dev | absent.old: done after 75.0 s",
  ]);
});

test("a TTY shows a wait only in the status line, which is removed at the end", () => {
  const { reporter, terminal, wait, getLines } = startReporter({ isTTY: true });
  wait("Pending");
  expect(getLines().at(-1)).toMatch(/\[0\.0 s] absent.old: waiting for Pod shop\/web: Pending$/);
  vi.advanceTimersByTime(6000);
  expect(getLines().filter((line) => line.startsWith(STEP))).toEqual([]);
  reporter[Symbol.dispose]();
  expect([terminal.statusRenderers.size, vi.getTimerCount()]).toEqual([0, 0]);
});

test("a warning shows its code and hint, and no control character", () => {
  const { reporter, getLines } = startReporter({ suppress: "plan" });
  reporter.handleEvent({ type: "diagnostic", diagnostic: createWarning("api/slow", "A\u0007B.", "Retry.") });
  reporter.handleEvent({ type: "diagnostic", diagnostic: createWarning("plan/unchecked", "A dry run.") });
  expect(getLines()).toEqual([
    "Warning: A B. [api/slow]",
    "  Next: Retry.",
    "Not checked: A dry run. [plan/unchecked]",
  ]);
});
