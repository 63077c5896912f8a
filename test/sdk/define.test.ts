import { describe, expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { isStepDefinition } from "../../sdk/define.ts";
import {
  defineSection,
  defineStep,
  parseConfig,
  planChange,
  planError,
  planOutputs,
  planOverride,
  planPatch,
  planWait,
  throwError,
  z,
} from "../../sdk/index.ts";
import { buildObject } from "../support/objects.ts";
import { catchDiagnostic, defineTestStep, planEntry } from "../support/sdk.ts";

const NODE = buildObject({ apiVersion: "v1", kind: "Node" }, "worker-1");
const CHANGE = { verb: "create", object: "record a", reason: "missing", change: {} };
const noop = () => [];

describe("a definition", () => {
  test.for([
    [{ name: "dns-records" }, /name must be in camel case/],
    [{ schema: { node: z.string() } }, /schema must be z\.object/],
    [{ schema: z.object({ after: z.string() }) }, /reserved key after/],
    [{ plan: undefined }, /plan is required/],
    [{ observe: "nodes" }, /observe: expected function, received string/],
    [{ udno: noop }, /udno is not a known key\. Did you mean undo\?/],
    [{ constructor: noop }, /constructor is not a known key/],
    [{ undo: { plan: noop } }, /undo\.observe is required/],
    [{ schema: z.object({ token: z.string() }), secretKeys: ["tokn"] }, /secretKeys has tokn.*Did you mean token\?/],
    [{ apply: noop, undo: noop }, /getSubject is required/],
    [{ overrideKinds: ["Node"] }, /overrideKinds must be a list of/],
  ])("with %o is rejected", ([options, expected]) => expect(() => defineTestStep(options)).toThrow(expected));

  test("that is not an object, or has no steps, is rejected", () => {
    expect(() => defineStep("cordons")).toThrow(/expects an object/);
    expect(() => defineSection({ name: "a", schema: z.object({}), steps: {} })).toThrow(/at least one step/);
  });

  test("gets an anchor and the key protect only if it has an undo", () => {
    const describeStep = ({ stepKeys, schema }) => [stepKeys, Object.keys(schema.shape)];
    expect(describeStep(defineTestStep({ isStandalone: true }))).toEqual([["main"], ["timeout"]]);
    expect(describeStep(defineTestStep({ undo: noop }))).toEqual([
      ["anchor", "main"],
      ["timeout", "protect", "takeOver"],
    ]);
  });

  test.for(Object.entries(SECTIONS))("of the built-in section %s agrees with the registry", async ([name, section]) => {
    const { definition } = await section.load();
    expect(isStepDefinition(definition)).toBe(true);
    const { steps: stepKeys = ["main"], isStandalone = false } = section;
    expect(definition).toMatchObject({ name, stepKeys, isStandalone });
  });
});

describe("the arguments", () => {
  const schema = z.object({ port: z.number(), host: z.string().default("a") });
  const resolve = (options, config) => defineTestStep({ schema, ...options }).resolveArgs("sample.one", config, {});

  test("have the defaults, and the types of the schema", () => {
    expect(resolve({}, { port: "80" })).toMatchObject({ port: 80, host: "a", timeout: "5m" });
  });

  test("have no unknown key, and pass the schema's refinements", () => {
    expect(() => resolve({}, { port: 80, timout: "1m" })).toThrow(/sample\.one\.timout[^]*Did you mean timeout/);
    const refined = schema.refine(({ port }) => port !== 22, "port 22 is reserved");
    expect(() => resolve({ schema: refined }, { port: 22 })).toThrow(/port 22 is reserved/);
  });

  test("must be JSON", () => {
    const transformed = z.object({ url: z.url().transform((text) => new URL(text)) });
    expect(() => resolve({ schema: transformed }, { url: "http://127.0.0.1" })).toThrow(/args\.url must be JSON.*URL/);
  });

  test("of resolveArgs get the added keys", async () => {
    const resolveArgs = async (entry, config) => ({ address: `:${parseConfig(entry, schema.strict(), config).port}` });
    const args = await resolve({ resolveArgs, undo: noop }, { port: 80, timeout: "1m", protect: true });
    expect(args).toMatchObject({ address: ":80", timeout: "1m", protect: true });
  });
});

describe("the result of plan", () => {
  test.for([
    ["a missing return", () => {}, /undefined\. Return \[\]/],
    ["an async function", () => Promise.reject(new Error("unhandled")), /must be synchronous/],
    ["a builder that is not called", () => [planWait], /received function/],
    ["a misspelled key", () => ({ action: [] }), /Did you mean actions\?/],
    ["an unknown verb", () => planChange({ ...CHANGE, verb: "update" }), /verb must be one of create, patch/],
    ["a verb that needs no approval", () => planChange({ ...CHANGE, verb: "refresh" }), /verb must be one of/],
    ["a missing reason", () => planChange({ ...CHANGE, reason: undefined }), /reason: expected string/],
    ["a missing change", () => planChange({ ...CHANGE, change: undefined }), /change is required/],
    [
      "a change that is not JSON",
      () => planChange({ ...CHANGE, change: { at: new Date() } }),
      /change\.at must be JSON/,
    ],
    ["a change without apply", () => planChange(CHANGE), /needs an apply function/],
    ["a code without an area", () => planError("missing", "a", "b"), /area\/name/],
    ["an output that is not JSON", () => planOutputs({ ids: new Set() }), /outputs\.ids must be JSON/],
    ["an override of an unlisted kind", () => planOverride(NODE, { spec: { unschedulable: true } }), /overrideKinds/],
  ])("is invalid for %s", ([, plan, message]) => {
    const expected = { code: "step/invalid-result", object: "sample.one", message: expect.stringMatching(message) };
    expect(catchDiagnostic(() => planEntry(defineTestStep({ plan })))).toMatchObject(expected);
  });

  test("must not write to the cluster in a standalone step", () => {
    const step = defineTestStep({ isStandalone: true, plan: () => planPatch(NODE, { spec: { unschedulable: true } }) });
    expect(() => planEntry(step)).toThrow(/has isStandalone/);
  });

  test("may be a nested list with empty items", () => {
    const plan = () => [false, null, undefined, 0, "", [planWait("a", "b")], { waits: [{ object: "c", state: "d" }] }];
    expect(planEntry(defineTestStep({ plan })).waits.map(({ object }) => object)).toEqual(["a", "c"]);
  });

  test("merges the secret outputs of its parts", () => {
    const plan = () => [planOutputs({ id: 1, secrets: { a: "1" } }), planOutputs({ secrets: { b: "2" } })];
    expect(planEntry(defineTestStep({ plan })).outputs).toEqual({ id: 1, secrets: { a: "1", b: "2" } });
  });

  test("is replaced by the step's own diagnostic if plan calls throwError", () => {
    const step = defineTestStep({ plan: () => throwError("dns/no-zone", "No zone.", "Create it.") });
    expect(catchDiagnostic(() => planEntry(step))).toMatchObject({ code: "dns/no-zone", hint: "Create it." });
  });
});

describe("the values of secretKeys", () => {
  const config = { token: 'walrus"/ 1+@' };
  const defineSecretStep = (options) =>
    defineTestStep({ schema: z.object({ token: z.string().optional() }), secretKeys: ["token"], ...options });

  test("make the config secret", () => {
    expect([config, {}].map(defineSecretStep().containsSecret)).toEqual([true, false]);
  });

  test("are absent from plans and exceptions", () => {
    const plan = (args) => [
      planWait(encodeURIComponent(args.token), JSON.stringify(args)),
      planError("a/b", args.token, ""),
      planWait(new URL(`http://localhost/${args.token}?token=${args.token}`).href, `${new URLSearchParams(args)}`),
    ];
    const throwToken = ({ token }) => {
      throw new Error("denied", { cause: token });
    };
    const results = [
      planEntry(defineSecretStep({ plan }), undefined, { config }),
      catchDiagnostic(() => planEntry(defineSecretStep({ plan: throwToken }), undefined, { config })),
    ].map((result) => JSON.stringify(result));
    for (const text of results) expect([text.includes("[secret]"), text.includes("walrus")]).toEqual([true, false]);
  });

  test.for([
    { plan: ({ token }) => planOutputs({ url: `?${token}` }) },
    { apply: noop, getSubject: ({ token }) => token },
  ])("are rejected where state is not encrypted: %o", (options) => {
    expect(() => planEntry(defineSecretStep(options), undefined, { config })).toThrow(/contains a value of secretKeys/);
  });
});

test("an exception does not reveal the URL form of a value in a secret config", () => {
  const plan = ({ token, path }) => {
    throw new Error(`GET ${path}?token=${encodeURIComponent(token)} failed`);
  };
  const step = defineTestStep({ schema: z.object({ token: z.string(), path: z.string() }), plan });
  const args = step.resolveArgs("test.entry", { token: "walrus/1+@", path: "./zones" }, { isSecret: true });
  const { message } = catchDiagnostic(() => step.steps.main.plan(args, undefined, { attempts: [] }));
  expect(message).toContain("GET ./zones?token=[secret] failed");
});
