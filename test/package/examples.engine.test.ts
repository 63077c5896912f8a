// The examples and the output of `runbook init step`, in a project that has installed the tarball.
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startDnsApi } from "../../examples/steps/dns-api.ts";
import { CONFIG_MAP, NAMESPACE } from "../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { installPackage, startControlPlane } from "../support/package.ts";
import { REPOSITORY_ROOT } from "../support/project.ts";
import { buildRef } from "../support/sandbox.ts";

const PROGRAM = `
import { declareStack } from "pulumi-runbooks";
import dnsRecords from "./steps/dns-records.ts";
import siteBanners from "./steps/site-banners.ts";

export default () => declareStack({ sections: [dnsRecords, siteBanners] });
`;

test("the examples and a generated step work with the installed package", { timeout: 600_000 }, async () => {
  const { home, directory, sh } = await installPackage("tarball", ["vitest", "@types/node"]);
  cpSync(join(REPOSITORY_ROOT, "examples/steps"), join(directory, "steps"), { recursive: true });
  cpSync(join(REPOSITORY_ROOT, "examples/automation/two-stacks.ts"), join(directory, "two-stacks.ts"));
  writeFileSync(join(directory, "index.ts"), PROGRAM);
  await sh("runbook init step site-banners");

  const [vitestOutput, nodeOutput] = await Promise.all([
    sh("NO_COLOR=1 vitest run --no-file-parallelism site-banners maintenance-notices"),
    sh("node --test --test-reporter=tap steps/dns-records.test.ts"),
    sh(`'${REPOSITORY_ROOT}/node_modules/.bin/tsc'`),
  ]);
  expect([vitestOutput, nodeOutput]).toEqual([
    expect.stringMatching(/Tests +5 passed \(5\)/),
    expect.stringContaining("# pass 2"),
  ]);

  const { client } = await startControlPlane(home);
  const readData = async (path) => (await client.get(buildRef(CONFIG_MAP, path)))?.data;
  const api = await startDnsApi("test-token");
  onTestFinished(api.stop);
  const config = {
    "runbooks:cluster": {},
    "runbooks:siteBanners": { example: { name: "greeting", message: "Hello" } },
    "runbooks:dnsRecords": { shop: { api: api.url, token: "test-token", host: "shop.test", address: "192.0.2.10" } },
  };
  writeFileSync(join(directory, "Pulumi.dev.yaml"), JSON.stringify({ config }));
  await sh("runbook up --stack dev --yes");
  expect([await readData("default/greeting"), api.records.get("shop.test")?.address]).toEqual([
    { message: "Hello" },
    "192.0.2.10",
  ]);

  for (const namespace of ["staging", "production"])
    await createObjects(
      client,
      buildManifest(NAMESPACE, namespace),
      buildManifest(CONFIG_MAP, `${namespace}/features`),
    );
  const readFlags = async () => [await readData("staging/features"), await readData("production/features")];
  expect(await sh("echo no | node two-stacks.ts")).toMatch(
    /staging: changed.*Update production\?.*production: declined/s,
  );
  expect(await readFlags()).toEqual([{ checkout: "v2" }, undefined]);
  expect(await sh("echo yes | node two-stacks.ts")).toContain("production: changed");
  expect(await readFlags()).toEqual([{ checkout: "v2" }, { checkout: "v2" }]);
});
