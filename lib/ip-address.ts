import { isIP } from "node:net";
import ipaddr from "ipaddr.js";

export interface Address {
  family: 4 | 6;
  value: bigint;
}

export interface Cidr {
  family: 4 | 6;
  first: bigint;
  last: bigint;
  prefixLength: number;
}

/** Unlike ipaddr.js, rejects IPv4 shorthands such as `10.1`, and IPv6 zones. */
export function parseAddress(text: string): Address | undefined {
  if (!isIP(text) || text.includes("%")) return undefined;
  const bytes = Buffer.from(ipaddr.parse(text).toByteArray());
  return { family: bytes.length === 4 ? 4 : 6, value: BigInt(`0x${bytes.toString("hex")}`) };
}

/** The host bits of `text` may be set, as in `10.0.0.1/24`. */
export function parseCidr(text: string): Cidr | undefined {
  const [, addressText = "", lengthText] = /^(.*)\/(0|[1-9]\d*)$/.exec(text) ?? [];
  const address = parseAddress(addressText);
  if (!address || !ipaddr.isValidCIDR(text)) return undefined;
  const prefixLength = Number(lengthText);
  const hostMask = (1n << BigInt((address.family === 4 ? 32 : 128) - prefixLength)) - 1n;
  return { family: address.family, first: address.value & ~hostMask, last: address.value | hostMask, prefixLength };
}

/** Undefined if `netmask` is not an IPv4 netmask. */
export function getPrefixLength(netmask = "255.255.255.0"): number | undefined {
  return (ipaddr.IPv4.isValid(netmask) ? ipaddr.IPv4.parse(netmask).prefixLengthFromSubnetMask() : null) ?? undefined;
}

/** The address at `index` in a valid IPv4 range. As in `Array.at`, a negative `index` counts from the end. */
export function getIpv4AddressAt(cidr: string, index: number): string {
  const base = index < 0 ? ipaddr.IPv4.broadcastAddressFromCIDR(cidr) : ipaddr.IPv4.networkAddressFromCIDR(cidr);
  const bytes = Buffer.from(base.toByteArray());
  bytes.writeUInt32BE((bytes.readUInt32BE() + (index < 0 ? index + 1 : index)) >>> 0);
  return bytes.join(".");
}

export function doCidrsOverlap(firstCidr: string, secondCidr: string): boolean {
  const [a, b] = [parseCidr(firstCidr), parseCidr(secondCidr)];
  return a !== undefined && a.family === b?.family && a.first <= b.last && b.first <= a.last;
}

/** Excludes the network and broadcast addresses, and the gateway if `cidr` has the form `GATEWAY/LENGTH`. */
export function isAssignableAddress(cidr: string, address: string): boolean {
  const [range, host] = [parseCidr(cidr), parseAddress(address)];
  if (!range || range.family !== host?.family) return false;
  return range.first < host.value && host.value < range.last && !cidr.startsWith(`${address}/`);
}
