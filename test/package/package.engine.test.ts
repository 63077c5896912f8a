// The package as npm installs it into an empty directory.
import { appendFileSync, cpSync, existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Client } from "../../kubernetes/client.ts";
import { CONFIG_MAP } from "../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { IS_EXHAUSTIVE } from "../faults/fault-case.ts";
import { createShell, installPackage, startControlPlane } from "../support/package.ts";
import { createTemporaryDirectory, REPOSITORY_ROOT, runCli } from "../support/project.ts";
import { buildRef } from "../support/sandbox.ts";
import { grantExampleRole } from "../support/stacks.ts";

const PROGRAM = `
import type { Output } from "@pulumi/pulumi";
import { Cluster, Patch, Ready, RunbookStack } from "pulumi-runbooks";

const cluster = new Cluster("site");
const source = new Ready("source", cluster, {
  objects: [{ kind: "ConfigMap", name: "default/source", outputs: { color: ".data.color" } }],
});
export const color = source.outputs.color;
new Patch("copy", cluster, { kind: "ConfigMap", namespace: "default", name: "copy", set: { "data.color": color } });
export const idOfDev: Output<string> = new RunbookStack("dev").output("cluster").id;

export type Address = ReturnType<typeof getAddresses>;
function getAddresses(stack: RunbookStack): Output<string[]> {
  // @ts-expect-error A patch needs a kind.
  new Patch("bad", cluster, { name: "a" });
  // @ts-expect-error There is no such section.
  stack.output("ingress.public");
  return stack.output("ingressCutovers.public").addresses;
}
`;

describe("the installed package", { timeout: 400_000 }, () => {
  test("from a Git URL, init's project and a typed program run, also after a move and an upgrade", async () => {
    const { home, directory, sh } = await installPackage("Git URL");
    expect(readdirSync(join(directory, "node_modules/@pulumi")), "no upstream provider is installed").toEqual([
      "pulumi",
    ]);
    const [, schema] = /\$schema=(.*)/.exec(readFileSync(join(directory, "Pulumi.dev.yaml"), "utf8"));
    expect(existsSync(join(directory, schema)), schema).toBe(true);

    const controlPlane = await startControlPlane(home);
    await createObjects(
      controlPlane.client,
      buildManifest(CONFIG_MAP, "default/source", { data: { color: "green" } }),
      buildManifest(CONFIG_MAP, "default/copy"),
    );
    writeFileSync(join(directory, "Pulumi.dev.yaml"), "config:\n  runbooks:cluster: {}\n");
    await sh("runbook up --stack dev --yes");

    writeFileSync(join(directory, "index.ts"), PROGRAM);
    writeFileSync(join(directory, "Pulumi.own.yaml"), "{}");
    const [previewed] = await Promise.all([
      sh("runbook preview --stack own"),
      sh(
        `${REPOSITORY_ROOT}/node_modules/.bin/tsc --noEmit --strict --skipLibCheck --module nodenext --types node index.ts`,
      ),
    ]);
    expect(previewed).toMatch(/^Not checked: copy .*\[plan\/unchecked]/m);
    expect(await sh("runbook up --stack own --yes --json")).toMatch(/"idOfDev": "[\w-]{36}"/);
    expect((await controlPlane.client.get(buildRef(CONFIG_MAP, "default/copy"))).data).toEqual({ color: "green" });

    const movedDirectory = join(home, "moved");
    renameSync(directory, movedDirectory);
    const installed = join(movedDirectory, "node_modules/pulumi-runbooks");
    for (const file of ["components/provider.cjs", "components/index.cjs"])
      appendFileSync(join(installed, "dist", file), "\nexports.added = () => 2;\n");
    const text = readFileSync(join(installed, "package.json"), "utf8");
    writeFileSync(join(installed, "package.json"), JSON.stringify({ ...JSON.parse(text), version: "9.0.0" }));
    // A destroy runs the provider stub in the state, and not the program.
    await createShell(
      movedDirectory,
      home,
    )("runbook preview --stack own --detailed-exit-code; runbook destroy --stack own --yes --skip-preview");
    expect((await controlPlane.client.get(buildRef(CONFIG_MAP, "default/copy"))).data).toBeUndefined();
  });

  test.runIf(IS_EXHAUSTIVE)("from a tarball, init's upgrade runs on the sandbox, with the example roles", async () => {
    const { directory, sh } = await installPackage("tarball");
    const runInSandbox = (command, expected) => sh(`. .sandbox/activate; ${command}`, expected);
    try {
      await sh("runbook sandbox up");
      const client = await Client.connect({ kubeconfig: join(directory, ".sandbox/kubeconfig-admin") });
      cpSync(join(directory, ".sandbox/kubeconfig-guest"), join(directory, ".sandbox/kubeconfig"));
      await grantExampleRole(client, "preview");
      expect(await runInSandbox("runbook preview --stack dev --detailed-exit-code", 2)).toMatch(
        /^Not checked: .*ClusterPolicy/m,
      );
      await grantExampleRole(client, "up");
      await runInSandbox("runbook up --stack dev --yes; runbook preview --stack dev --detailed-exit-code");
      expect(readdirSync(join(directory, "out"))).toEqual(["Full_server.crt", "db.der", "signed_ipxe.efi"]);
      expect(readFileSync(join(directory, "Pulumi.dev.yaml"), "utf8"), "Pulumi keeps the comments").toContain(
        "$schema=",
      );
    } finally {
      await sh("runbook sandbox down");
    }
  });
});

test("init overwrites no file, and prints the install command", async () => {
  const directory = createTemporaryDirectory();
  writeFileSync(join(directory, ".gitignore"), "notes\r\nout/\r\n");
  writeFileSync(join(directory, "tool.js"), "");
  expect([(await runCli(["init", directory])).stderr, readdirSync(directory).length]).toEqual([
    expect.stringMatching(/\[cli\/directory-in-use].*CommonJS/),
    2,
  ]);
  writeFileSync(join(directory, "package.json"), '{ "type": "module" }');
  expect((await runCli(["init", directory])).stdout).toContain("npm install --install-links");
  expect(readFileSync(join(directory, ".gitignore"), "utf8")).toMatch(
    /^notes\r\nout\/\r\nnode_modules\/\n.sandbox\/\n.env\n$/,
  );
  expect(await runCli(["init", directory])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/\[cli\/directory-in-use].*Pulumi.dev.yaml/),
  });
});
