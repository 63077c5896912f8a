// Forward proxies on loopback. Each sends every tunnel to one loopback port, and records the requested targets.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";

/** `protocol` is `http`, `https` (which needs `keyPair`) or `socks5`. `status` refuses each CONNECT. */
export async function startForwardProxy(protocol, port, { keyPair, status } = {}) {
  const requests = [];
  const openTunnel = (socket, target, reply) => {
    requests.push(target);
    const upstream = connect(port, LOOPBACK, () => socket.write(reply));
    for (const stream of [socket, upstream]) stream.on("error", () => {});
    socket.on("close", () => upstream.destroy());
    socket.pipe(upstream).pipe(socket);
  };
  const handleSocks = async (socket) => {
    await once(socket, "data");
    socket.write(Buffer.of(5, 0));
    const [request] = await once(socket, "data");
    const isDomainName = request[3] === 3;
    const host = isDomainName ? request.subarray(5, -2).toString() : request.subarray(4, -2).join(".");
    openTunnel(socket, host, Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
  };
  const server =
    protocol === "socks5" ? createServer(handleSocks) : { http, https }[protocol].createServer({ ...keyPair });
  server.on("connect", ({ url, headers }, socket) => {
    if (status) return socket.end(`HTTP/1.1 ${status} Refused\r\ncontent-length: 0\r\n\r\n`);
    const target = [url.replace(/:\d+$/, ""), headers["proxy-authorization"]].filter(Boolean).join(" ");
    openTunnel(socket, target, "HTTP/1.1 200 OK\r\n\r\n");
  });
  server.on("request", (request, response) => {
    const { url, method, headers } = request;
    requests.push(new URL(url).hostname);
    const forwardResponse = (upstream) => upstream.pipe(response.writeHead(upstream.statusCode, upstream.headers));
    request.pipe(http.request(url, { hostname: LOOPBACK, port, method, headers, agent: false }, forwardResponse));
  });
  onTestFinished(() => void server.close());
  return { url: `${protocol}://${LOOPBACK}:${await listenOnLoopback(server)}`, requests };
}
