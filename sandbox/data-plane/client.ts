// An HTTP/1.1 client that sends the request target byte for byte. `fetch` and `URL` would normalize it.
import { type IncomingMessage, request as requestHttp } from "node:http";
import { request as requestHttps } from "node:https";
import { isIP } from "node:net";
import { text } from "node:stream/consumers";
import type { TLSSocket } from "node:tls";
import type { KeyPair } from "../tls.ts";
import type { DataPlane } from "./data-plane.ts";
import { type Echo, ECHO_HEADER } from "./echo.ts";

const RESPONSE_TIMEOUT_MS = 15_000;
/** For a request that announces a body and does not send it. A proxy that accepts the length never responds. */
const REJECTION_TIMEOUT_MS = 3_000;
const EARLY_RESPONSE_TIMEOUT_MS = 200;
const MAX_IMMEDIATE_BODY_LENGTH = 2 ** 16;

export interface RawRequest {
  /** Selects the listener, the Host header and the SNI name. The connection always goes to the data plane. */
  url: string;
  method?: string;
  headers?: Record<string, string | string[]>;
  bodyLength?: number;
  /** The client's address, in 127.0.0.0/8. */
  sourceAddress?: string;
  clientCertificate?: KeyPair;
}

export interface RawResponse {
  status: number;
  /** Names are in lower case. */
  headers: NodeJS.Dict<string[]>;
  body: string;
  /** The request that the upstream received, if an upstream's body came back. */
  echo?: Echo;
  /** The subject alternative names of the server's certificate. */
  certificateNames?: string;
}

export function splitUrl(url: string): { scheme: string; authority: string; target: string } {
  const [, scheme, authority, target] = /^(https?):\/\/([^/]*)(.*)$/s.exec(url) ?? [];
  if (!scheme || !authority) throw new Error(`url must start with http://HOST or https://HOST, but is "${url}".`);
  return { scheme, authority, target: target || "/" };
}

export async function sendRequest(
  { address, httpPort, httpsPort }: Pick<DataPlane, "address" | "httpPort" | "httpsPort">,
  { url, method = "GET", headers, bodyLength, sourceAddress, clientCertificate }: RawRequest,
): Promise<RawResponse> {
  const { scheme, authority, target } = splitUrl(url);
  const hostname = authority.replace(/\.?(:\d+)?$/, "");
  const request = (scheme === "https" ? requestHttps : requestHttp)({
    host: address,
    port: scheme === "https" ? httpsPort : httpPort,
    localAddress: sourceAddress,
    method,
    path: target,
    headers: { Host: authority, ...headers },
    servername: isIP(hostname) ? "" : hostname,
    rejectUnauthorized: false,
    agent: false,
    signal: AbortSignal.timeout(
      headers?.["Content-Length"] && !bodyLength ? REJECTION_TIMEOUT_MS : RESPONSE_TIMEOUT_MS,
    ),
    ...clientCertificate,
  });
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request.on("response", resolve).on("upgrade", resolve).on("error", reject);
    const body = bodyLength === undefined ? undefined : Buffer.alloc(bodyLength, "x");
    if (!body || body.length <= MAX_IMMEDIATE_BODY_LENGTH) return void request.end(body);
    // A proxy that responds early can reset the connection, and the failed write would discard its response.
    if (!request.hasHeader("transfer-encoding")) request.setHeader("content-length", body.length);
    request.flushHeaders();
    let hasResponse = false;
    request.on("response", () => (hasResponse = true));
    // After a stall of the event loop, the timer fires before the socket is polled.
    setTimeout(() => setImmediate(() => hasResponse || request.end(body)), EARLY_RESPONSE_TIMEOUT_MS);
  });
  const certificateNames = (response.socket as Partial<TLSSocket>).getPeerCertificate?.().subjectaltname;
  const body = response.statusCode === 101 ? "" : await text(response);
  response.socket?.destroy();
  const hasEcho = ECHO_HEADER in response.headers && body.startsWith("{");
  const echo = hasEcho ? (JSON.parse(body) as Echo) : undefined;
  return { status: response.statusCode ?? 0, headers: response.headersDistinct, body, echo, certificateNames };
}
