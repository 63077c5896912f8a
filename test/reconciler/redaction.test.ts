import { describe, expect, test } from "vitest";
import { parseFieldPath } from "../../lib/field-path.ts";
import { formatValue, isAnnotationSafe, redactMessage } from "../../reconciler/redaction.ts";

describe("a live value", () => {
  const CONTAINER = "spec.containers[name=auth]";

  test.for([
    [`${CONTAINER}.image`, "registry.test/auth:1.2@sha256:0123456789abcdef"],
    ["metadata.labels.commit", "3fa77f9c2b"],
    ["spec.source.targetRevision", "fece618146bf24bfd1de0cb64e9ce8d27cc70727"],
    ["data.mode", "maintenance"],
    ["data.key", "value"],
    ["data.endpoint", "https://s3.eu-west-1.example.test:8443/v2"],
    ["data.timeout", "30s"],
    [`${CONTAINER}.env[name=LOG_LEVEL].value`, "debug"],
    [`${CONTAINER}.args`, ["--log-level=info", "--port", "8080"]],
    [`${CONTAINER}.env[name=CACHE_BYPASS].value`, "always"],
    ["spec.automountServiceAccountToken", true],
    ["spec.replicas", 3],
  ])("at %s is printed: %j", ([path, value]) =>
    expect(formatValue(parseFieldPath(path), value, "cluster")).toBe(JSON.stringify(value)),
  );

  test.for([
    [`${CONTAINER}.env[name=DB_PASSWORD].value`, "marker"],
    [`${CONTAINER}.env[name=DB_PASSWORD]`, { name: "DB_PASSWORD", value: "marker" }],
    [`${CONTAINER}.env[name=PGPASS]`, { name: "PGPASS", value: "marker" }],
    [`${CONTAINER}.env[name=DBPASS].value`, "marker"],
    [`${CONTAINER}.env[name=MASTERKEY].value`, "marker"],
    [`${CONTAINER}.env[name=SMTP].value`, "markerhorse"],
    [`${CONTAINER}.env[name=DATABASE_URL].value`, "postgres://app:marker@db/shop"],
    [`${CONTAINER}.args`, ["--password", "marker"]],
    [`${CONTAINER}.args[0]`, "--api-key=marker"],
    ["data.stripe", "marker4eC39HqLyjWDarjtT1zdp7dc"],
    ["data.smtp", "marker2"],
    ["data.apiKey", "marker"],
    ["data.app.properties", "mode=fast\ndb.password=marker"],
    ["spec.source.helm.valuesObject", { database: { password: "marker" } }],
    ["spec.source.repoURL", "https://marker@git.example.test/site.git"],
  ])("at %s is redacted, in plans and in errors: %j", ([text, value]) => {
    const path = parseFieldPath(text);
    const object = path.reduceRight((child, segment) => {
      if (typeof segment === "string") return { [segment]: child };
      return [typeof segment === "number" ? child : { ...segment, ...child }];
    }, value);
    const message = redactMessage(`Invalid value: ${JSON.stringify(value)}`, [object], []);
    for (const output of [formatValue(path, value, "cluster"), message]) {
      expect(output).toContain("(redacted)");
      expect(output).not.toContain("marker");
    }
    expect(isAnnotationSafe(path, value)).toBe(false);
  });

  test("at a secret path is redacted in errors", () =>
    expect(redactMessage("invalid: fast", [{ data: { mode: "fast" } }], [["data", "mode"]])).toBe(
      "invalid: (redacted)",
    ));

  test("after a password flag is redacted", () =>
    expect(formatValue(["args", 1], "marker", "cluster", ["--password", "marker"])).toBe("(redacted)"));

  test.for([
    ["spec.replicas", 3, true],
    ["spec.syncPolicy.automated", { prune: true }, true],
    ["data.mode", "fast", false],
    ["spec.source.helm.valuesObject", { pin: 1234 }, false],
  ])("at %s, %j, may be in the annotation: %s", ([path, value, expected]) =>
    expect(isAnnotationSafe(parseFieldPath(path), value)).toBe(expected),
  );
});
