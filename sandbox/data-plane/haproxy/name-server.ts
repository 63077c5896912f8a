// The cluster's DNS, for the names that HAProxy resolves while it runs, such as that of an authentication service.
import { createSocket, type Socket } from "node:dgram";
import { once } from "node:events";
import dns from "dns-packet";
import { LOOPBACK } from "../../processes.ts";
import type { DataPlaneOptions } from "../data-plane.ts";

const NXDOMAIN = 3;

/** Answers from the current `options.hosts`. `port` 0 selects a free port. */
export async function startNameServer(options: DataPlaneOptions, port: number): Promise<Socket> {
  const socket = createSocket("udp4").on("message", (message, sender) => {
    const { id, questions = [] } = dns.decode(message);
    const { name = "", type } = questions[0] ?? {};
    const data = options.hosts?.[name.toLowerCase()];
    const answers = data && type === "A" ? [{ name, type, data, ttl: 5 }] : [];
    const response = dns.encode({ id, type: "response", flags: data ? 0 : NXDOMAIN, questions, answers });
    socket.send(response, sender.port, sender.address);
  });
  await once(socket.bind(port, LOOPBACK), "listening");
  return socket.unref();
}
