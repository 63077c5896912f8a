import * as fc from "fast-check";
import { expect, test } from "vitest";
import { validateDhcpRanges } from "../../../components/ironic/dhcp.ts";

const V4 = { cidr: "10.0.0.0/24", start: "10.0.0.9", end: "10.0.0.10" };
const V6 = { cidr: "fd00::/64", start: "fd00::9", end: "FD00:0:0:0:0:1:10.0.0.1" };
test.for([
  [{ ...V4, gateway: "10.0.0.1" }, []],
  [V6, []],
  [{ cidr: "::/0", start: "::", end: "ffff::" }, []],
  [{ ...V4, cidr: "10.0.0.0/33" }, [".cidr is not an address"]],
  [{ ...V4, start: "10.0.0.09", gateway: "x" }, [".start is not an IP", ".gateway is not an IP"]],
  [{ ...V4, end: "10.0.1.1" }, [".end is not in its cidr"]],
  [{ ...V4, gateway: "10.0.1.1" }, [".gateway is not in its cidr"]],
  [{ ...V4, end: V4.start }, [".start is not below"]],
  [{ ...V4, end: "fd00::1" }, [".end and its cidr mix"]],
  [{ ...V6, end: "fd00:0:0:1::" }, [".end is not in its cidr"]],
  [{ ...V6, end: "fd00::8" }, [".start is not below"]],
  [{ ...V6, end: "fd00::a%eth0" }, [".end is not an IP"]],
  [{ ...V6, gateway: "fd00::1" }, [".gateway is not supported for IPv6"]],
])("%j", ([range, errors]) =>
  expect(validateDhcpRanges([["", range]])).toEqual(errors.map((error) => expect.stringContaining(error))),
);

test("exactly the pairs that share an address are reported", async () => {
  const interval = fc.record({ isV6: fc.boolean(), from: fc.nat(40), length: fc.integer({ min: 1, max: 12 }) });
  const property = fc.property(fc.array(interval, { maxLength: 8 }), (intervals) => {
    const ranges = intervals.map(({ isV6, from, length }, index) => {
      const toAddress = (number) => (isV6 ? `::${number.toString(16)}` : `0.0.0.${number}`);
      return [String(index), { cidr: `${toAddress(0)}/24`, start: toAddress(from), end: toAddress(from + length) }];
    });
    const reported = validateDhcpRanges(ranges).flatMap((error) => {
      const [first, ...others] = error.match(/\d/g);
      return others.map((other) => [first, other].sort().join());
    });
    const overlaps = (a, b) => a.isV6 === b.isV6 && a.from <= b.from + b.length && b.from <= a.from + a.length;
    const pairs = intervals.flatMap((a, i) =>
      intervals.flatMap((b, j) => (i < j && overlaps(a, b) ? `${i},${j}` : [])),
    );
    expect(reported.sort()).toEqual(pairs.sort());
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});
