// The client of the `exec` subresource. The first byte of each WebSocket message is the number of its channel.
import { addAbortListener } from "node:events";
import type { IncomingMessage } from "node:http";
import type { RequestOptions } from "node:https";
import { text } from "node:stream/consumers";
import { type ClientOptions, WebSocket } from "ws";
import { getErrorMessage } from "../lib/diagnostics.ts";
import { parseJson } from "../lib/json.ts";
import { ApiError, NO_RESPONSE } from "./api-error.ts";

export interface ExecRequest {
  container: string;
  /** Part of the URL, and therefore of the API server's audit log. */
  command: string[];
  /** The stream stays open after this text, so the command must not wait for its end. */
  stdin?: string;
  /** Receives standard output and standard error. */
  onOutput: (chunk: Buffer) => void;
}

export interface ExecResult {
  /** Undefined if the outcome is unknown. */
  exitCode?: number;
  /** The reason that `exitCode` is undefined. */
  error?: string;
}

interface Status {
  status?: string;
  message?: string;
  details?: { causes?: { reason?: string; message?: string }[] };
}

/** Every supported server has version 4. Version 5 adds only the closing of standard input. */
const PROTOCOL = "v4.channel.k8s.io";
const CHANNELS = { stdin: 0, stdout: 1, stderr: 2, status: 3 };
const HANDSHAKE_TIMEOUT_MS = 30_000;
/** Keeps a load balancer from closing the connection of a command without output. */
const PING_INTERVAL_MS = 5000;
/** A container runtime reports a missing executable as an internal error, without an exit code. */
const START_FAILURE = /executable file .*not found|unable to start container process/;
const COMMAND_NOT_FOUND = 127;

/** `object` is the display name of the pod. */
export async function execOverWebSocket(
  url: string,
  options: RequestOptions,
  object: string,
  { container, command, stdin, onOutput }: ExecRequest,
  signal: AbortSignal,
): Promise<ExecResult> {
  signal.throwIfAborted();
  const search = new URLSearchParams({ container, stdin: String(stdin !== undefined), stdout: "true", stderr: "true" });
  for (const argument of command) search.append("command", argument);
  const socket = new WebSocket(`${url}?${search}`, PROTOCOL, {
    ...(options as ClientOptions),
    headers: { ...(options.headers as ClientOptions["headers"]), "user-agent": "pulumi-runbooks" },
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    perMessageDeflate: false,
  });
  const { promise, resolve, reject } = Promise.withResolvers<ExecResult>();
  const abortListener = addAbortListener(signal, () => reject(signal.reason));
  const rejectRequest = (status: number, reason: string): void =>
    reject(new ApiError(`run a command in ${object}`, status, reason, 0, object));
  const statusChunks: Buffer[] = [];
  let pingTimer: NodeJS.Timeout | undefined;
  let isOpen = false;
  let connectionError = "the connection closed before the command ended";

  socket.on("unexpected-response", (_, response: IncomingMessage) => {
    const status = response.statusCode ?? NO_RESPONSE;
    void text(response)
      .catch(() => "")
      .then((body) => rejectRequest(status, (parseJson(body) as Status)?.message ?? (body || `status ${status}`)));
  });
  socket.on("open", () => {
    isOpen = true;
    pingTimer = setInterval(() => socket.ping(), PING_INTERVAL_MS);
    if (stdin !== undefined) socket.send(Buffer.concat([Buffer.of(CHANNELS.stdin), Buffer.from(stdin)]));
  });
  socket.on("message", (data: Buffer) => {
    if (data[0] === CHANNELS.status) statusChunks.push(data.subarray(1));
    else onOutput(data.subarray(1));
  });
  socket.on("error", (error: NodeJS.ErrnoException) => {
    connectionError = getErrorMessage(error);
    // Without a response to the handshake, only a command that does not wait for `stdin` may have started.
    const isUnreachable = error.syscall === "connect" || error.syscall === "getaddrinfo";
    if (!isOpen && (stdin !== undefined || isUnreachable)) rejectRequest(NO_RESPONSE, connectionError);
  });
  socket.on("close", () => {
    const status = parseJson(Buffer.concat(statusChunks).toString()) as Status | undefined;
    if (status?.message && START_FAILURE.test(status.message)) onOutput(Buffer.from(status.message));
    resolve(status ? toExecResult(status) : { error: connectionError });
  });
  return promise.finally(() => {
    abortListener[Symbol.dispose]();
    clearInterval(pingTimer);
    socket.terminate();
  });
}

function toExecResult({ status, message = "", details }: Status): ExecResult {
  if (status === "Success") return { exitCode: 0 };
  const cause = details?.causes?.find(({ reason }) => reason === "ExitCode");
  if (cause) return { exitCode: Number(cause.message) };
  return START_FAILURE.test(message) ? { exitCode: COMMAND_NOT_FOUND } : { error: message };
}
