// Resolves the addresses of the two controllers, and finds the schemes on which they can be compared.
import { once } from "node:events";
import net from "node:net";
import tls from "node:tls";
import { createWarning, type Diagnostic, getErrorMessage, throwError } from "../../lib/diagnostics.ts";
import { type ControllerAddress, type Endpoint, formatEndpoint, type Scheme } from "./address.ts";
import { CONTROLLER_SUBJECT, type Difference } from "./differences.ts";

export type Side = "old" | "new";
export type Pair<Value> = Record<Side, Value>;

export interface ConnectOptions {
  timeoutMs: number;
  signal?: AbortSignal;
}

export interface ResolvedEndpoints {
  /** The IP addresses and ports, for each scheme that both controllers serve. */
  endpoints: Map<Scheme, Pair<Endpoint>>;
  /** The ports on which only one controller listens. */
  differences: Difference[];
  warnings: Diagnostic[];
}

/** `endpoint` has the IP address that accepted a connection, unless there is an `error`. */
interface PortStatus {
  scheme: Scheme;
  endpoint: Endpoint;
  error?: string;
}

const SCHEMES: Scheme[] = ["http", "https"];

export function throwUnreachable(side: Side, cause: string): never {
  const hint = "Check the address and its ports, and that this machine may connect to them without the PROXY protocol.";
  throwError("ingress/unreachable", `The ${side} controller is unreachable: ${cause}.`, hint);
}

/** Throws `ingress/unreachable` unless the controllers have a scheme in common on which both accept a connection. */
export async function resolveEndpoints(
  addresses: Pair<ControllerAddress>,
  options: ConnectOptions,
): Promise<ResolvedEndpoints> {
  const oldPorts = await checkPorts("old", addresses.old, options);
  // Some proxies accept both schemes on one port, so the old controller's only scheme takes precedence over detection.
  const newPorts = await checkPorts(
    "new",
    addresses.new,
    options,
    oldPorts.length === 1 ? oldPorts[0]?.scheme : undefined,
  );
  const result: ResolvedEndpoints = { endpoints: new Map(), differences: [], warnings: [] };
  for (const scheme of SCHEMES) {
    const [oldPort, newPort] = [oldPorts, newPorts].map((ports) => ports.find((port) => port.scheme === scheme));
    const skipScheme = (reason: string): void => {
      const hint = "If the controllers serve both schemes, give each address as HOST:HTTP_PORT,HTTPS_PORT.";
      result.warnings.push(
        createWarning("ingress/not-compared", `${scheme} was not compared: ${reason}.`, hint, scheme),
      );
    };
    if (!oldPort || !newPort) skipScheme("an address has no port for it");
    else if (oldPort.error && newPort.error) {
      if (!addresses.old.hasDefaultPorts) throwUnreachable("old", describePort(oldPort));
      skipScheme("neither controller accepts a connection");
    } else if (oldPort.error ?? newPort.error) {
      const name = `${CONTROLLER_SUBJECT}:port:${scheme}`;
      result.differences.push({ name, request: "connect", old: describePort(oldPort), new: describePort(newPort) });
    } else result.endpoints.set(scheme, toDistinctPair(oldPort.endpoint, newPort.endpoint));
  }
  if (result.endpoints.size + result.differences.length === 0)
    throwError("ingress/invalid-address", "The two addresses have no scheme in common.", "Give both ports of each.");
  return result;
}

function toDistinctPair(oldEndpoint: Endpoint, newEndpoint: Endpoint): Pair<Endpoint> {
  const text = formatEndpoint(oldEndpoint);
  if (text === formatEndpoint(newEndpoint))
    throwError("ingress/invalid-address", `Both addresses lead to ${text}.`, "Give the address of each controller.");
  return { old: oldEndpoint, new: newEndpoint };
}

function describePort({ endpoint, error = "accepts connections" }: PortStatus): string {
  return `${formatEndpoint(endpoint)}: ${error}`;
}

/** Throws `ingress/unreachable` if no port of `address` accepts a connection. */
export async function checkPorts(
  side: Side,
  address: ControllerAddress,
  options: ConnectOptions,
  expectedScheme?: Scheme,
): Promise<PortStatus[]> {
  const { ambiguous } = address;
  const schemes = ambiguous ? [expectedScheme ?? (await detectScheme(ambiguous, options))] : SCHEMES;
  const checks = schemes.flatMap((scheme) => {
    const endpoint = ambiguous ?? address[scheme];
    return endpoint ? checkPort(scheme, endpoint, options) : [];
  });
  const ports = await Promise.all(checks);
  if (ports.every(({ error }) => error)) throwUnreachable(side, ports.map(describePort).join("; "));
  return ports;
}

async function checkPort(scheme: Scheme, endpoint: Endpoint, options: ConnectOptions): Promise<PortStatus> {
  const socket = net.connect(endpoint);
  const error = await waitForEvent(socket, "connect", options);
  const host = (!error && socket.remoteAddress) || endpoint.host;
  socket.destroy();
  return { scheme, endpoint: { host, port: endpoint.port }, error };
}

/** A TLS alert, as for a missing server name, also identifies HTTPS. */
async function detectScheme(endpoint: Endpoint, options: ConnectOptions): Promise<Scheme> {
  const socket = tls.connect({ ...endpoint, rejectUnauthorized: false });
  const error = await waitForEvent(socket, "secureConnect", options);
  socket.destroy();
  return error === undefined || /ALERT|UNRECOGNIZED_NAME/.test(error) ? "https" : "http";
}

/** Returns the error code if `socket` does not emit `event` in time. */
async function waitForEvent(socket: net.Socket, event: string, options: ConnectOptions): Promise<string | undefined> {
  const { timeoutMs, signal } = options;
  const timeout = AbortSignal.timeout(timeoutMs);
  socket.on("error", () => {});
  try {
    await once(socket, event, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout });
    return undefined;
  } catch (error) {
    socket.destroy();
    signal?.throwIfAborted();
    return timeout.aborted ? "ETIMEDOUT" : ((error as NodeJS.ErrnoException).code ?? getErrorMessage(error));
  }
}
