import { join } from "node:path";
import { expect, test } from "vitest";
import { REPOSITORY_ROOT, startProcess } from "../../support/project.ts";

// The arguments are unknown, as in a preview, so no step connects to a hypervisor.
const PROGRAM = `
import * as pulumi from "${REPOSITORY_ROOT}/node_modules/@pulumi/pulumi/index.js";
import { OkdCluster } from "${REPOSITORY_ROOT}/dist/components/index.cjs";
await pulumi.runtime.setMocks({
  call: () => ({}),
  newResource({ type, name, inputs }) {
    if (type.startsWith("pulumi:providers")) console.log(JSON.stringify({ type, inputs }));
    return { id: name, state: { ...inputs, secrets: { kubeconfig: "of " + name } } };
  },
}, "site", "test", true);
const okd = new OkdCluster("okd", pulumi.output(pulumi.unknown));
console.log(okd.provider === okd.provider);
`;

test("OkdCluster creates one provider of @pulumi/kubernetes, with the cluster's kubeconfig", async () => {
  const run = startProcess(process.execPath, ["--input-type=module", "--eval", PROGRAM], {
    cwd: join(REPOSITORY_ROOT, "test/upstream"),
  });
  const { code, output, stdout } = await run.finished;
  expect(code, output).toBe(0);
  expect(stdout).toMatch(/^true$/m);
  expect(stdout.match(/pulumi:providers:kubernetes.*/g)).toEqual([expect.stringContaining("of okd.install")]);
});
