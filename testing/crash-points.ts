// The requests to the API server at which a fault test kills a run.
import type { Exchange } from "./proxy.ts";

/** Just before or just after the API server accepts the `nth` request named `requestName`. */
export interface CrashPoint {
  requestName: string;
  nth: number;
  when: "before" | "after";
}

export interface CrashInjector {
  hasCrashed: boolean;
  interceptor(exchange: Exchange, run: { killTree(): void }): Promise<void>;
}

/** Replaces a trailing UID, which differs between runs. */
function normalizeUid(requestName: string): string {
  return requestName.replace(/-[\da-f-]{36}$/, "-UID");
}

function isAccepted(status: number | undefined): boolean {
  return status !== undefined && status < 300;
}

/** The crash points of a run with these requests. A run without writes is killed after each distinct read. */
export function listCrashPoints({ writes, reads }: Record<"writes" | "reads", Exchange[]>): CrashPoint[] {
  const listAcceptedNames = (exchanges: Exchange[]): string[] =>
    exchanges
      .filter(({ status }) => isAccepted(status))
      .map(({ requestName }) => normalizeUid(requestName))
      // Concurrent requests arrive in any order, but a seed must always select the same requests.
      .toSorted();
  if (writes.length === 0)
    return [...new Set(listAcceptedNames(reads))].map((requestName) => ({ requestName, nth: 1, when: "after" }));
  // The number of Lease renewals depends on timing.
  const requestNames = listAcceptedNames(writes).filter((requestName) => !requestName.startsWith("patch leases/"));
  return [...Map.groupBy(requestNames, String).values()].flatMap((group) =>
    group.flatMap((requestName, index) =>
      (["before", "after"] as const).map((when) => ({ requestName, nth: index + 1, when })),
    ),
  );
}

export function formatCrashPoint({ when, requestName, nth }: CrashPoint): string {
  return `${when} ${requestName} #${nth}`;
}

/** Returns a proxy interceptor that kills the run at the crash point. */
export function createCrashInjector({ requestName, nth, when }: CrashPoint): CrashInjector {
  let acceptedCount = 0;
  const crash: CrashInjector = {
    hasCrashed: false,
    async interceptor(exchange, run) {
      if (crash.hasCrashed) return exchange.dropConnection();
      if (normalizeUid(exchange.requestName) !== requestName) return;
      const isDue = when === "before" && acceptedCount === nth - 1;
      if (!isDue && !(isAccepted((await exchange.forward())?.statusCode) && ++acceptedCount === nth)) return;
      crash.hasCrashed = true;
      run.killTree();
      exchange.dropConnection();
    },
  };
  return crash;
}
