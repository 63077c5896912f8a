import { spawnSync } from "node:child_process";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** The seed follows the commit, so that CI covers other faults over time. Outside a Git checkout it is 0. */
function getFaultSeed() {
  if (process.env.RUNBOOKS_SEED) return Number(process.env.RUNBOOKS_SEED);
  const { stdout } = spawnSync("git", ["rev-parse", "HEAD"], { encoding: "utf8" });
  return Number(`0x0${stdout.slice(0, 7)}`);
}

export function setup(project) {
  const seed = getFaultSeed();
  console.log(`Fault sample: RUNBOOKS_SEED=${seed}`);
  project.provide("faultSeed", seed);
  const { path, remove } = mkdtempDisposableSync(join(tmpdir(), "runbooks-shared-"));
  project.provide("sharedDirectory", path);
  return remove;
}
