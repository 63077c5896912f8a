import { hash, scryptSync } from "node:crypto";

/** Memoizes `computeSlowHash`, which takes tens of milliseconds and is called in every plan. */
const results = new Map<string, string>();

/** A hexadecimal scrypt digest, for publishing a fingerprint of `text` that may be a guessable secret. */
export function computeSlowHash(text: string, salt: string, byteCount: number): string {
  const key = hash("sha256", JSON.stringify([text, salt, byteCount]));
  return results.getOrInsertComputed(key, () => scryptSync(text, salt, byteCount).toString("hex"));
}
