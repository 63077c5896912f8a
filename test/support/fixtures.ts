import { readFileSync } from "node:fs";
import { join } from "node:path";

/** Replaces each `@KEY@` with `values[KEY]`. Never edit a fixture: a new format gets a new directory. */
export function readFixture(name, values = {}) {
  const text = readFileSync(join(import.meta.dirname, "../fixtures/format-1", name), "utf8");
  return text.replace(/@(\w+)@/g, (_, key) => values[key]);
}
