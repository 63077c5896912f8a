import { once } from "node:events";
import { Agent, createServer as createHttpsServer, get } from "node:https";
import { createServer } from "node:net";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { enableSpareConnections } from "../../kubernetes/spare-connections.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";
import { createSelfSignedCertificate } from "../../sandbox/tls.ts";

const certificate = createSelfSignedCertificate(["api.test"]);

/** The server starts no handshake until it has accepted 12 connections, so the first handshake is slow. */
async function startSlowServer() {
  const httpsServer = createHttpsServer(certificate, (_, response) => response.end("ok"));
  const sockets = [];
  let handshakeCount = 0;
  httpsServer.on("secureConnection", () => handshakeCount++);
  const server = createServer({ pauseOnConnect: true }, (socket) => {
    const count = sockets.push(socket.on("error", () => {}));
    for (const accepted of count === 12 ? sockets : count > 12 ? [socket] : [])
      httpsServer.emit("connection", accepted);
  });
  const options = {
    host: LOOPBACK,
    port: await listenOnLoopback(server),
    servername: "api.test",
    ca: certificate.cert,
  };
  const agent = new Agent({ keepAlive: true });
  enableSpareConnections(agent);
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const sendRequest = async (overrides) => text((await once(get({ ...options, ...overrides, agent }), "response"))[0]);
  await sendRequest();
  await expect.poll(() => handshakeCount, { interval: 1 }).toBe(12);
  // The client has read every session ticket when this response arrives.
  await sendRequest();
  return { sockets, sendRequest };
}

test("after a slow handshake, 12 concurrent requests need no new connection", async () => {
  const { sockets, sendRequest } = await startSlowServer();
  expect(await Promise.all(Array.from({ length: 12 }, () => sendRequest()))).toEqual(Array(12).fill("ok"));
  expect(sockets).toHaveLength(12);
});

test("a request with other TLS options gets no spare connection", async () => {
  const { sockets, sendRequest } = await startSlowServer();
  await expect(sendRequest({ servername: "other.test" })).rejects.toThrow(/altnames/);
  expect(sockets).toHaveLength(13);
});
