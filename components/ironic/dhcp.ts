import { parseAddress, parseCidr } from "../../lib/ip-address.ts";
import { formatList } from "../../lib/text.ts";

export interface DhcpRange {
  cidr: string;
  start: string;
  end: string;
  gateway?: string;
}

/** Validates each range, and finds overlapping ranges. Each error starts with the config path of its range. */
export function validateDhcpRanges(ranges: [path: string, DhcpRange][]): string[] {
  return [
    ...ranges.flatMap(([path, range]) => validateRange(range).map((error) => path + error)),
    ...findOverlaps(ranges),
  ];
}

function validateRange(range: DhcpRange): string[] {
  const cidr = parseCidr(range.cidr);
  const errors = (["start", "end", "gateway"] as const).flatMap((key) => {
    if (range[key] === undefined) return [];
    const address = parseAddress(range[key]);
    if (!address) return `.${key} is not an IP address`;
    if (!cidr) return [];
    if (key === "gateway" && cidr.family === 6)
      return ".gateway is not supported for IPv6, which uses router advertisements";
    if (address.family !== cidr.family) return `.${key} and its cidr mix IPv4 and IPv6`;
    return address.value < cidr.first || address.value > cidr.last ? `.${key} is not in its cidr` : [];
  });
  if (!cidr) errors.unshift(".cidr is not an address with a prefix length, such as 192.0.2.0/24");
  const bounds = parseBounds(range);
  return bounds && bounds.start >= bounds.end ? [...errors, ".start is not below its end"] : errors;
}

function findOverlaps(ranges: [path: string, DhcpRange][]): string[] {
  const intervals = ranges.flatMap(([path, range]) => {
    const bounds = parseBounds(range);
    return bounds && bounds.start <= bounds.end ? { path, ...bounds } : [];
  });
  intervals.sort((a, b) => a.family - b.family || Number(a.start - b.start));
  return intervals.flatMap(({ path, family, end }, index) => {
    const paths: string[] = [];
    for (let next = index + 1; next < intervals.length; next++) {
      const other = intervals[next];
      if (other?.family !== family || other.start > end) break;
      paths.push(other.path.replace(/^\./, ""));
    }
    return paths.length > 0 ? `${path} overlaps ${formatList(paths)}` : [];
  });
}

function parseBounds(range: DhcpRange): { family: number; start: bigint; end: bigint } | undefined {
  const [start, end] = [parseAddress(range.start), parseAddress(range.end)];
  return start && start.family === end?.family
    ? { family: start.family, start: start.value, end: end.value }
    : undefined;
}
