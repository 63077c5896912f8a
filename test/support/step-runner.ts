// Runs a stack's steps without the engine, in a process that tests can kill.
// The argument is { sections, isPreview, isDestroy } as JSON. Each line of standard output is a JSON message.
import { SECTIONS } from "../../components/registry.ts";
import { loadStackConfig } from "../../config/load.ts";
import { resolveSteps } from "../../config/steps.ts";
import { createError, RunbookError } from "../../lib/diagnostics.ts";
import { createRunId } from "../../pulumi/run-history.ts";
import { RunRecorder } from "../../reconciler/history/recorder.ts";
import { openSession } from "../../reconciler/session.ts";
import { runSteps, toFailureMessage } from "../../testing/run-steps.ts";

const {
  sections: { cluster, ...sections },
  isPreview,
  isDestroy,
} = JSON.parse(process.argv[2]);
const sendMessage = (message) => console.log(JSON.stringify(message));
if (process.env.FAKE_HOSTNAME) process.getBuiltinModule("node:os").hostname = () => process.env.FAKE_HOSTNAME;
const interrupt = new AbortController();
process.on("SIGINT", () =>
  interrupt.abort(new RunbookError(createError("run/interrupted", "The run was interrupted.", "Run up again."))),
);

const stack = process.env.STACK ?? "runbooks/test";
const recorder = new RunRecorder({ id: createRunId(), operation: isDestroy ? "destroy" : "up", stack });

async function main() {
  const session = cluster && (await openSession(cluster));
  const { entries, diagnostics: configErrors } = await loadStackConfig(SECTIONS, { sections });
  const { steps, diagnostics: stepErrors } = await resolveSteps(entries, stack, process.env.STACK_ID ?? "test-id");
  if (configErrors.length + stepErrors.length > 0) throw new RunbookError(...configErrors, ...stepErrors);
  await runSteps(steps, {
    session,
    expectedClusterId: cluster?.id,
    isPreview,
    isDestroy,
    skipApproval: Boolean(process.env.SKIP_APPROVAL),
    signal: interrupt.signal,
    createActionRecorder: (name) =>
      recorder.createActionRecorder(session, { name, isSecret: false, redact: (text) => text }),
    sendMessage,
  });
  await recorder.finish();
}

main().catch(async (error) => {
  await recorder.finish(error);
  sendMessage(toFailureMessage(error));
  process.exitCode = 1;
});
