import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { FAULTS, injectFaultsUntilSuccess } from "../../faults/virsh.ts";
import {
  createRunners,
  describeOnLibvirt,
  readHypervisorState,
  resetHypervisor,
  useHypervisor,
} from "../../support/libvirt.ts";
import { expectErrors, runDestroy, runUp } from "../../support/steps.ts";

describeOnLibvirt("LibvirtGuest under faults", () => {
  const getHypervisor = useHypervisor((hypervisor) => hypervisor.addNetwork("lab", "10.77.0"));
  const { run, expectRunSucceeds } = createRunners(getHypervisor);
  const getImagePath = () => join(getHypervisor().directory, "image");
  const a = { cpus: 1, memory: "64MiB", disk: "1MiB", address: "10.77.0.5", cloudInit: "#cloud-config" };
  const b = { ...a, address: "10.77.0.6", running: false };
  const changed = { a: { ...a, cpus: 2, memory: "80MiB", disk: "2MiB" }, b: { ...b, cloudInit: "#!/bin/sh" } };
  const stages = IS_EXHAUSTIVE
    ? [
        [runUp, { a, b }],
        [runUp, changed],
        [runDestroy, changed],
      ]
    : [
        [runUp, { b }],
        [runDestroy, { b }],
      ];
  const buildConfig = (domains, overrides) => {
    const entry = { uri: getHypervisor().uri, network: "lab", image: { file: getImagePath() } };
    return {
      guests: {
        lab: { ...entry, domains, protect: false, allowDiscard: ["b"], shutdownTimeout: "50ms", ...overrides },
      },
    };
  };
  /** The hypervisor's state after each stage of the run without faults. */
  const expectedStates = [];

  /** After each stage, expects the state of the baseline run, and that a further run writes nothing. */
  async function runStages(runStage) {
    for (const [index, [runSteps, domains]] of stages.entries()) {
      await runStage(runSteps, domains);
      expect(await readHypervisorState(getHypervisor())).toEqual(expectedStates[index]);
      expect((await expectRunSucceeds(runSteps, buildConfig(domains))).writes).toEqual([]);
    }
  }

  beforeAll(() => writeFileSync(getImagePath(), "an unbootable raw disk ".repeat(1000)));
  beforeEach(() => resetHypervisor(getHypervisor()));

  test("a baseline run creates, updates and deletes guests", async () => {
    for (const [runSteps, domains] of stages) {
      await expectRunSucceeds(runSteps, buildConfig(domains));
      expectedStates.push(await readHypervisorState(getHypervisor()));
    }
    expect(expectedStates.at(-1)).toMatchObject({ definitions: [], files: [], reservations: [] });
  });

  test.for(FAULTS)(
    "after %s at any write, the next run finishes",
    { timeout: 900_000 },
    async (fault, { annotate }) => {
      const faultPoints = [];
      const isSelected = (point) => IS_EXHAUSTIVE || /^during|^after vol-delete.*disk/.test(point);
      await runStages(async (runSteps, domains) =>
        faultPoints.push(
          ...(await injectFaultsUntilSuccess(getHypervisor(), buildConfig(domains), fault, {
            isDestroy: runSteps === runDestroy,
            isSelected,
          })),
        ),
      );
      expect(faultPoints).toContainEqual(expect.stringMatching(/^during vol-upload .*runbooks-base/));
      await annotate(`${faultPoints.length} points reached`);
    },
  );

  test.runIf(IS_EXHAUSTIVE)("a run times out if its writes never return", () =>
    runStages(async (runSteps, domains) => {
      const blockedExchanges = [];
      const interceptor = (exchange) => new Promise(() => blockedExchanges.push(exchange));
      const result = await run(runSteps, buildConfig(domains, { timeout: "2s" }), { interceptor });
      for (const exchange of blockedExchanges) exchange.fail();
      expectErrors(result, "run/timeout");
      await expectRunSucceeds(runSteps, buildConfig(domains));
    }),
  );

  test.runIf(IS_EXHAUSTIVE)("after two concurrent runs, the next run finishes", () =>
    runStages(async (runSteps, domains) => {
      await Promise.all([run(runSteps, buildConfig(domains)), run(runSteps, buildConfig(domains))]);
      await expectRunSucceeds(runSteps, buildConfig(domains));
    }),
  );
});
