// The overhead of the Ironic component: the time of an `up`, minus the operators' busy time, minus an empty `up`.
import {
  buildImages,
  buildMinimalConfig,
  buildOpenStackCrds,
  prepareNamespace,
  SimulatedOperators,
} from "../sandbox/ironic/openstack.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job } from "./measure.ts";
import { getPercentile } from "./report.ts";
import { forEachInterface, Stack } from "./stack.ts";

const buildCredentialConfig = (...roles: string[]): object => ({ applicationCredential: { enabled: true, roles } });
const UPDATED = { images: buildImages("2") };
const STAGES: Record<string, object> = {
  install: buildCredentialConfig("admin"),
  "image update": { ...UPDATED, ...buildCredentialConfig("admin") },
  rotation: { ...UPDATED, ...buildCredentialConfig("admin", "service") },
  "credentials off": UPDATED,
  disable: { enabled: false },
};

export const runJob: Job = (scale) => {
  const operators = new SimulatedOperators(1000, 300);
  const ironicConductors = generateNames("group", scale).map((conductorGroup) => ({
    conductorGroup,
    storageRequest: "10G",
  }));

  async function measureOverhead(stack: Stack): Promise<number> {
    const latencies = Object.values(operators.latencies);
    for (const { busyIntervals } of latencies) busyIntervals.length = 0;
    let { seconds } = await stack.run("up");
    let busyUntil = 0;
    for (const [from, to] of latencies.flatMap(({ busyIntervals }) => busyIntervals).sort(([a], [b]) => a - b)) {
      seconds -= Math.max(to - Math.max(from, busyUntil), 0) / 1000;
      busyUntil = Math.max(busyUntil, to);
    }
    return seconds;
  }

  let runCount = 0;
  return withSandbox({ crds: buildOpenStackCrds(), simulators: operators.simulators }, ({ client }, directory) =>
    compareCandidates(
      `Ironic with ${scale} conductor groups, maximum overhead of a stage`,
      forEachInterface(async (interfaceName) => {
        const namespace = `cloud-${runCount++}`;
        await prepareNamespace(client, namespace);
        const stack = await Stack.create(directory, interfaceName, { cluster: {} });
        const idle = getPercentile([
          await measureOverhead(stack),
          await measureOverhead(stack),
          await measureOverhead(stack),
        ]);
        const overheads = new Map<string, number>();
        for (const [stage, changes] of Object.entries(STAGES)) {
          const template = { ironicConductors };
          stack.configure({
            cluster: {},
            ironic: { ...buildMinimalConfig(namespace), template, protect: false, ...changes },
          });
          overheads.set(stage, (await measureOverhead(stack)) - idle);
        }
        const stages = [...overheads].map(([stage, seconds]) => `${stage} ${seconds.toFixed(2)}`);
        return { seconds: Math.max(...overheads.values()), note: `idle ${idle.toFixed(2)}, ${stages.join(", ")}` };
      }),
    ),
  );
};
