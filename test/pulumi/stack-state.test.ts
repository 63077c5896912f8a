import { expect, test } from "vitest";
import { expectSuccess, REPOSITORY_ROOT, startProcess } from "../support/project.ts";

// The arguments are unknown, as in a preview, so no step looks for a hypervisor.
const PROGRAM = `
import * as pulumi from "${REPOSITORY_ROOT}/node_modules/@pulumi/pulumi/index.js";
import { LibvirtGuest } from "${REPOSITORY_ROOT}/dist/components/index.cjs";
const step = { name: "lab", step: "guests.main", stack: "site/former-name" };
const resources = { urn: { type: "pulumi-nodejs:dynamic/runbooks:Step", outputs: step } };
const failedTokens = new Set();
await pulumi.runtime.setMocks({
  call({ token }) {
    if (failedTokens.has(token)) return { outputs: resources };
    failedTokens.add(token);
    throw { details: "failed to load checkpoint: EOF" };
  },
  newResource({ name, inputs }) {
    if (name === "lab" && inputs.stack) console.log("owner " + inputs.stack);
    return { id: name, state: inputs };
  },
}, "site", "test", true);
new LibvirtGuest("lab", pulumi.output(pulumi.unknown));
`;

test("a read of the state that overlaps with a checkpoint write is repeated", async () => {
  const { stdout } = await expectSuccess(
    startProcess(process.execPath, ["--input-type=module", "--eval", PROGRAM]).finished,
  );
  expect(stdout).toContain("owner site/former-name");
});
