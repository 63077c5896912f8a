import { createLogUpdate } from "log-update";

const REDRAW_INTERVAL_MS = 200;

/** Prints lines to a stream. On a TTY, it also keeps status lines below them. */
export class Terminal {
  /** Every redraw calls these functions for the status lines. */
  readonly statusRenderers = new Set<() => string[]>();
  /** Undefined if the stream is not a TTY. */
  readonly columns: number | undefined;
  readonly hasStatusLines: boolean;
  readonly #stream: NodeJS.WriteStream;
  readonly #logUpdate: ReturnType<typeof createLogUpdate> | undefined;
  #redrawTimer: NodeJS.Timeout | undefined;

  /** `--json` and `--markdown` reserve standard output for the result. */
  constructor({ json, markdown }: { json?: boolean; markdown?: boolean }) {
    this.#stream = json || markdown ? process.stderr : process.stdout;
    this.columns = this.#stream.columns || undefined;
    this.hasStatusLines = this.#stream.isTTY && process.env.TERM !== "dumb";
    if (this.hasStatusLines) this.#logUpdate = createLogUpdate(this.#stream, { showCursor: true });
  }

  /** Prepends `prefix` to each line of `text`. */
  print(text: string, prefix = ""): void {
    this.#logUpdate?.clear();
    this.#stream.write(`${prefix}${text.replaceAll("\n", `\n${prefix}`)}\n`);
    this.redraw();
  }

  redraw(): void {
    clearTimeout(this.#redrawTimer);
    if (!this.#logUpdate) return;
    const lines = [...this.statusRenderers].flatMap((render) => render());
    if (lines.length === 0) return this.#logUpdate.clear();
    this.#logUpdate(lines.join("\n"));
    this.#redrawTimer = setTimeout(() => this.redraw(), REDRAW_INTERVAL_MS).unref();
  }
}

/** `startedAt` is a value of `performance.now()`. The default is the start of the process. */
export function formatElapsed(startedAt = 0): string {
  return `${((performance.now() - startedAt) / 1000).toFixed(1)} s`;
}
