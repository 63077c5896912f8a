#!/usr/bin/env node
// The entry point of the `runbook` command.
import { RunbookError } from "../lib/diagnostics.ts";

// An unhandled write error would end the process in the middle of a change. A closed pipe, as in `runbook up | head -1`,
// only discards the output. Any other error, such as a full disk, also fails the command once it has finished.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", () => {});
  stream.once("error", (error: NodeJS.ErrnoException) => {
    if (error.code === "EPIPE") return;
    if (stream === process.stdout) console.error(`Could not write to standard output: ${error.message}.`);
    process.on("exit", () => (process.exitCode ||= 1));
  });
}

// The compile cache applies only to the modules that load after it is enabled.
void import("./cli/program.ts").then(async ({ createProgram }) => {
  const program = createProgram(process.argv[2]);
  await program.parseAsync().catch(async (error: unknown) => {
    if (!(error instanceof RunbookError)) throw error;
    const { message, diagnostics } = error;
    console.error(message);
    process.exitCode = 1;
    for (const command of program.commands.flatMap((command) => [command, ...command.commands])) {
      const { json, markdown, stack } = command.opts<{ json?: boolean; markdown?: boolean; stack?: string[] }>();
      if (json) console.log(JSON.stringify({ result: "failed", errors: [message], diagnostics }));
      // Without a report, the pull request would keep showing the previous report.
      if (markdown) process.stdout.write((await import("./report/markdown.ts")).renderFailure(diagnostics, stack));
    }
  });
});
