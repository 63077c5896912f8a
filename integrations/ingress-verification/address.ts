// The syntax of a controller's address.
import { isIP } from "node:net";

export type Scheme = "http" | "https";

export interface Endpoint {
  host: string;
  port: number;
}

export interface ControllerAddress extends Partial<Record<Scheme, Endpoint>> {
  /** A single port whose scheme was not given. */
  ambiguous?: Endpoint;
  /** The ports were not given, so the controller need not listen on both. */
  hasDefaultPorts?: boolean;
}

export const ADDRESS_SYNTAX =
  "HOST, HOST:PORT, HOST:HTTP_PORT,HTTPS_PORT, or URLs such as http://HOST:80,https://HOST:443";

const DEFAULT_PORTS = { http: 80, https: 443 };
const ENDPOINT = /^(?:(https?):\/\/)?(?:\[([^\]]+)\]|([a-z\d_][\w.-]*))(?::(\d{1,5}))?\/?$/i;

interface AddressPart {
  scheme?: Scheme;
  host: string;
  port?: number;
}

/** Returns undefined if `text` does not have one of the forms in `ADDRESS_SYNTAX`. */
export function parseControllerAddress(text: string): ControllerAddress | undefined {
  const [firstText = "", secondText, ...others] = text.split(",").map((part) => part.trim());
  const first = parsePart(firstText);
  if (!first || others.length > 0) return undefined;
  if (secondText === undefined) {
    if (first.scheme) return { [first.scheme]: toEndpoint(first, first.scheme) };
    if (first.port) return { ambiguous: { host: first.host, port: first.port } };
    return { http: toEndpoint(first, "http"), https: toEndpoint(first, "https"), hasDefaultPorts: true };
  }
  const second = parsePart(
    /^\d+$/.test(secondText) ? formatEndpoint({ ...first, port: Number(secondText) }) : secondText,
  );
  const [firstScheme, secondScheme] = [first.scheme ?? "http", second?.scheme ?? "https"];
  if (!second || firstScheme === secondScheme) return undefined;
  return { [firstScheme]: toEndpoint(first, firstScheme), [secondScheme]: toEndpoint(second, secondScheme) };
}

function parsePart(text: string): AddressPart | undefined {
  if (isIP(text) === 6) return { host: text };
  const [, scheme, ipv6, name, portText] = ENDPOINT.exec(text) ?? [];
  const [host, port] = [ipv6 ?? name, portText === undefined ? undefined : Number(portText)];
  // The resolver would read a mistyped address, such as `8080` or `10.1`, as another IPv4 address.
  if (!host || ((ipv6 || /^[\d.]+$/.test(host)) && !isIP(host))) return undefined;
  if (port !== undefined && (port < 1 || port > 65_535)) return undefined;
  return { scheme: scheme?.toLowerCase() as Scheme | undefined, host, port };
}

function toEndpoint({ host, port }: AddressPart, scheme: Scheme): Endpoint {
  return { host, port: port ?? DEFAULT_PORTS[scheme] };
}

export function formatEndpoint({ host, port }: Endpoint): string {
  return `${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
}
