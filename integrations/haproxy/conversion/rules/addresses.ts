// Converts lists of addresses, and the settings that take the client's address from a header.
import ipaddr from "ipaddr.js";
import { type Cidr, parseAddress, parseCidr } from "../../../../lib/ip-address.ts";
import { isTrue, splitList } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { RuleBuilder, Statement } from "./builder.ts";
import { checkHeaderName } from "./response-headers.ts";
import { inheritStatements, inheritValue } from "./statements.ts";

const ADDRESSES_PER_LINE = 24;
/** The number of trusted proxies that are skipped in a forwarding header. */
const MAX_PROXY_COUNT = 8;
const IPV4_MAPPED = 0xffffn << 32n;
const TRUSTED_VARIABLE = "txn.rb_trusted";

function formatRange(family: 4 | 6, first: bigint, prefixLength: number): string {
  const bytes = Buffer.from(first.toString(16).padStart(family === 4 ? 8 : 32, "0"), "hex");
  return `${ipaddr.fromByteArray([...bytes]).toString()}/${prefixLength}`;
}

/** HAProxy matches IPv4 clients against an IPv6 range that covers `::ffff:0:0/96`, and nginx does not. */
function formatCidr({ family, first, last, prefixLength }: Cidr): string[] {
  if (family === 4 || prefixLength >= 96 || first > IPV4_MAPPED || last < IPV4_MAPPED)
    return [formatRange(family, first, prefixLength)];
  return Array.from({ length: 96 - prefixLength }, (_, index) => {
    const hostBitCount = BigInt(127 - prefixLength - index);
    return formatRange(6, ((IPV4_MAPPED >> hostBitCount) ^ 1n) << hostBitCount, prefixLength + index + 1);
  });
}

/** Conditions of which one holds if the client's address is in `addresses`. */
export function buildAddressConditions(addresses: string[]): string[] {
  const patterns = addresses.flatMap((text) => {
    if (parseAddress(text)) return text;
    const cidr = parseCidr(text);
    if (!cidr) throw new SnippetError("an entry is not an IP address or a CIDR");
    return formatCidr(cidr);
  });
  return Array.from(
    { length: Math.ceil(patterns.length / ADDRESSES_PER_LINE) },
    (_, index) => `{ src ${patterns.slice(index * ADDRESSES_PER_LINE, (index + 1) * ADDRESSES_PER_LINE).join(" ")} }`,
  );
}

/** One condition that holds if the client's address is in `addresses`, which must not be empty. */
export function addAddressMatch(builder: RuleBuilder, variable: string, addresses: string[]): string {
  const conditions = buildAddressConditions(addresses);
  if (conditions.length === 1) return conditions.join();
  builder.addRequestRule(`unset-var(${variable})`);
  for (const condition of conditions) builder.addRequestRule(`set-var(${variable}) bool(true)`, condition);
  return `{ var(${variable}) -m found }`;
}

/** nginx's realip module. `blocks` may override the settings of the ConfigMap. */
export function addClientAddress(builder: RuleBuilder, blocks: Statement[][]): void {
  const { settings } = builder.context;
  const usesProxyProtocol = isTrue(settings["use-proxy-protocol"]);
  const usesHeader =
    isTrue(settings["use-forwarded-headers"]) || (isTrue(settings["enable-real-ip"]) && !usesProxyProtocol);
  const isEnabled = usesHeader || usesProxyProtocol;
  const ownProxies = inheritStatements(blocks, "set_real_ip_from").flatMap(({ args }) => args);
  if (!isEnabled && ownProxies.length === 0) return;

  const globalHeader = usesHeader ? (settings["forwarded-for-header"] ?? "X-Forwarded-For") : "proxy_protocol";
  const header = inheritValue(blocks, "real_ip_header") ?? (isEnabled ? globalHeader : "X-Real-IP");
  if (header === "proxy_protocol") return;
  const proxies = ownProxies.length > 0 ? ownProxies : splitList(settings["proxy-real-ip-cidr"] ?? "0.0.0.0/0");
  const isRecursive = (inheritValue(blocks, "real_ip_recursive") ?? (isEnabled ? "on" : "off")) === "on";
  // The server's directives may have replaced the address already.
  builder.addRequestRule("set-src fc_src");
  for (let position = 1; position <= (isRecursive ? MAX_PROXY_COUNT : 1); position++) {
    const fetchAddress = (offset: number): string => `req.hdr_ip(${checkHeaderName(header)},-${offset})`;
    const isTrusted = addAddressMatch(builder, TRUSTED_VARIABLE, proxies);
    const followsAddress = position > 1 ? [`{ ${fetchAddress(position - 1)} -m found }`] : [];
    builder.addRequestRule(`set-src ${fetchAddress(position)}`, isTrusted, ...followsAddress);
  }
}
