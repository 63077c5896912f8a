// One listener for every backend protocol. The first bytes select the protocol, so a proxy that uses the wrong one shows in the echo.
import { hash } from "node:crypto";
import {
  createServer as createHttpServer,
  type IncomingMessage,
  Server as HttpServer,
  type ServerResponse,
} from "node:http";
import * as http2 from "node:http2";
import { createServer, type Server, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import type { KeyPair } from "../tls.ts";
import type { UpstreamRequest, UpstreamResponse } from "./echo.ts";
import { FASTCGI_VERSION, serveFastCgi } from "./fastcgi.ts";

const TLS_HANDSHAKE_RECORD = 0x16;
const WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

export type RequestHandler = (request: UpstreamRequest) => Promise<UpstreamResponse>;

export function createUpstreamServer(handler: RequestHandler, keyPair: KeyPair): Server {
  const onRequest = (request: IncomingMessage | http2.Http2ServerRequest, response: unknown): void => {
    respond(handler, request, response as ServerResponse).catch(() => request.destroy());
  };
  const onUpgrade = (request: IncomingMessage, socket: Socket): void => {
    const { upgrade, "sec-websocket-key": key } = request.headers;
    const headers = `Connection: upgrade\r\nUpgrade: ${upgrade?.split(",")[0]}\r\nSec-WebSocket-Accept: ${hash("sha1", key + WEBSOCKET_GUID, "base64")}`;
    socket.end(`HTTP/1.1 101 Switching Protocols\r\n${headers}\r\n\r\n`);
  };
  const selectServer = (head: Buffer): Server => {
    if (head[0] === TLS_HANDSHAKE_RECORD)
      return http2.createSecureServer({ ...keyPair, allowHTTP1: true }, onRequest).on("upgrade", onUpgrade);
    if (head.toString("latin1", 0, 4) === "PRI ") return http2.createServer(onRequest);
    return createHttpServer({ requireHostHeader: false }, onRequest).on("upgrade", onUpgrade);
  };
  return createServer((socket) => {
    socket.on("error", () => socket.destroy());
    socket.once("data", (head: Buffer) => {
      socket.pause().unshift(head);
      if (head[0] === FASTCGI_VERSION) return void serveFastCgi(socket, handler).catch(() => socket.destroy());
      const server = selectServer(head);
      server.emit("connection", socket);
      if (server instanceof HttpServer) socket.resume();
    });
  });
}

async function respond(
  handler: RequestHandler,
  request: IncomingMessage | http2.Http2ServerRequest,
  response: ServerResponse,
): Promise<void> {
  const headers: Record<string, string> = {};
  for (let index = 0; index < request.rawHeaders.length; index += 2) {
    const [rawName = "", value = ""] = request.rawHeaders.slice(index, index + 2);
    const name = rawName === ":authority" ? "host" : rawName.toLowerCase();
    if (!name.startsWith(":")) headers[name] = Object.hasOwn(headers, name) ? `${headers[name]}, ${value}` : value;
  }
  const [plainProtocol, tlsProtocol] = request.httpVersionMajor === 2 ? ["h2c", "h2"] : ["http", "https"];
  const reply = await handler({
    protocol: "encrypted" in request.socket ? tlsProtocol : plainProtocol,
    method: request.method ?? "",
    path: request.url ?? "",
    headers,
    bodyLength: (await buffer(request)).length,
  });
  response
    .writeHead(reply.status, { "content-length": Buffer.byteLength(reply.body), ...reply.headers })
    .end(reply.body);
}
