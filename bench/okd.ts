// An install on tiny guests, compared with a port of Kubeinit's playbook. Fifty guests would not boot on two cores.
import { getUnavailableReason } from "../sandbox/libvirt/hypervisor.ts";
import { OkdSandbox } from "../sandbox/okd/sandbox.ts";
import { compareCandidates, type Job, type Sample, timeTask, withTemporaryDirectory } from "./measure.ts";
import { runPlaybook } from "./okd-playbook.ts";
import { forEachInterface, Stack } from "./stack.ts";

export const runJob: Job = async (scale) => {
  if (scale > 1) return;
  if (getUnavailableReason()) return console.log(`\nOKD is skipped: ${getUnavailableReason()}.`);
  await compareCandidates(
    "OKD, 3 controllers and 2 computes",
    forEachInterface((interfaceName) =>
      withOkdSandbox((okdSandbox, okd) =>
        withTemporaryDirectory(async (directory) =>
          (await Stack.create(directory, interfaceName, { okd }, okdSandbox.hypervisor.commandPrefix)).run("up"),
        ),
      ),
    ),
    {
      "the Kubeinit port": () =>
        withOkdSandbox((okdSandbox, config) => timeTask(() => runPlaybook(okdSandbox, config))),
    },
  );
};

async function withOkdSandbox(install: (okdSandbox: OkdSandbox, config: object) => Promise<Sample>): Promise<Sample> {
  const okdSandbox = await OkdSandbox.start();
  return install(okdSandbox, okdSandbox.buildConfig(3, 2)).finally(() => okdSandbox.stop());
}
