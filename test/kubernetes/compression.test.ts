import { createServer } from "node:http";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { Client } from "../../kubernetes/client.ts";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";

/** A client's first request accepts gzip, because the latency is still unknown. */
async function getNamespace(statusCode, body, clusterFields) {
  const server = createServer(({ headers }, response) => {
    const encoding = headers["accept-encoding"];
    const text = JSON.stringify({ ...body, encoding });
    response.writeHead(statusCode, { "content-type": "application/json", "content-encoding": encoding });
    response.end(encoding === "gzip" ? gzipSync(text) : text);
  });
  onTestFinished(() => server.close().closeAllConnections());
  const cluster = { server: `http://${LOOPBACK}:${await listenOnLoopback(server)}`, ...clusterFields };
  const config = { clusters: [{ name: "c", cluster }], contexts: [{ name: "x", context: { cluster: "c" } }] };
  return (await Client.connect({ kubeconfig: JSON.stringify(config) })).get({ ...NAMESPACE, name: "shop" });
}

test.for([
  [{}, "gzip"],
  [{ "disable-compression": true }, "identity"],
])("with the cluster fields %j, a response has the encoding %s", async ([clusterFields, encoding]) => {
  expect(await getNamespace(200, {}, clusterFields)).toEqual({ encoding });
});

test("a compressed error keeps its message", async () => {
  await expect(getNamespace(403, { message: "denied" })).rejects.toMatchObject({ status: 403, reason: "denied" });
});
