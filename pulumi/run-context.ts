import { readFileSync } from "node:fs";
import { type Diagnostic, formatDiagnostics, RunbookError } from "../lib/diagnostics.ts";
import { parseJson } from "../lib/json.ts";
import { getEnvironment } from "../lib/process-scope.ts";
import { formatProgressEvent } from "../reconciler/format.ts";
import { encodeMessage, escapeText } from "./message-codec.ts";
import {
  type Message,
  PROTOCOL_MISMATCH_ERROR,
  REQUEST_FILE_VARIABLE,
  requestSchema,
  type RunRequest,
} from "./protocol.ts";
import { Redactor } from "./redaction.ts";

/** The state of one run in the program or in the provider: the CLI's request, and the secrets to redact. */
export class RunContext {
  /** Empty under bare Pulumi. */
  readonly request: RunRequest;
  readonly redactor = new Redactor();
  readonly isStartedByCli: boolean;

  constructor(requestFile = getEnvironment()[REQUEST_FILE_VARIABLE]) {
    this.isStartedByCli = Boolean(requestFile);
    this.request = requestFile ? readRequest(requestFile) : {};
  }

  /**
   * A step may run Pulumi on another stack, which must get neither this run's request nor its deferred checkpoints. The
   * program in the host process has its own copy of the environment.
   */
  hideFromChildProcesses(): void {
    if (!this.isStartedByCli) return;
    for (const name of [REQUEST_FILE_VARIABLE, "PULUMI_SKIP_CHECKPOINTS"]) Reflect.deleteProperty(process.env, name);
  }

  /** The redacted form of `message` for the engine's log: readable text, followed by a frame if the CLI reads the log. */
  serialize(message: Message): string {
    const redact = (text: string): string => this.redactor.redact(text);
    const text = redact(formatMessage(message));
    return this.isStartedByCli ? `${escapeText(text)}\n${encodeMessage(message, redact)}` : text;
  }

  serializeDiagnostics(diagnostics: Diagnostic[]): string {
    return this.serialize({ type: "diagnostics", diagnostics });
  }
}

function readRequest(path: string): RunRequest {
  const { data } = requestSchema.safeParse(parseJson(readFileSync(path, "utf8")));
  if (!data) throw new RunbookError(PROTOCOL_MISMATCH_ERROR);
  return data;
}

function formatMessage(message: Message): string {
  switch (message.type) {
    case "plan":
      return message.text;
    case "progress":
      return `${message.step}: ${formatProgressEvent(message.event)}`;
    case "writeAhead":
      return `Checkpoints are deferred: ${message.code}.`;
    case "diagnostics":
      return formatDiagnostics(message.diagnostics);
  }
}
