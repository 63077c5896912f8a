// Simulates the network between a client and a distant API server.
import { writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import type { ControlPlane } from "../sandbox/control-plane.ts";
import { listenOnLoopback, LOOPBACK } from "../sandbox/processes.ts";

/**
 * Routes the kubeconfig of `operator` through a TCP proxy with a round-trip time of `latencyMs`. The TCP and TLS
 * handshakes cost one round trip each, and the bandwidth is unlimited. Controllers and simulators connect directly.
 */
export async function addLatency(controlPlane: ControlPlane, latencyMs: number): Promise<void> {
  if (latencyMs === 0) return;
  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    const upstream = connect({ host: LOOPBACK, port: controlPlane.ports.api, noDelay: true, allowHalfOpen: true });
    // The kernel has already completed the TCP handshake, so the client's first bytes are delayed instead.
    client.pause();
    setTimeout(() => client.resume(), latencyMs);
    forwardWithDelay(client, upstream, latencyMs / 2);
    forwardWithDelay(upstream, client, latencyMs / 2);
  });
  const kubeconfig = controlPlane.renderKubeconfig("operator", await listenOnLoopback(server.unref()));
  writeFileSync(controlPlane.getKubeconfigPath("operator"), kubeconfig);
}

/** Timers with the same delay fire in the order of their creation. */
function forwardWithDelay(source: Socket, target: Socket, delayMs: number): void {
  source
    .on("data", (chunk) => setTimeout(() => target.write(chunk), delayMs))
    .on("end", () => setTimeout(() => target.end(), delayMs))
    .on("error", () => setTimeout(() => target.destroy(), delayMs));
}
