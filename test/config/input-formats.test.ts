// The input formats, with the encodings and spellings that real files have.
import { describe, expect, test } from "vitest";
import { loadPlan } from "../../automation/engine/saved-plan.ts";
import { resolveSettings } from "../../components/edge-upgrade/settings.ts";
import { parseCertificates } from "../../integrations/tls/certificates.ts";
import { createSelfSignedCertificate } from "../../sandbox/tls.ts";
import {
  addBom,
  createOversizedFile,
  expectInputError,
  SECRET,
  toCrlf,
  toUtf16,
  writeTemporaryFile,
} from "../support/input-files.ts";

describe("the env file", () => {
  const VALID_ENV_FILE = `TARGET_ENV=edge\nGIT_TOKEN=${SECRET}\nCLUSTER_FQDN=edge.test\n`;
  const resolveEnvFile = (contents, config = {}, environment = {}) =>
    resolveSettings("edgeUpgrade", { envFile: writeTemporaryFile(contents), ...config }, environment);

  test.for([
    ["unmodified", VALID_ENV_FILE],
    ["with CRLF", toCrlf(VALID_ENV_FILE)],
    ["with a BOM", addBom(VALID_ENV_FILE)],
    ["without a trailing newline", VALID_ENV_FILE.trim()],
    [
      "with a shebang, comments and empty lines",
      "#!/bin/bash\n\n# TARGET_ENV=old\nTARGET_ENV=edge # ours\n\n\nCLUSTER_FQDN=edge.test\n",
    ],
    ["with export and quotes", `export TARGET_ENV="edge"\n  export\tCLUSTER_FQDN='edge.test'\nNAME="a b"\n`],
    ["with spaces", "TARGET_ENV = edge  \nCLUSTER_FQDN= edge.test\t\n"],
    ["with repeated keys", `CLUSTER_FQDN=old.test\nTARGET_ENV=\n${VALID_ENV_FILE}`],
    ["in a different case", "target_env=Edge\ncluster_fqdn=EDGE.Test.\n"],
    ["with shell code", `if true; then\n  echo $(date)\nfi\nOTHER=$(false)\n${VALID_ENV_FILE}`],
    ["with Latin-1 text", Buffer.from(`# Zürich\n${VALID_ENV_FILE}`, "latin1")],
    ["with an unmatched quote in another value", `PASSWORD="${SECRET}\n${VALID_ENV_FILE}`],
  ])("is read %s", async ([, contents]) => {
    const settings = await resolveEnvFile(contents);
    expect(settings).toMatchObject({ targetEnv: "edge", bootHost: "tinkerbell-haproxy.edge.test", bootPort: 443 });
    expect(JSON.stringify(settings)).not.toContain(SECRET);
  });

  test("overrides the environment, and is overridden by the config", async () => {
    const environment = { TARGET_ENV: "environment", CLUSTER_FQDN: "environment.test" };
    expect(await resolveEnvFile(VALID_ENV_FILE, { targetEnv: "config" }, environment)).toMatchObject({
      targetEnv: "config",
      bootHost: "tinkerbell-haproxy.edge.test",
    });
    expect(await resolveEnvFile("TARGET_ENV=\nCLUSTER_FQDN=edge.test:8443", {}, environment)).toMatchObject({
      targetEnv: "environment",
      bootPort: 8443,
    });
  });

  test.for([
    ["has neither key", `GIT_TOKEN=${SECRET}`, "config/invalid", /TARGET_ENV[^]*CLUSTER_FQDN/],
    [
      "requires shell expansion",
      "TARGET_ENV=edge\nCLUSTER_FQDN=${NAME}.test",
      "config/invalid",
      /CLUSTER_FQDN.*shell syntax/,
    ],
    [
      "has an unclosed quote",
      `TARGET_ENV=edge\nCLUSTER_FQDN="edge.test\nGIT_TOKEN=${SECRET}"\n`,
      "config/invalid",
      /domain name/,
    ],
    ["has a URL for a domain", "TARGET_ENV=edge\nCLUSTER_FQDN=https://edge.test/", "config/invalid", /domain name/],
    ["is UTF-16", toUtf16(VALID_ENV_FILE), "file/invalid", /UTF-8/],
    ["exceeds the size limit", "#".repeat(2 ** 20 + 1), "file/too-large", /1 MiB/],
  ])("is rejected if it %s", ([, contents, ...expected]) => expectInputError(resolveEnvFile(contents), ...expected));

  test("is rejected if it is missing or exceeds the size limit", async () => {
    await expectInputError(resolveSettings("edgeUpgrade", { envFile: "missing" }), "file/unreadable", /missing/);
    await expectInputError(
      resolveSettings("edgeUpgrade", { envFile: createOversizedFile() }),
      "file/too-large",
      /1 MiB/,
    );
  });
});

