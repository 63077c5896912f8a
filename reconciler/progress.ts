import type { PlannedChange } from "./change.ts";
import type { Wait } from "./plan.ts";

/** A report of a running step. An event is plain JSON, so that it can cross a process boundary. */
export type ProgressEvent =
  | ({ type: "applied" } & Pick<PlannedChange, "verb" | "object" | "reason">)
  | { type: "waiting"; waits: Pick<Wait, "object" | "state">[] }
  | { type: "summary"; message: string };

export type ProgressListener = (event: ProgressEvent) => void;
