// The application behind every test Service. The request selects the behavior.
import { setTimeout as sleep } from "node:timers/promises";

/** The response header that names the Service, so that a response without a body identifies it too. */
export const ECHO_HEADER = "x-echo-service";

export interface UpstreamRequest {
  /** `http`, `https`, `h2c`, `h2` or `fastcgi`. */
  protocol: string;
  method: string;
  /** The request target, with the query. */
  path: string;
  /** Names are in lower case. Repeated headers are joined with a comma. */
  headers: Record<string, string>;
  bodyLength: number;
}

export interface Echo extends UpstreamRequest {
  service: string;
  replica: number;
}

export interface UpstreamResponse {
  status: number;
  headers: Record<string, string | string[]>;
  body: string;
}

/**
 * Responds with `echo` as JSON. A path that ends in `/sleep/N` delays the response by N seconds. The request headers
 * `X-Echo-Status` and `X-Echo-Headers` (a JSON object) set the response's status and headers.
 */
export async function buildEchoResponse(echo: Echo): Promise<UpstreamResponse> {
  const delaySeconds = /\/sleep\/([\d.]+)$/.exec(echo.path)?.[1];
  if (delaySeconds) await sleep(Number(delaySeconds) * 1000, undefined, { ref: false });
  return {
    status: Number(echo.headers["x-echo-status"] ?? 200),
    headers: {
      "content-type": "application/json",
      [ECHO_HEADER]: echo.service,
      ...parseHeaders(echo, "x-echo-headers"),
    },
    body: JSON.stringify(echo),
  };
}

/**
 * Responds as an authentication service: 200 for `X-Token: valid`, the status N for `X-Token: N`, and otherwise 401. The request
 * header `X-Auth-Headers` (a JSON object) sets further response headers.
 */
export function buildAuthResponse(echo: Echo): UpstreamResponse {
  const token = echo.headers["x-token"] ?? "";
  const status = token === "valid" ? 200 : Number(/^[2-5]\d\d$/.exec(token)?.[0] ?? 401);
  const headersByStatus: Record<number, Record<string, string>> = {
    200: { "x-auth-user": "alice" },
    302: { location: "https://login.example.com/" },
    401: { "www-authenticate": 'Bearer realm="test"' },
  };
  return { status, headers: { ...headersByStatus[status], ...parseHeaders(echo, "x-auth-headers") }, body: "" };
}

function parseHeaders(echo: Echo, name: string): UpstreamResponse["headers"] {
  return JSON.parse(echo.headers[name] ?? "{}") as UpstreamResponse["headers"];
}
