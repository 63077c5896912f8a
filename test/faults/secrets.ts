import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { encodeBase64 } from "../../sandbox/tls.ts";
import { createProject } from "../support/project.ts";

export function testSecrets(scenario) {
  test("no secret reaches output, JSON, process arguments, a saved plan or state", async () => {
    const sandbox = await scenario.start();
    await scenario.makeTargetsReady?.(sandbox);
    const project = createProject({});
    const { overrides, listSecretMarkers } = await scenario.injectSecrets(sandbox, dirname(project.stackFile));
    project.configure({ ...scenario.buildSections(sandbox, overrides), cluster: {} });
    await project.pulumi("stack", "init");
    const configSet = project.startPulumi("config", "set", "--secret", "--path", "runbooks:cluster.kubeconfig");
    configSet.child.stdin.end(sandbox.controlPlane.renderKubeconfig("operator"));
    expect((await configSet.finished).code).toBe(0);
    const initialMarkers = await listSecretMarkers();

    const captured = [];
    const commands = [
      () => project.startPulumi("preview", "--diff"),
      () => project.startPulumi("preview", "--json"),
      () => project.startRunbook("preview", "--json", "--save-plan", "plan.json"),
      () => project.startRunbook("up", "--yes", "--json"),
      () => project.startRunbook("outputs"),
      () => project.startPulumi("destroy", "--yes", "--diff"),
    ];
    for (const command of commands) {
      const run = command();
      // eslint-disable-next-line no-restricted-syntax -- The interval samples the process list, and the test does not wait for it.
      const sampler = setInterval(() => captured.push(...run.listProcesses().map(({ args }) => args)), 200);
      const { code, output } = await run.finished.finally(() => clearInterval(sampler));
      expect(code, output).toBe(0);
      captured.push(output);
    }

    const allText = [
      ...captured,
      project.readBackendText(),
      ...["plan.json", "Pulumi.test.yaml"].map((name) => readFileSync(join(dirname(project.stackFile), name), "utf8")),
    ].join("\n");
    expect(allText).toContain("pulumi-nodejs:dynamic/runbooks:Step");
    const secrets = [sandbox.controlPlane.tokens.operator, ...initialMarkers, ...(await listSecretMarkers())];
    expect(secrets.filter((secret) => allText.includes(secret) || allText.includes(encodeBase64(secret)))).toEqual([]);
  });
}
