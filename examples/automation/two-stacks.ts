// Sets a feature flag in staging, and after an approval in production. Both stacks run one inline program.
// Needs the ConfigMap `features` in the namespaces `staging` and `production`. Run it with: node two-stacks.ts
import { createInterface } from "node:readline/promises";
import { LocalWorkspace, type Stack } from "@pulumi/pulumi/automation/index.js";
import { Cluster, Patch } from "pulumi-runbooks";
import { type StackEvent, StackError, type StackPlan, updateStack } from "pulumi-runbooks/automation";

function selectStack(namespace: string): Promise<Stack> {
  const program = (): Promise<Record<string, unknown>> => {
    const cluster = new Cluster("cluster");
    new Patch("checkout", cluster, { kind: "ConfigMap", namespace, name: "features", set: { "data.checkout": "v2" } });
    return Promise.resolve({ clusterId: cluster.id });
  };
  return LocalWorkspace.createOrSelectStack({ projectName: "feature-flags", stackName: namespace, program });
}

function printChange(event: StackEvent): void {
  if (event.type === "progress" && event.event.type === "applied")
    console.log(`${event.stack}: ${event.event.verb} ${event.event.object}`);
}

async function askOperator(plan: StackPlan): Promise<boolean> {
  console.log(`${plan.text}\nUpdate ${plan.stack}? [yes/no]`);
  for await (const answer of createInterface({ input: process.stdin })) return answer.trim() === "yes";
  return false;
}

// Ctrl-C interrupts the run, which then restores its temporary overrides.
const interruption = new AbortController();
process.once("SIGINT", () => interruption.abort());
const options = { signal: interruption.signal, onEvent: printChange };

try {
  // A failure throws, so production is updated only after staging has succeeded.
  const staging = await updateStack(await selectStack("staging"), options);
  console.log(`staging: ${staging.status}, on cluster ${String(staging.outputs.clusterId)}`);
  const production = await updateStack(await selectStack("production"), { ...options, approve: askOperator });
  console.log(`production: ${production.status}`);
} catch (error) {
  if (!(error instanceof StackError)) throw error;
  console.error(error.message);
  process.exitCode = 1;
} finally {
  process.stdin.destroy();
}
