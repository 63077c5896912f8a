// Sends the requests of a verification to one controller. It follows no redirect, and uses no proxy.
import http, { type IncomingHttpHeaders, type IncomingMessage } from "node:http";
import https from "node:https";
import { isIP } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import { createSecureContext, type TLSSocket } from "node:tls";
import { getErrorMessage } from "../../lib/diagnostics.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import type { Endpoint, Scheme } from "./address.ts";
import type { ConnectOptions } from "./endpoints.ts";
import type { RateLimit, VerificationRequest } from "./requests.ts";

interface ServedCertificate {
  fingerprint: string;
  matchesHost: boolean;
  isTrusted: boolean;
}

export interface ControllerResponse {
  /** 0 if there is an `error`. */
  status: number;
  /** The error code of a request that got no response. */
  error?: string;
  headers: IncomingHttpHeaders;
  /** At most `MAX_BODY_BYTES`. Undefined for a stream, and for a body that did not arrive in time. */
  body?: Buffer;
  certificate?: ServedCertificate;
}

export interface ClientOptions extends ConnectOptions {
  /** The maximum number of requests per second. */
  rate: number;
}

/** The connections for one host name. */
export interface HostSession extends Disposable {
  sendRequest(request: VerificationRequest): Promise<ControllerResponse>;
}

const MAX_BODY_BYTES = 256 * 1024;
const MAX_HEADER_BYTES = 256 * 1024;
const BODY_TIMEOUT_MS = 2000;
/** Lengthens the period of a route's limit, because the proxy's clock sees the requests with a jitter. */
const RATE_LIMIT_MARGIN = 1.1;
const STREAM_TYPE = /^(text\/event-stream|multipart\/x-mixed-replace)/i;

/** With these errors, the controller has ended the request on purpose, as nginx's `return 444` does. */
const REJECTION = /^(ECONNRESET|EPIPE|EPROTO|ERR_SSL_)/;
const MAX_CONSECUTIVE_FAILURES = 200;
const MAX_INITIAL_FAILURES = 4;

export function hasFailed({ error }: ControllerResponse): boolean {
  return error !== undefined && !REJECTION.test(error);
}

export class ControllerClient {
  readonly #endpoints: Map<Scheme, Endpoint>;
  readonly #options: ClientOptions;
  readonly #secureContext = createSecureContext();
  readonly #overallLimit: RateLimit;
  /** The start times of the latest requests that each limit counts. */
  readonly #startTimes = new Map<RateLimit, number[]>();
  requestCount = 0;
  responseCount = 0;
  #consecutiveFailureCount = 0;
  lastError: string | undefined;

  constructor(endpoints: Map<Scheme, Endpoint>, options: ClientOptions) {
    this.#endpoints = endpoints;
    this.#options = options;
    this.#overallLimit = { count: 1, periodMs: 1000 / options.rate };
  }

  /** Whether so many consecutive requests have failed that the controller is down, and not only one backend. */
  get hasFailed(): boolean {
    return this.#consecutiveFailureCount >= (this.responseCount > 0 ? MAX_CONSECUTIVE_FAILURES : MAX_INITIAL_FAILURES);
  }

  openSession(host: string): HostSession {
    const agents = {
      http: new http.Agent({ keepAlive: true }),
      // The certificate is compared instead of verified. A resumed session would have none.
      https: new https.Agent({
        keepAlive: true,
        maxCachedSessions: 0,
        rejectUnauthorized: false,
        secureContext: this.#secureContext,
        servername: isIP(host) ? "" : host,
      }),
    };
    const getCertificate = memoizeByIdentity((socket: TLSSocket) => readCertificate(socket, host));
    return {
      sendRequest: async (request) => {
        for (const limit of request.rateLimits) await this.#waitForLimit(limit, RATE_LIMIT_MARGIN);
        await this.#waitForLimit(this.#overallLimit, 1);
        const { scheme, method, path } = request;
        const headers = { host, "user-agent": "pulumi-runbooks-verify", accept: "*/*", ...request.headers };
        const options = { ...this.#endpoints.get(scheme), method, path, headers, agent: agents[scheme] };
        this.requestCount++;
        const response = await sendRequest(scheme, options, this.#options, getCertificate);
        this.#options.signal?.throwIfAborted();
        this.responseCount += response.error ? 0 : 1;
        this.#consecutiveFailureCount = hasFailed(response) ? this.#consecutiveFailureCount + 1 : 0;
        this.lastError = response.error ?? this.lastError;
        return response;
      },
      [Symbol.dispose]: () => Object.values(agents).forEach((agent) => agent.destroy()),
    };
  }

  /** A sliding window: a request starts one period after the request that is `limit.count` earlier. */
  async #waitForLimit(limit: RateLimit, margin: number): Promise<void> {
    const startTimes = this.#startTimes.getOrInsert(limit, []);
    const now = performance.now();
    const windowStart = startTimes.length >= limit.count ? startTimes.shift() : undefined;
    const startAt = Math.max(now, (windowStart ?? -Infinity) + limit.periodMs * margin);
    startTimes.push(startAt);
    if (startAt > now) await delay(startAt - now, undefined, { signal: this.#options.signal });
  }
}

function readCertificate(socket: TLSSocket, host: string): ServedCertificate | undefined {
  const certificate = socket.getPeerX509Certificate();
  if (!certificate) return undefined;
  const matchesHost = certificate.checkHost(host) !== undefined;
  return { fingerprint: certificate.fingerprint256, matchesHost, isTrusted: socket.authorized };
}

function sendRequest(
  scheme: Scheme,
  options: http.RequestOptions,
  { timeoutMs, signal }: ConnectOptions,
  getCertificate: (socket: TLSSocket) => ServedCertificate | undefined,
): Promise<ControllerResponse> {
  const { promise, resolve } = Promise.withResolvers<ControllerResponse>();
  const request = (scheme === "https" ? https : http).request({ ...options, signal, maxHeaderSize: MAX_HEADER_BYTES });
  let hasResponse = false;
  const fail = (error: string): void => {
    if (!hasResponse) resolve({ status: 0, error, headers: {} });
    request.destroy();
  };
  const timer = setTimeout(fail, timeoutMs, "ETIMEDOUT");
  request.on("error", (error: NodeJS.ErrnoException) => fail(error.code ?? getErrorMessage(error)));
  request.on("response", (response) => {
    hasResponse = true;
    const { statusCode: status = 0, headers } = response;
    const certificate = scheme === "https" ? getCertificate(response.socket as TLSSocket) : undefined;
    resolve(readBody(response).then((body) => ({ status, headers, body, certificate })));
  });
  request.end();
  return promise.finally(() => clearTimeout(timer));
}

async function readBody(response: IncomingMessage): Promise<Buffer | undefined> {
  if (STREAM_TYPE.test(response.headers["content-type"] ?? "")) return void response.destroy();
  const timer = setTimeout(() => response.destroy(), BODY_TIMEOUT_MS);
  const chunks: Buffer[] = [];
  let byteCount = 0;
  response.on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    byteCount += chunk.length;
    if (byteCount >= MAX_BODY_BYTES) response.destroy();
  });
  await new Promise((resolve) => response.on("error", () => {}).on("close", resolve));
  clearTimeout(timer);
  const isUsable = response.readableEnded || byteCount >= MAX_BODY_BYTES;
  return isUsable ? Buffer.concat(chunks, Math.min(byteCount, MAX_BODY_BYTES)) : undefined;
}
