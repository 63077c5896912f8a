// A loopback proxy that adds latency to the API server, and records each request and each handshake.
import { writeFileSync } from "node:fs";
import { Agent, createServer as createHttpsServer, request as sendRequest } from "node:https";
import { createServer, type Socket } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import type { ControlPlane } from "../sandbox/control-plane.ts";
import { listenOnLoopback, LOOPBACK } from "../sandbox/processes.ts";

export interface Exchange {
  /** The method and the URL, or `HANDSHAKE`. */
  description: string;
  startedAt: number;
  /** For a watch, the arrival of the response's headers. */
  endedAt: number;
  responseBytes: number;
}

export interface RequestTrace extends Disposable {
  /** Returns the exchanges since the previous call. */
  takeExchanges(): Exchange[];
}

const HANDSHAKE = "HANDSHAKE";
/** One for TCP, and one for TLS 1.3. */
const HANDSHAKE_ROUND_TRIPS = 2;

/** Points the kubeconfig of the user `operator` at the proxy. `latencyMs` is the time of one round trip. */
export async function startRequestTrace(controlPlane: ControlPlane, latencyMs: number): Promise<RequestTrace> {
  const exchanges: Exchange[] = [];
  const recordExchange = (description: string): Exchange => {
    const exchange = { description, startedAt: performance.now(), endedAt: Infinity, responseBytes: 0 };
    exchanges.push(exchange);
    return exchange;
  };
  const agent = new Agent({ ca: controlPlane.tls.cert, keepAlive: true });
  const httpsServer = createHttpsServer({ ...controlPlane.tls, keepAliveTimeout: 90_000 }, (request, response) => {
    const { method, url: path, headers } = request;
    const exchange = recordExchange(`${method} ${path}`);
    const options = { host: LOOPBACK, port: controlPlane.ports.api, method, path, headers, agent };
    const forwarded = sendRequest(options, (upstream) => {
      upstream.on("error", () => response.destroy());
      setTimeout(() => {
        exchange.endedAt = performance.now();
        response.writeHead(upstream.statusCode ?? 502, upstream.headers).flushHeaders();
        upstream.on("data", (chunk: Buffer) => (exchange.responseBytes += chunk.length)).pipe(response);
      }, latencyMs);
    });
    response.on("close", () => response.writableFinished || forwarded.destroy());
    request.pipe(forwarded.on("error", () => response.destroy()));
  });
  const sockets = new Set<Socket>();
  const server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => {
    const exchange = recordExchange(HANDSHAKE);
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
    void delay(latencyMs * HANDSHAKE_ROUND_TRIPS).then(() => {
      exchange.endedAt = performance.now();
      httpsServer.emit("connection", socket);
    });
  });
  const kubeconfig = controlPlane.renderKubeconfig("operator", await listenOnLoopback(server));
  writeFileSync(controlPlane.getKubeconfigPath("operator"), kubeconfig);
  return {
    takeExchanges: () => exchanges.splice(0),
    [Symbol.dispose]() {
      server.close();
      for (const socket of sockets) socket.destroy();
      agent.destroy();
      writeFileSync(controlPlane.getKubeconfigPath("operator"), controlPlane.renderKubeconfig("operator"));
    },
  };
}

/** The longest sequence of `exchanges` in which each starts after the previous one has ended. */
export function findSerialExchanges(exchanges: Exchange[]): Exchange[] {
  const sequence: Exchange[] = [];
  for (const exchange of exchanges.filter(({ endedAt }) => endedAt < Infinity).sort((a, b) => a.endedAt - b.endedAt))
    if (exchange.startedAt >= (sequence.at(-1)?.endedAt ?? 0)) sequence.push(exchange);
  return sequence;
}

export function describeVolume(exchanges: Exchange[]): string {
  const megabytes = exchanges.reduce((sum, { responseBytes }) => sum + responseBytes, 0) / 1e6;
  const connectionCount = countHandshakes(exchanges);
  return `${exchanges.length - connectionCount} requests on ${connectionCount} connections, ${megabytes.toFixed(2)} MB`;
}

export function describeRoundTrips(exchanges: Exchange[]): string {
  const sequence = findSerialExchanges(exchanges);
  const handshakeCount = countHandshakes(sequence);
  const requestCount = sequence.length - handshakeCount;
  const roundTripCount = requestCount + handshakeCount * HANDSHAKE_ROUND_TRIPS;
  return `${roundTripCount} serial round trips: ${requestCount} requests and ${handshakeCount} handshakes`;
}

function countHandshakes(exchanges: Exchange[]): number {
  return exchanges.filter(({ description }) => description === HANDSHAKE).length;
}
