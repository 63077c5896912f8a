// Converts an exception of a step's function to a diagnostic with the stack frames of that step.
import { inspect } from "node:util";
import { createError, getErrorMessage, RunbookError } from "../lib/diagnostics.ts";
import { InvalidResultError } from "./invalid-result.ts";
import { createFieldRedactor, type SecretOptions } from "./secrets.ts";

const MAX_FRAME_COUNT = 10;
const MAX_CAUSE_COUNT = 3;
/** The directory of this module: `sdk` in the sources, and `dist/chunks` in the bundle. */
const OWN_DIRECTORY = import.meta.dirname.replace(/[/\\]chunks$/, "");
const RUNTIME_FRAME = /\bnode:|\(<anonymous>\)$|\(index \d+\)$|[/\\]@pulumi[/\\]pulumi[/\\]/;

export function toStepError(
  error: unknown,
  section: SecretOptions & { name: string },
  functionName: string,
  entry: string,
  args: unknown,
): RunbookError {
  const redactFields = createFieldRedactor(section, args);
  if (error instanceof RunbookError)
    return section.secretKeys && error.constructor === RunbookError
      ? new RunbookError(...error.diagnostics.map(redactFields))
      : error;
  const subject = `The ${functionName}${functionName === "schema" ? "" : " function"} of ${entry}`;
  const hint = `Correct the step ${section.name}`;
  const diagnostic =
    error instanceof InvalidResultError
      ? createError("step/invalid-result", `${subject} returned an invalid result: ${error.message}`, `${hint}.`, entry)
      : createError(
          "step/exception",
          `${subject} threw ${describeException(error)}`,
          `${hint} or the system that it calls, then run again.`,
          entry,
        );
  return new RunbookError(redactFields(diagnostic));
}

/** The name and message of `error` and of its causes, each with the stack frames outside this package. */
export function describeException(error: unknown, depth = 0): string {
  if (!Error.isError(error) && !(error instanceof Error)) return inspect(error, { depth: 0 });
  const lines = [`${error.name}: ${getErrorMessage(error)}`, ...listStepFrames(error.stack ?? "")];
  if (error.cause !== undefined && depth < MAX_CAUSE_COUNT)
    lines.push(`  Caused by ${describeException(error.cause, depth + 1)}`);
  return lines.join("\n");
}

/** Omits the frames of Node and of this package, and every frame below the call of the step's function. */
function listStepFrames(stack: string): string[] {
  const frames = stack.split("\n").filter((line) => /^\s+at /.test(line) && !RUNTIME_FRAME.test(line));
  const isOwnFrame = (frame: string): boolean => frame.includes(`${OWN_DIRECTORY}/`);
  const startIndex = frames.findIndex((frame) => !isOwnFrame(frame));
  // An exception of a built-in section has only frames of this package.
  if (startIndex < 0) return frames.slice(0, MAX_FRAME_COUNT);
  const endIndex = frames.findIndex((frame, index) => index > startIndex && isOwnFrame(frame));
  return frames.slice(startIndex, endIndex < 0 ? undefined : endIndex).slice(0, MAX_FRAME_COUNT);
}
