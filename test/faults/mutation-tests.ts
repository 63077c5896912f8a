// Shows that the harness fails if a safeguard is removed.
import { expect, test, vi } from "vitest";
import { createCrashInjector } from "../../testing/crash-points.ts";
import { expectRecreatedObjectsSurvive } from "./api-faults.ts";
import { runCrashCase } from "./crashes.ts";

export function testHarnessCanFail(scenario, baselineRun) {
  const removeSafeguard = (safeguard, onTestFinished) => {
    vi.stubEnv("MUTATION", safeguard);
    onTestFinished(() => void vi.unstubAllEnvs());
  };

  test("without override recovery, a crash during an override fails the harness", async ({ onTestFinished }) => {
    removeSafeguard("override recovery", onTestFinished);
    const shortScenario = {
      ...scenario,
      buildSections: (sandbox, overrides, ...rest) =>
        scenario.buildSections(sandbox, { ...overrides, timeout: "10s" }, ...rest),
    };
    const crash = createCrashInjector({ requestName: scenario.overrideWrite, nth: 1, when: "after" });
    await expect(runCrashCase(shortScenario, baselineRun, crash)).rejects.toThrow(/ stopped\.|to deeply equal/);
    expect(crash.hasCrashed).toBe(true);
  });

  test("without the UID precondition, a recreated object fails the harness", async ({ onTestFinished }) => {
    removeSafeguard("the UID precondition", onTestFinished);
    await expect(expectRecreatedObjectsSurvive(scenario)).rejects.toThrow("must survive");
  });
}
