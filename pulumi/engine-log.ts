// The engine logs the output of the processes that it starts, and masks the secrets in it. The engine does not start the
// host process, so that process sends its output in Log requests.
import type { Writable } from "node:stream";
import { EngineClient } from "@pulumi/pulumi/proto/engine_grpc_pb.js";
import { LogRequest, LogSeverity } from "@pulumi/pulumi/proto/engine_pb.js";
import { endsWithFrame } from "./message-codec.ts";
import { grpc } from "./sdk-dependencies.ts";

export class EngineLog {
  readonly #address = Promise.withResolvers<string>();
  readonly #client = this.#address.promise.then(
    (address) => new EngineClient(address, grpc.credentials.createInsecure()),
  );
  /** The requests are sequential, because the engine handles concurrent requests in any order. */
  #lastRequest: Promise<unknown> = Promise.resolve();
  #unsentFrames: string[] | undefined;
  #isConnected = false;

  /** Lines are buffered until the first call. */
  connect(engineAddress: string): void {
    this.#isConnected = true;
    this.#address.resolve(engineAddress);
  }

  /** Redirects `stream` to the log, line by line, so that no secret is split between two requests. */
  captureStream(stream: Writable): void {
    const decoder = new TextDecoder();
    let partialLine = "";
    stream.write = (chunk: string | Uint8Array, ...args: unknown[]): boolean => {
      const lines = (partialLine + decoder.decode(Buffer.from(chunk), { stream: true })).split("\n");
      partialLine = lines.pop() ?? "";
      for (const line of lines) if (line.trim()) this.#sendLine(line);
      const callback = args.at(-1);
      if (typeof callback === "function") process.nextTick(callback);
      return true;
    };
  }

  /** Resolves when the engine has received all complete lines so far, or has exited. */
  async flush(): Promise<void> {
    if (this.#isConnected) await this.#lastRequest;
  }

  /** Consecutive lines with a frame share a request, because a step can report thousands of changes. */
  #sendLine(line: string): void {
    const hasFrame = endsWithFrame(line);
    if (hasFrame && this.#unsentFrames) return void this.#unsentFrames.push(line);
    const lines = [line];
    this.#unsentFrames = hasFrame ? lines : undefined;
    this.#lastRequest = this.#lastRequest.then(async () => {
      const client = await this.#client;
      if (this.#unsentFrames === lines) this.#unsentFrames = undefined;
      const request = new LogRequest().setSeverity(LogSeverity.INFO).setMessage(lines.join("\n"));
      await new Promise((resolve) => client.log(request, resolve));
    });
  }
}
