import { expect, test } from "vitest";
import { retryAfterFirstSuccess } from "../../lib/io-errors.ts";

test("a read is retried only after the run's first success", async () => {
  const [run, { signal }] = [{}, new AbortController()];
  const outcomes = [false, true, false, true];
  const read = async () => (outcomes.shift() ? "result" : Promise.reject(new Error("no response")));
  await expect(retryAfterFirstSuccess(run, signal, read)).rejects.toThrow("no response");
  expect(await retryAfterFirstSuccess(run, signal, read)).toBe("result");
  expect(await retryAfterFirstSuccess(run, signal, read)).toBe("result");
});
