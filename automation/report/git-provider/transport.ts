// The HTTP layer under Octokit and Gitbeaker. Their own retry logic ignores the server's clock and has no deadline.
import { setTimeout as delay } from "node:timers/promises";
import { createError, getErrorMessage, RunbookError, throwError } from "../../../lib/diagnostics.ts";
import { fetchWithProxy } from "../../../lib/fetch.ts";
import { parseJson } from "../../../lib/json.ts";
import { toSingleLine } from "../../../lib/text.ts";
import type { PullRequest } from "./api.ts";

/** Resolves to a successful JSON response, or throws a `RunbookError`. */
export type Transport = (url: string, request: { method?: string; body?: RequestInit["body"] }) => Promise<Response>;

/** GitHub's documented delay after a secondary rate limit without a `Retry-After` header. */
const DEFAULT_RETRY_DELAY_MS = 60_000;
const REQUEST_TIMEOUT_MS = 30_000;
const PAGINATION_HEADERS = ["link", "x-next-page"];
const JSON_HEADERS = { accept: "application/json", "content-type": "application/json" };

const HINTS_BY_STATUS: Record<number, string> = {
  401: "Renew the token.",
  403: "Allow the token to write to pull requests (GitHub), or give it the scope api (GitLab). A fork's run has neither.",
  404: "Check --repository, --number and --api-url, and that the token can read the repository.",
};

export class GitRequestError extends RunbookError {
  /** Undefined if no response arrived. */
  readonly status: number | undefined;
  readonly isTransient: boolean;

  constructor(message: string, status?: number) {
    const isTransient = status === undefined || status >= 500;
    super(
      isTransient
        ? createError("git/unavailable", message, "Check --api-url and the network path to it, or retry later.")
        : createError("git/rejected", message, HINTS_BY_STATUS[status] ?? "Check --api-url."),
    );
    this.status = status;
    this.isTransient = isTransient;
  }
}

/** No wait for a rate limit ends later than `timeoutMs` from now. */
export function createTransport({ apiUrl, token }: PullRequest, timeoutMs: number): Transport {
  const deadline = Date.now() + timeoutMs;
  const requestHeaders = { ...JSON_HEADERS, authorization: `Bearer ${token}`, "user-agent": "pulumi-runbooks" };
  let notBefore = 0;

  async function waitForRateLimit(): Promise<void> {
    const delayMs = notBefore - Date.now();
    if (delayMs <= 0) return;
    const message = `${apiUrl} rate limits the token for another ${Math.ceil(delayMs / 1000)} s.`;
    if (notBefore > deadline) throwError("git/rate-limited", message, "Retry later, or increase --timeout.");
    console.error(`${message} Waiting.`);
    await delay(delayMs);
  }

  async function sendRequest(url: string, request: RequestInit): Promise<{ response: Response; text: string }> {
    try {
      const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
      const response = await fetchWithProxy(url, { ...request, headers: requestHeaders, signal });
      return { response, text: await response.text() };
    } catch (error) {
      throw new GitRequestError(`${request.method} ${url} failed: ${getErrorMessage((error as Error).cause ?? error)}`);
    }
  }

  return async (url, { method = "GET", body }) => {
    // A rate-limited request had no effect, so even a write is safe to retry.
    for (let retryCount = 0; ; retryCount++) {
      await waitForRateLimit();
      const { response, text } = await sendRequest(url, { method, body });
      const { status, headers } = response;
      const delayMs = parseRetryDelayMs(headers);
      if (status === 429 || (status === 403 && (delayMs !== undefined || /rate limit/i.test(text)))) {
        const backoff = 2 ** retryCount;
        notBefore = Date.now() + Math.max(delayMs ?? DEFAULT_RETRY_DELAY_MS * backoff, 1000 * backoff);
        continue;
      }
      // The response that exhausts the quota also has rate limit headers.
      notBefore = Date.now() + (delayMs ?? 0);
      if (status === 204) return new Response(null, { status });
      const data = parseJson(text) as { message?: unknown } | null | undefined;
      const paginationHeaders = [...headers].filter(([name]) => PAGINATION_HEADERS.includes(name));
      if (status < 300 && data) return Response.json(data, { headers: paginationHeaders });
      const detail = data?.message ? toSingleLine(JSON.stringify(data.message)) : "not a response of the API";
      throw new GitRequestError(`${method} ${url} returned status ${status}: ${detail}`, status);
    }
  };
}

/** The delay that `headers` require before the next request, by the server's clock. */
function parseRetryDelayMs(headers: Headers): number | undefined {
  const getQuota = (name: string): string =>
    headers.get(`x-ratelimit-${name}`) ?? headers.get(`ratelimit-${name}`) ?? "";
  const serverTime = Date.parse(headers.get("date") ?? "") || Date.now();
  const retryAfter = headers.get("retry-after") ?? "";
  const delays = [
    /^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - serverTime,
    getQuota("remaining") === "0" ? parseInt(getQuota("reset")) * 1000 - serverTime : NaN,
  ].filter((delayMs) => !Number.isNaN(delayMs));
  return delays.length > 0 ? Math.max(0, ...delays) : undefined;
}
