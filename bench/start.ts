// The time until the help is printed, and until a typo in a stack file is reported.
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, timeProcess } from "./measure.ts";
import { settings } from "./settings.ts";
import { forEachInterface, RUNBOOK, Stack } from "./stack.ts";

export const runJob: Job = async (scale) => {
  const env = { PATH: process.env.PATH, HOME: process.env.HOME };
  const help = { runbook: () => timeProcess([...RUNBOOK, "--help"], { env }) };
  if (scale === 1)
    await compareCandidates(
      "--help",
      help,
      { "pulumi --help": () => timeProcess(["pulumi", "--help"], { env }) },
      settings.runs * 3,
    );

  const gate = { objects: [{ kind: "Namespace", name: "default", for: "create" }] };
  const gates = Object.fromEntries(generateNames("gate", 5 * scale).map((name) => [name, gate]));
  const sections = { gates, edgeUpgrade: { targetEnv: "edge", clusterFqdn: "edge.test", artefactsDir: "out" } };
  await withSandbox({}, async (_, directory) => {
    for (const verb of ["preview", "up"] as const)
      await compareCandidates(
        `A config error among ${5 * scale} valid entries, ${verb}`,
        forEachInterface(async (interfaceName) => {
          const sample = await (await Stack.create(directory, interfaceName, sections)).run(verb, { mustFail: true });
          if (!sample.output.includes("Did you mean artifactsDir?")) throw new Error(sample.output);
          return sample;
        }),
      );
  });
};
