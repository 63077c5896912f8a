// Input files in the encodings that editors produce, and an assertion for input errors.
import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { createTemporaryDirectory } from "./project.ts";

/** No error may contain this value. */
export const SECRET = "s3cr3t-marker";

export const toCrlf = (text) => text.replaceAll("\n", "\r\n");
export const addBom = (text) => `\uFEFF${text}`;
export const toUtf16 = (text) => Buffer.from(addBom(text), "utf16le");

export function writeTemporaryFile(contents) {
  const path = join(createTemporaryDirectory(), "file");
  writeFileSync(path, contents);
  return path;
}

/** A sparse file of 8 GiB. */
export function createOversizedFile() {
  const path = writeTemporaryFile("");
  truncateSync(path, 8 * 2 ** 30);
  return path;
}

/** Expects `promise` to reject with diagnostics that all have `code` and a hint, and with a text that matches `pattern`. */
export async function expectInputError(promise, code, pattern = "") {
  const error = await promise.then(
    () => expect.unreachable("the input was accepted"),
    (reason) => reason,
  );
  expect(error.diagnostics, error.message).toMatchObject(
    error.diagnostics.map(() => ({ code, hint: expect.any(String) })),
  );
  expect(error.message).toMatch(pattern);
  expect(error.message).not.toContain(SECRET);
}
