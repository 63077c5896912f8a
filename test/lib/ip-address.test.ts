import { expect, test } from "vitest";
import { doCidrsOverlap, getIpv4AddressAt, getPrefixLength, parseAddress, parseCidr } from "../../lib/ip-address.ts";

test.each(["10.1", "010.0.0.1", "0x7f.0.0.1", "fe80::1%eth0", ""])("%j is not an address", (text) => {
  expect(parseAddress(text)).toBeUndefined();
});

test.each([
  ["10.0.0.9/24", { family: 4, first: 0x0a000000n, last: 0x0a0000ffn, prefixLength: 24 }],
  ["::1/126", { family: 6, first: 0n, last: 3n, prefixLength: 126 }],
  ["10.0.0.0/33", undefined],
  ["10.0.0.0", undefined],
])("parseCidr(%j)", (text, expected) => expect(parseCidr(text)).toEqual(expected));

test("ranges overlap only within one address family", () => {
  const overlaps = ["10.255.255.0/24", "11.0.0.0/24", "::/0"].map((cidr) => doCidrsOverlap("10.0.0.0/8", cidr));
  expect(overlaps).toEqual([true, false, false]);
});

test("an index counts from either end of a range", () => {
  expect([1, 256, -2].map((index) => getIpv4AddressAt("10.0.1.7/23", index))).toEqual([
    "10.0.0.1",
    "10.0.1.0",
    "10.0.1.254",
  ]);
});

test("only a contiguous netmask has a prefix length", () => {
  expect(["255.255.240.0", "255.0.255.0", "x"].map((netmask) => getPrefixLength(netmask))).toEqual([
    20,
    undefined,
    undefined,
  ]);
});
