// HTTP servers that stand for the two controllers of a verification.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { onTestFinished } from "vitest";
import { LOOPBACK } from "../../sandbox/processes.ts";

/**
 * `respond` returns `{ status, headers, body }`, or undefined if it handles the response itself. With `keyPair`, the
 * server uses HTTPS.
 */
export async function startControllerMock(respond = () => ({}), { keyPair, host = LOOPBACK } = {}) {
  const requests = [];
  const handleRequest = async (request, response) => {
    requests.push({ method: request.method, url: request.url, headers: request.headers, at: performance.now() });
    const result = await respond(request, response);
    if (result) response.writeHead(result.status ?? 200, result.headers).end(result.body ?? "page");
  };
  const server = keyPair ? https.createServer(keyPair, handleRequest) : http.createServer(handleRequest);
  await once(server.listen(0, host), "listening");
  const stop = () => server.close().closeAllConnections();
  onTestFinished(stop);
  const { port } = server.address();
  const endpoint = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  return { requests, port, endpoint, url: `${keyPair ? "https" : "http"}://${endpoint}`, stop };
}
