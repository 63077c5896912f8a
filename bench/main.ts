// Times each job through each interface and its baselines, at a usual size and at ten times that size.
import { cpus, loadavg } from "node:os";
import { inspect } from "node:util";
import type { Job } from "./measure.ts";
import { appendRecord } from "./report.ts";
import { type JobName, selectedJobs, settings } from "./settings.ts";
import { TARGETS } from "./targets.ts";

const JOBS: Record<JobName, () => Promise<{ runJob: Job }>> = {
  start: () => import("./start.ts"),
  preview: () => import("./preview.ts"),
  edge: () => import("./edge-upgrade.ts"),
  objects: () => import("./objects.ts"),
  entries: () => import("./entries.ts"),
  applications: () => import("./applications.ts"),
  procedures: () => import("./procedures.ts"),
  history: () => import("./history.ts"),
  extensions: () => import("./extensions.ts"),
  diagnosis: () => import("./diagnosis.ts"),
  verify: () => import("./ingress-verify.ts"),
  wait: () => import("./wait.ts"),
  drain: () => import("./drain.ts"),
  ironic: () => import("./ironic.ts"),
  fleet: () => import("./fleet.ts"),
  guests: () => import("./guests.ts"),
  okd: () => import("./okd.ts"),
  rollout: () => import("./rollout.ts"),
  requests: () => import("./requests.ts"),
  coverage: () => import("./ingress/coverage.ts"),
};

process.setMaxListeners(0).on("SIGINT", () => process.exit(130));

function listScales(name: JobName): number[] {
  if (!settings.targets) return settings.size ?? [1, 10];
  const scales = new Set(TARGETS.filter(({ job }) => job === name).map(({ scale }) => scale));
  return [...scales].filter((scale) => settings.size?.includes(scale) ?? true);
}

const machine = `${cpus().length} cores of ${cpus()[0]?.model}; Node ${process.version}; load ${loadavg()[0]?.toFixed(1)}`;
console.log(`${machine}; ${settings.latency} ms to the API server`);
console.log("`pulumi up` previews first. The library's program runs under `pulumi up --skip-preview`.");
appendRecord("machine", { machine, args: process.argv.slice(2) });
for (const job of selectedJobs)
  for (const scale of listScales(job))
    try {
      await (await JOBS[job]()).runJob(scale);
    } catch (error) {
      // The other jobs still run.
      console.error(`\nThe job ${job} failed at scale ${scale}:`, error);
      appendRecord("error", { job, scale, error: inspect(error) });
      process.exitCode = 1;
    }
