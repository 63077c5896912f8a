// `runbook rollout up` compared with a shell loop over `pulumi up`, on stacks that each wait on a real API server.
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import { writeProject, writeStack } from "../sandbox/project.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { createEnvironment, RUNBOOK } from "./stack.ts";

const STABLE_FOR = "4s";

export const runJob: Job = (scale) =>
  withSandbox({}, (_, directory) => {
    const stacks = generateNames("site", 2 * scale);
    const gate = { objects: [{ kind: "Namespace", name: "default", for: "create" }], stableFor: STABLE_FOR };

    async function timeOnNewStacks(command: string[]): Promise<Sample> {
      const cwd = mkdtempSync(join(directory, "project-"));
      const options = { cwd, env: { ...createEnvironment(cwd), KUBECONFIG: join(directory, "kubeconfig") } };
      writeProject(cwd);
      await pLimit(2).map(stacks, (stack) => {
        writeStack(cwd, stack, { gates: { gate } });
        return timeProcess(["pulumi", "stack", "init", "--no-select", stack], options);
      });
      const { output, ...sample } = await timeProcess(command, options);
      if (
        !stacks.every((stack) => output.includes(`Plan for stack ${stack},`)) ||
        !output.includes("waiting for stability")
      )
        throw new Error(`Not every stack waited:\n${output}`);
      return sample;
    }

    // The fastest form of the loop skips the previews.
    const loop = `for stack in ${stacks.join(" ")}; do pulumi up -s $stack --yes --skip-preview --non-interactive; done`;
    return compareCandidates(
      `A rollout of ${stacks.length} stacks that each wait ${STABLE_FOR}`,
      { runbook: () => timeOnNewStacks([...RUNBOOK, "rollout", "up", "site-*", "--yes"]) },
      { "a loop over pulumi up": () => timeOnNewStacks(["sh", "-ec", loop]) },
    );
  });
