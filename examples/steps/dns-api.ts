// A local stand-in for the API of dns-records.ts. A record is propagated from its second read on.
import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export interface DnsApi {
  url: string;
  /** By host. */
  records: Map<string, { address: string; owner: string }>;
  stop(): void;
}

export async function startDnsApi(token: string): Promise<DnsApi> {
  const records: DnsApi["records"] = new Map();
  const propagatingHosts = new Set<string>();
  const handleRequest = async (request: IncomingMessage): Promise<[status: number, body?: object]> => {
    const host = request.url?.replace("/records/", "") ?? "";
    if (request.headers.authorization !== `Bearer ${token}`) return [401];
    if (request.method === "DELETE") return [records.delete(host) ? 204 : 404];
    if (request.method === "PUT") {
      records.set(host, (await json(request)) as { address: string; owner: string });
      propagatingHosts.add(host);
      return [204];
    }
    return records.has(host) ? [200, { ...records.get(host), isPropagated: !propagatingHosts.delete(host) }] : [404];
  };
  const server = createServer((request, response) => {
    handleRequest(request).then(
      ([status, body]) => response.writeHead(status).end(JSON.stringify(body)),
      () => response.writeHead(400).end(),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}`, records, stop: () => server.close().closeAllConnections() };
}
