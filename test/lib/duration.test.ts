import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseTimeoutFlag } from "../../automation/cli/wait-flags.ts";
import { buildScript } from "../../operations/command/script.ts";
import { durationSchema } from "../../config/schema.ts";
import { formatDuration, isGoDuration, toMilliseconds } from "../../lib/duration.ts";

const GO_DURATIONS = [
  ["500ms", 500],
  ["1m30s", 90_000],
  ["30s1m", 90_000],
  ["1h30m", 5_400_000],
  ["1.5h", 5_400_000],
  ["2h45m30.5s", 9_930_500],
  [".5s", 500],
  ["5.s", 5000],
  ["1500us", 1.5],
  ["1500\u00b5s", 1.5],
  ["1500\u03bcs", 1.5],
  ["2000000ns", 2],
  ["23h59m60s", 86_400_000],
];
const EXTENDED_DURATIONS = [
  ["90 s", 90_000],
  ["10M", 600_000],
  ["1H 30M", 5_400_000],
  ["2 minutes", 120_000],
  ["1d", 86_400_000],
  ["+5s", 5000],
];

test.for([...GO_DURATIONS, ...EXTENDED_DURATIONS])("%s is %d ms, in config and in --timeout", ([text, expected]) => {
  expect([durationSchema.parse(text), parseTimeoutFlag(text)].map(toMilliseconds)).toEqual([expected, expected]);
});

test("isGoDuration rejects the extensions", () => {
  expect(GO_DURATIONS.filter(([text]) => !isGoDuration(text))).toEqual([]);
  expect(EXTENDED_DURATIONS.filter(([text]) => isGoDuration(text))).toEqual([]);
});

test.for(["", "-", "90", "1m30", "s", ".s", "1..5s", "1,5h", "1e3s", "1h-5m", "--1s", "1hs", "1constructor", "PT1M"])(
  "%j is invalid",
  (text) => {
    expect([toMilliseconds(text), isGoDuration(text)]).toEqual([NaN, false]);
    expect(durationSchema.safeParse(text).error.issues).toMatchObject([
      { message: expect.stringMatching(/with a unit/) },
    ]);
  },
);

test.for(["0", "0h0m", "-1m30s", "24h1ms", "2 days", "1w"])("%s is out of range in config", (text) => {
  expect(() => durationSchema.parse(text)).toThrow("more than 0s and at most 24h");
});

test.for(["0.5ms", "300ms", "1.5s", "1m", "1m30s", "1h5s", "2h45m30.5s", "1d12h", "100d"])(
  "%s is formatted without rounding",
  (text) => expect(formatDuration(toMilliseconds(text))).toBe(text),
);

test.for([
  ["1m30s", 90],
  ["1m0.5s", 61],
  // timeout(1) treats 0 as no timeout.
  ["500us", 1],
])("a command timeout of %s reaches the shell as %d seconds", ([timeout, expected]) => {
  expect(buildScript({ run: "true", env: {}, timeout }, undefined, true)).toContain(`timeout -k 10 ${expected} sh`);
});

test("parsing takes linear time", () => {
  const startedAt = performance.now();
  for (const fragment of ["1", "1.", "1s", "1 ", " ", "s"])
    expect(toMilliseconds(`1${fragment.repeat(100_000)}!`)).toBeNaN();
  expect(performance.now() - startedAt).toBeLessThan(3000);
});

test("formatting round-trips, and concatenated durations add up", async () => {
  const property = fc.property(fc.array(fc.nat(), { minLength: 1 }), (values) => {
    const expected = values.reduce((sum, value) => sum + value);
    expect(toMilliseconds(values.map(formatDuration).join(""))).toBeCloseTo(expected, 3);
  });
  await fc.assert(property, { seed: 1 });
});
