// Steps for the key-value API of verify.test.ts. Each has one deliberate fault, except `correct` and `waiting`.
import { request } from "node:http";
import { defineStep, planChange, planInOrder, planWait, z } from "pulumi-runbooks/sdk";

const planPut = (key, value = "1") => planChange({ verb: "write", object: key, reason: value, change: { key, value } });
const planRemoval = (key) => planChange({ verb: "delete", object: key, reason: "undo", change: { key } });
const readValues = async ({ url }) => (await fetch(url)).json();
const writeValue = (url, key, value) => fetch(`${url}/${key}`, { method: value ? "PUT" : "DELETE", body: value });

function defineHttpStep(name, overrides) {
  return defineStep({
    name,
    isStandalone: true,
    schema: z.object({ url: z.url() }),
    observe: readValues,
    plan: (_args, { a }) => (a ? [] : planPut("a")),
    apply: ({ key, value }, _signal, { url }) => writeValue(url, key, value),
    getSubject: ({ url }) => url,
    ...overrides,
  });
}

export const correct = defineHttpStep("correct", {
  plan: (_args, { a, b }) => planInOrder(!a && planPut("a"), !b && planPut("b")),
  undo: (_args, { a, b }) => planInOrder(b && planRemoval("b"), a && planRemoval("a")),
});

export const waiting = defineHttpStep("waiting", { plan: () => planWait("a", "is missing") });

export const notIdempotent = defineHttpStep("notIdempotent", {
  plan: (_args, _values, { attempts }) => (attempts.length > 0 ? [] : planPut("a")),
});

let isApplied = false;
export const withModuleState = defineHttpStep("withModuleState", {
  plan: () => (isApplied ? [] : planPut("a")),
  async apply({ key, value }, _signal, { url }) {
    await writeValue(url, key, value);
    isApplied = true;
  },
});

export const neverConverging = defineHttpStep("neverConverging", {
  plan: (_args, { misspelled }) => (misspelled ? [] : planPut("a")),
});

export const twoFetches = defineHttpStep("twoFetches", {
  async apply(_change, _signal, { url }) {
    await writeValue(url, "a", "1");
    await writeValue(url, "b", "1");
  },
});

export const twoRequests = defineHttpStep("twoRequests", {
  async apply(_change, _signal, { url }) {
    for (const key of ["a", "b"])
      await new Promise((resolve) => request(`${url}/${key}`, { method: "PUT" }, resolve).end("1"));
  },
});

export const writingInObserve = defineHttpStep("writingInObserve", {
  observe: (args) => writeValue(args.url, "session", "1").then(() => readValues(args)),
});

export const unlistedChange = defineHttpStep("unlistedChange", {
  plan: (_args, { a, b }) => (a ? [!b && planPut("b")] : planPut("a")),
});

export const throwing = defineHttpStep("throwing", {
  apply() {
    throw new RangeError("the quota is exceeded");
  },
});

export const emptyUndo = defineHttpStep("emptyUndo", { undo: () => [] });

export const unsafeUndo = defineHttpStep("unsafeUndo", {
  plan: (_args, { a, b }) => [!a && planPut("a"), !b && planPut("b")],
  undo: (_args, { a }) => (a ? planRemoval("a") : []),
  async apply({ key, value }, _signal, { url }) {
    await writeValue(url, key, value);
    if (!value) await writeValue(url, "b");
  },
});
