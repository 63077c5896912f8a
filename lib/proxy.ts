// Selects the proxy for a URL from the environment, and connects through it.
import http from "node:http";
import https from "node:https";
import { type SecureContext, TLSSocket } from "node:tls";
import { parseAddress, parseCidr } from "./ip-address.ts";
import { getEnvironment } from "./process-scope.ts";

/** Which spelling of a variable wins if both are set: curl reads `https_proxy` first, and Go reads `HTTPS_PROXY` first. */
export type Precedence = "curl" | "go";

const PROXY_TIMEOUT_MS = 10_000;
const LOOPBACK_RANGES = "127.0.0.0/8,::1/128";

/** The proxy for `url`. Undefined for a loopback host, and for a host that `no_proxy` matches by Go's rules. */
export function getProxyUrl(url: URL, precedence: Precedence = "curl"): string | undefined {
  const exclusions = `${LOOPBACK_RANGES},${getProxyVariable("no_proxy", precedence)}`;
  if (url.hostname === "localhost" || isExcludedFromProxy(url, exclusions)) return undefined;
  return readProxyUrl(`${url.protocol.slice(0, -1)}_proxy`, precedence);
}

export function getProxyVariable(name: string, precedence: Precedence = "curl"): string {
  const [lower, upper] = [getEnvironment()[name], getEnvironment()[name.toUpperCase()]];
  return (precedence === "curl" ? lower || upper : upper || lower) ?? "";
}

/** The URL in the variable `name`, in lower or upper case. */
export function readProxyUrl(name: string, precedence?: Precedence): string | undefined {
  const value = getProxyVariable(name, precedence);
  return value ? parseProxyUrl(value, `${name} or ${name.toUpperCase()}`) : undefined;
}

/** The error names `source` and omits `value`, which can contain a password. */
export function parseProxyUrl(value: string, source: string): string {
  const url = URL.parse(value.includes("://") ? value : `http://${value}`);
  if (!url || !/^(https?|socks5?h?):$/.test(url.protocol))
    throw new Error(`${source} is not a valid http, https or socks5 URL`);
  // Node's `fetch` rejects the scheme socks5h.
  return url.href.replace(/^socks\w*/, "socks5");
}

/** `list` has the syntax of `no_proxy`: `*`, CIDR ranges, and addresses or domains with an optional port. */
export function isExcludedFromProxy({ protocol, hostname, port }: URL, list: string): boolean {
  const removeBrackets = (host: string): string => host.replace(/^\[(.*)\]$/, "$1");
  const address = parseAddress(removeBrackets(hostname));
  const effectivePort = port || (protocol === "https:" ? "443" : "80");
  const matchesEntry = (entry: string): boolean => {
    const range = parseCidr(entry);
    if (range) return range.family === address?.family && range.first <= address.value && address.value <= range.last;
    const [, host = entry, entryPort = effectivePort] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
    if (entryPort !== effectivePort) return false;
    const entryAddress = parseAddress(removeBrackets(host));
    if (address) return entryAddress?.family === address.family && entryAddress.value === address.value;
    // A leading dot matches only subdomains.
    return /^\*?\./.test(host) ? hostname.endsWith(host.replace("*", "")) : `.${hostname}`.endsWith(`.${host}`);
  };
  const entries = list.toLowerCase().split(/[,\s]/).filter(Boolean);
  return entries.some((entry) => entry === "*" || matchesEntry(entry));
}

/**
 * Returns an agent for the protocol of `url`. The TLS options of each request apply to the origin, and `secureContext`
 * applies to an HTTPS proxy. Node's own `proxyEnv` supports neither that option nor SOCKS, and cannot abort a handshake.
 */
export async function createAgent(
  url: URL,
  proxyUrl: string | undefined,
  options: { keepAlive?: boolean; secureContext?: SecureContext; rejectUnauthorized?: boolean } = {},
): Promise<http.Agent> {
  const { keepAlive } = options;
  const isHttps = url.protocol === "https:";
  if (proxyUrl === undefined) return new (isHttps ? https : http).Agent({ keepAlive });
  const timeout = PROXY_TIMEOUT_MS;
  if (proxyUrl.startsWith("socks")) {
    const { SocksProxyAgent } = await import("socks-proxy-agent");
    // The proxy resolves the host name, as for kubectl.
    return allowEarlyHandshake(new SocksProxyAgent(proxyUrl.replace(/^\w+/, "socks5h"), { keepAlive, timeout }));
  }
  if (!isHttps) return new (await import("http-proxy-agent")).HttpProxyAgent(proxyUrl, options);
  const { HttpsProxyAgent } = await import("https-proxy-agent");
  // The agent would otherwise pass the proxy's refusal on as the origin's response, where a 404 means "does not exist".
  return allowEarlyHandshake(new HttpsProxyAgent(proxyUrl, { ...options, timeout })).on(
    "proxyConnect",
    ({ statusCode }: { statusCode: number }, request: http.ClientRequest) => {
      const message = `the proxy ${new URL(proxyUrl).host} refused the tunnel with status ${statusCode}`;
      if (statusCode !== 200) request.destroy(new Error(message));
    },
  );
}

/**
 * Node rejects a socket with unread bytes as "socket hang up". In a tunnel, the TLS handshake starts before that check,
 * so a near server may have answered already. The check is therefore suspended during the handshake.
 */
function allowEarlyHandshake(agent: http.Agent & { connect(...args: never[]): Promise<unknown> }): http.Agent {
  const connect = agent.connect.bind(agent);
  agent.connect = async (...args) => {
    const socket = await connect(...args);
    const handle = socket instanceof TLSSocket && (Reflect.get(socket, "_handle") as object | null);
    if (handle) {
      Object.defineProperty(handle, "hasPendingRead", { value: undefined, configurable: true });
      socket.once("secureConnect", () => Reflect.deleteProperty(handle, "hasPendingRead"));
    }
    return socket;
  };
  return agent;
}
