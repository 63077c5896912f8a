// Connects to an HTTPS endpoint, directly or through the proxy in the environment, with an explicit set of trusted certificates.
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import type { ClientRequest, IncomingMessage } from "node:http";
import https from "node:https";
import { isIP } from "node:net";
import tls from "node:tls";
import { getErrorMessage } from "../../lib/diagnostics.ts";
import { createAgent, getProxyUrl } from "../../lib/proxy.ts";
import type { CertificateChain } from "./certificates.ts";

export interface TlsEndpoint {
  host: string;
  port: number;
  /** The address to connect to, instead of resolving `host`. It bypasses the proxy. */
  address?: string;
  /** The only certificates that are trusted. */
  trusted: X509Certificate[];
  /** The leaf certificate that the endpoint must serve. */
  expected?: X509Certificate;
}

type Failure = { error: string; status?: number; isTooLarge?: boolean; body?: undefined };

export type DownloadResult = { body: Buffer; error?: undefined; isTooLarge?: undefined } | Failure;

const IDLE_TIMEOUT_MS = 10_000;
const MIB = 2 ** 20;

function buildTlsOptions({ host, port, address, trusted, expected }: TlsEndpoint): tls.ConnectionOptions {
  return {
    host: address ?? host,
    port,
    // SNI does not allow an IP address.
    servername: isIP(host) ? "" : host,
    ca: trusted.map(String),
    allowPartialTrustChain: true,
    // Explicit, so that NODE_TLS_REJECT_UNAUTHORIZED cannot disable the verification.
    rejectUnauthorized: true,
    checkServerIdentity: (_, served) =>
      expected && served.fingerprint256 !== expected.fingerprint256
        ? new Error(`the server has another certificate: serial ${served.serialNumber}, not ${expected.serialNumber}`)
        : tls.checkServerIdentity(host, served),
    timeout: IDLE_TIMEOUT_MS,
  };
}

/** Runs `read`, and then closes `connection`. Throws only if `signal` is aborted. */
export async function readConnection<Result>(
  connection: ClientRequest,
  signal: AbortSignal,
  read: () => Promise<Result>,
): Promise<Result | Failure> {
  const idleMessage = `the server sent no data for ${IDLE_TIMEOUT_MS / 1000}s`;
  connection.on("timeout", () => connection.destroy(new Error(idleMessage))).on("error", () => {});
  try {
    return await read();
  } catch (error) {
    signal.throwIfAborted();
    return { error: getErrorMessage(error) };
  } finally {
    connection.destroy();
  }
}

/** Calls `read` with a request that has its socket, and is not sent yet. Throws only if `signal` is aborted. */
async function connect<Result>(
  endpoint: TlsEndpoint,
  path: string,
  signal: AbortSignal,
  read: (request: ClientRequest, socket: tls.TLSSocket) => Promise<Result>,
): Promise<Result | Failure> {
  try {
    const url = new URL(`https://${isIP(endpoint.host) === 6 ? `[${endpoint.host}]` : endpoint.host}:${endpoint.port}`);
    const proxyUrl = endpoint.address === undefined ? getProxyUrl(url) : undefined;
    const agent = await createAgent(url, proxyUrl);
    const request = https.request({ ...buildTlsOptions(endpoint), path, headers: { host: url.host }, agent, signal });
    return await readConnection(request, signal, async () => {
      // The idle timeout starts only with the socket, which a proxy can withhold.
      const timeout = AbortSignal.timeout(IDLE_TIMEOUT_MS);
      const [socket] = (await once(request, "socket", { signal: AbortSignal.any([signal, timeout]) }).catch(
        (error: unknown) => {
          throw timeout.aborted ? new Error(`the proxy opened no tunnel within ${IDLE_TIMEOUT_MS / 1000}s`) : error;
        },
      )) as [tls.TLSSocket];
      return read(request, socket);
    });
  } catch (error) {
    signal.throwIfAborted();
    return { error: getErrorMessage(error) };
  }
}

/** Returns the verified chain that `endpoint` serves. */
export function fetchCertificateChain(endpoint: TlsEndpoint, signal: AbortSignal): Promise<CertificateChain | Failure> {
  return connect<CertificateChain>(endpoint, "/", signal, async (_, socket) => {
    await once(socket, "secureConnect", { signal });
    const leaf = socket.getPeerCertificate(true);
    // The Set ends the loop at a root, which is its own issuer.
    const peers = new Set([leaf]);
    for (const { issuerCertificate } of peers) if (issuerCertificate) peers.add(issuerCertificate);
    return [new X509Certificate(leaf.raw), ...[...peers].slice(1).map(({ raw }) => new X509Certificate(raw))];
  });
}

export function downloadFile(
  endpoint: TlsEndpoint,
  path: string,
  maxBytes: number,
  signal: AbortSignal,
): Promise<DownloadResult> {
  return connect<DownloadResult>(endpoint, path, signal, async (request) => {
    const [response] = (await once(request.end(), "response")) as [IncomingMessage];
    if (response.statusCode !== 200)
      return { error: `the server returned status ${response.statusCode}`, status: response.statusCode };
    const maxSize = maxBytes % MIB ? `${maxBytes} bytes` : `${maxBytes / MIB} MiB`;
    const chunks: Buffer[] = [];
    let byteCount = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      byteCount += chunk.length;
      if (byteCount > maxBytes) return { error: `the file is larger than ${maxSize}`, isTooLarge: true };
      chunks.push(chunk);
    }
    return { body: Buffer.concat(chunks) };
  });
}
