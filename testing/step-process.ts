// The process that runs one operation of a user's step, so that a test can kill it and no module state survives.
import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import { appendFileSync, readFileSync } from "node:fs";
import { importSteps } from "../components/step-modules/import.ts";
import { throwError } from "../lib/diagnostics.ts";
import { openSession } from "../reconciler/session.ts";
import type { AnyStep } from "../reconciler/step.ts";
import type { StepDefinition } from "../sdk/types.ts";
import { resolveTestEntry } from "./entry.ts";
import type { RunMessage } from "./run-messages.ts";
import { runSteps, toFailureMessage } from "./run-steps.ts";
import { REQUEST_VARIABLE, type StepRequest, type StepSource } from "./step-request.ts";

type HttpEvent = { request: { method: string; path: string } };

const READ_METHODS = ["GET", "HEAD", "OPTIONS"];

async function main(request: StepRequest, sendMessage: (message: RunMessage) => void): Promise<void> {
  const { config, operation, kubeconfig, timeout } = request;
  const instrumentStep = createCrashPoints(request.applyPointIndex, sendMessage);
  const steps = await resolveTestEntry(await importStep(request.source), config);
  // The steps of an entry share one `args` object, which identifies the entry in a destroy.
  for (const { args } of steps) args.timeout = timeout;
  await runSteps(
    steps.map((declared) => ({ ...declared, step: instrumentStep(declared.step) })),
    {
      session: kubeconfig === undefined ? undefined : await openSession({ kubeconfig }),
      isPreview: operation === "preview",
      isDestroy: operation === "destroy",
      sendMessage,
    },
  );
}

async function importStep({ name, files }: StepSource): Promise<StepDefinition> {
  for (const file of files) {
    const step = (await importSteps(file)).find((candidate) => candidate.name === name);
    if (step) return step;
  }
  const message = `The step ${name} is not exported by ${files.join(" or ")}.`;
  throwError("step/not-importable", message, "Export the result of defineStep from its module.", name);
}

/** Returns a function that adds crash points to a step's `apply`: after each HTTP write in it, and after it returns. */
function createCrashPoints(
  crashIndex: number | undefined,
  sendMessage: (message: RunMessage) => void,
): (step: AnyStep) => AnyStep {
  let pointCount = 0;
  const reachPoint = (applyPoint: string): void => {
    sendMessage({ applyPoint });
    if (pointCount++ === crashIndex) killProcessGroup();
  };
  const applyScope = new AsyncLocalStorage<true>();
  const applyRequests = new WeakSet<object>();
  for (const channel of ["undici:request:create", "http.client.request.created"])
    subscribe(channel, (event) => applyScope.getStore() && applyRequests.add((event as HttpEvent).request));
  for (const channel of ["undici:request:headers", "http.client.response.finish"])
    subscribe(channel, (event) => {
      const { request } = event as HttpEvent;
      // The query may contain a credential.
      if (applyRequests.has(request) && !READ_METHODS.includes(request.method))
        reachPoint(`after ${request.method} ${request.path.split("?")[0]}`);
    });

  let applyCount = 0;
  const instrumentStep = (step: AnyStep): AnyStep => ({
    ...step,
    undo: step.undo && instrumentStep(step.undo),
    async apply(...inputs) {
      const name = `apply #${++applyCount}`;
      const result = await applyScope.run(true, () => step.apply?.(...inputs));
      reachPoint(`after ${name}`);
      return result;
    },
  });
  return instrumentStep;
}

/** This process leads its group, which includes the commands that the step has started. */
function killProcessGroup(): void {
  process.kill(-process.pid, "SIGKILL");
}

const stepRequest = JSON.parse(readFileSync(process.env[REQUEST_VARIABLE] ?? "", "utf8")) as StepRequest;
const appendMessage = (message: RunMessage): void =>
  appendFileSync(stepRequest.messageFile, `${JSON.stringify(message)}\n`);
// Standard input ends if the test's process exits.
process.stdin.on("end", killProcessGroup).resume();
void main(stepRequest, appendMessage).then(
  () => process.exit(0),
  (error: unknown) => {
    appendMessage(toFailureMessage(error));
    process.exit(1);
  },
);
