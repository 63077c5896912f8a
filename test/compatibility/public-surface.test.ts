// The public names of release 0.2.0 must exist in every later release.
// test/compatibility/stored-formats.engine.test.ts checks the `--json` fields and stack outputs that need a cluster.
import { expect, test } from "vitest";
import { buildNginxIngress, buildNginxManifests } from "../../sandbox/ingress.ts";
import { runCli } from "../support/project.ts";
import {
  expectJsonFields,
  expectSupersetOfSnapshot,
  listCliNames,
  listConfigKeys,
  listDeclaredExports,
  listValueExports,
} from "../support/public-surface.ts";

test("stack.schema.json has every released config key and enum value", () => {
  expectSupersetOfSnapshot("config keys", listConfigKeys());
});

test("the CLI has every released command, flag and argument", async () => {
  expectSupersetOfSnapshot("CLI", await listCliNames());
});

test("the package has every released entry point and value export", async () => {
  expectSupersetOfSnapshot("entry points and value exports", await listValueExports());
});

test("the package declares every released type and value", () => {
  expectSupersetOfSnapshot("declared exports", listDeclaredExports());
});

test("ingress audit --json has every released field", async () => {
  const items = [
    ...buildNginxManifests("nginx", { config: { "enable-modsecurity": "true" } }),
    buildNginxIngress("shop/web", "nginx", "web.test", {
      "whitelist-source-range": "10.0.0.0/8",
      "proxy-body-size": "8m",
    }),
    buildNginxIngress("shop/admin", "nginx", "admin.test", { "enable-modsecurity": "true" }),
    buildNginxIngress("shop/accepted", "nginx", "accepted.test", { "enable-modsecurity": "true" }),
  ];
  const { code, stdout, output } = await runCli(
    ["ingress", "audit", "-", "--json", "--accept-offline", "shop/accepted:enable-modsecurity"],
    JSON.stringify({ apiVersion: "v1", kind: "List", items }),
  );
  expect(code, output).toBe(1);
  expectJsonFields("ingress audit", stdout);
});

test("the --json output for invalid input has every released field", async () => {
  const { code, stdout, output } = await runCli(["ingress", "audit", "-", "--json"], "{");
  expect(code, output).toBe(1);
  expectJsonFields("a command with invalid input", stdout);
});
