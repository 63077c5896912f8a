// Injects faults at the writes to libvirt and HAProxy. Booting guests for each fault is too slow, so the runs form a
// chain: each run fails at the first point without a previous fault, and the next run must resume from that state.
import { expect } from "vitest";
import { interceptWrites } from "../support/libvirt.ts";
import { startSteps } from "../support/steps.ts";
import { IS_EXHAUSTIVE } from "./fault-case.ts";

/** With "an error", the connection fails for the remainder of the run. */
export const FAULTS = IS_EXHAUSTIVE ? ["a kill", "an error"] : ["a kill"];

/** Repeats the run until it completes without a fault, and returns the points of the injected faults. */
export async function injectFaultsUntilSuccess(hypervisor, config, fault, { isDestroy, isSelected = () => true } = {}) {
  const faultPoints = [];
  let defineCount = 0;
  for (;;) {
    let hasInjected = false;
    const options = await interceptWrites(hypervisor, async (exchange) => {
      // The XML of `define` is in an unlinked file, so only a counter distinguishes the requests.
      const requestName = exchange.requestName.replace(/^define .*/, `define #${defineCount + 1}`);
      const isDue = (phase) =>
        !hasInjected && !faultPoints.includes(`${phase} ${requestName}`) && isSelected(`${phase} ${requestName}`);
      const injectFault = (phase) => {
        if (!hasInjected) faultPoints.push(`${phase} ${requestName}`);
        hasInjected = true;
        if (fault === "a kill") run.killTree();
        exchange.fail();
      };
      if (hasInjected) return exchange.fail();
      if (isDue("before")) return injectFault("before");
      const phase = requestName.startsWith("vol-upload") && isDue("during") ? "during" : "after";
      if (requestName.startsWith("define")) defineCount++;
      const isDone = await exchange.forward(phase === "during" ? "partial" : "complete");
      if (isDone && (phase === "during" || isDue(phase))) injectFault(phase);
    });
    const run = startSteps(config, { ...options, isDestroy });
    const { code, errors, output } = await run.finished;
    const description = `after ${fault} ${faultPoints.at(-1)}: ${output}`;
    expect(output, description).not.toMatch(/^\s+at /m);
    if (hasInjected && code === 1)
      expect(errors, description).toContainEqual(
        expect.objectContaining({
          message: expect.stringContaining("the connection was reset"),
          hint: expect.any(String),
        }),
      );
    if (hasInjected) continue;
    expect(code, description).toBe(0);
    return faultPoints;
  }
}
