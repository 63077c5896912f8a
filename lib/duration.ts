// Temporal.Duration parses only ISO 8601, and conda-forge builds Node without Temporal.
const [SECOND_MS, MINUTE_MS, HOUR_MS, DAY_MS] = [1000, 60_000, 3_600_000, 86_400_000];

const UNIT_MS = new Map(
  Object.entries({
    ns: 1e-6,
    "us \u00b5s \u03bcs": 1e-3,
    "ms msec msecs millisecond milliseconds": 1,
    "s sec secs second seconds": SECOND_MS,
    "m min mins minute minutes": MINUTE_MS,
    "h hr hrs hour hours": HOUR_MS,
    "d day days": DAY_MS,
    "w week weeks": 7 * DAY_MS,
  }).flatMap(([units, milliseconds]) => units.split(" ").map((unit) => [unit, milliseconds] as const)),
);

/** A number and its unit. The sticky flag stops at the first mismatch, so matching takes linear time. */
const TERM = /(\d+(?:\.\d*)?|\.\d+) *(\p{L}+) */guy;

/**
 * Parses the syntax of Go's `time.ParseDuration`, such as `1m30s`, extended with spaces, upper case, days, weeks and
 * long unit names. Returns NaN if `duration` is invalid.
 */
export function toMilliseconds(duration: string): number {
  const unsigned = duration.replace(/^[+-]/, "");
  if (unsigned === "0") return 0;
  let [total, parsedLength] = [0, 0];
  for (const [term, number, unit = ""] of unsigned.matchAll(TERM)) {
    total += Number(number) * (UNIT_MS.get(unit.toLowerCase()) ?? NaN);
    parsedLength += term.length;
  }
  if (parsedLength === 0 || parsedLength < unsigned.length) return NaN;
  return duration.startsWith("-") ? -total : total;
}

/** Whether `duration` has no sign and none of the extensions, so that a Go program can parse it unchanged. */
export function isGoDuration(duration: string): boolean {
  return /^[\d.hmsnu\u00b5\u03bc]+$/.test(duration) && toMilliseconds(duration) >= 0;
}

/** Formats a non-negative duration as `300ms`, `1m30s` or `30d`. From one second up, the precision is 1 ms. */
export function formatDuration(milliseconds: number): string {
  if (milliseconds < SECOND_MS) return `${Number(milliseconds.toFixed(6))}ms`;
  const total = Math.round(milliseconds);
  return Object.entries({
    d: Math.floor(total / DAY_MS),
    h: Math.floor((total % DAY_MS) / HOUR_MS),
    m: Math.floor((total % HOUR_MS) / MINUTE_MS),
    s: (total % MINUTE_MS) / SECOND_MS,
  })
    .map(([unit, count]) => (count > 0 ? `${count}${unit}` : ""))
    .join("");
}