describe("the config", () => {
  const resolveConfig = (config) =>
    resolveSettings("edgeUpgrade", config, { TARGET_ENV: "edge", CLUSTER_FQDN: "edge.test" });

  test.for([
    ["an empty section", null, { timeout: "60m" }],
    ["keys without values", { artifactsDir: null, neverReplace: null, envFile: "" }, { neverReplace: [] }],
    ["a quoted boolean", { allowAdmissionPause: "true" }, { allowAdmissionPause: true }],
    ["a quoted false", { allowAdmissionPause: "False" }, { allowAdmissionPause: false }],
    ["a name that YAML parses as a number", { targetEnv: 2027 }, { targetEnv: "2027" }],
    ["one item in place of a list", { neverReplace: "a/b" }, { neverReplace: ["a/b"] }],
    ["a duration with a space", { timeout: "10 m" }, { timeout: "10 m" }],
  ])("accepts %s", async ([, config, expected]) => {
    expect(await resolveConfig(config)).toMatchObject(expected);
  });

  test.for([
    ["a misspelled key", { alowAdmissionPause: true }, "config/unknown-key", /Did you mean allowAdmissionPause\?/],
    ["a key in a different case", { ENVFILE: ".env" }, "config/unknown-key", /Did you mean envFile\?/],
    [
      "a duration without a unit",
      { timeout: 600 },
      "config/invalid",
      /edgeUpgrade.timeout: expected a duration with a unit/,
    ],
    [
      "a Job without its namespace",
      { neverReplace: [SECRET] },
      "config/invalid",
      /edgeUpgrade.neverReplace.0: expected namespace\/name/,
    ],
    [
      "an opt-in that is neither true nor false",
      { allowAdmissionPause: "maybe" },
      "config/invalid",
      /allowAdmissionPause: expected true or false/,
    ],
    ["a list for a section", [], "config/invalid", /edgeUpgrade: expected object/],
  ])("is rejected with %s", ([, config, ...expected]) => expectInputError(resolveConfig(config), ...expected));
});

describe("a PEM file", () => {
  const { cert, key } = createSelfSignedCertificate(["edge.test"]);
  test.for([
    ["with CRLF", toCrlf(cert)],
    ["with a BOM", addBom(cert)],
    ["without a trailing newline", cert.trim()],
    ["with text and a key around it", `subject=CN = edge.test\n\n${key}${cert}\n# end`],
    ["indented", cert.replace(/^/gm, "  ")],
  ])("is read %s", ([, contents]) => {
    expect(parseCertificates(Buffer.from(contents)).map(String)).toEqual([cert]);
  });
});

describe("a saved plan", () => {
  const plan = { format: 1, steps: { step: { clusterId: "id", keys: ["delete Job a/b"], scopes: [] } } };
  const text = JSON.stringify(plan, null, 2);

  test.for([
    ["with CRLF", toCrlf(text)],
    ["with a BOM", addBom(text)],
  ])("is read %s", async ([, contents]) => {
    expect(await loadPlan(writeTemporaryFile(contents))).toEqual(plan);
  });

  test.for([
    ["is truncated", text.slice(0, 40), "file/invalid", /saved plan/],
    ["is Pulumi's own plan", '{"manifest":{}}', "file/invalid", /saved plan/],
    ["is UTF-16", toUtf16(text), "file/invalid", /UTF-8/],
  ])("is rejected if it %s", ([, contents, ...expected]) =>
    expectInputError(loadPlan(writeTemporaryFile(contents)), ...expected),
  );

  test("is rejected if it exceeds the size limit", () =>
    expectInputError(loadPlan(createOversizedFile()), "file/too-large", /32 MiB/));
});
