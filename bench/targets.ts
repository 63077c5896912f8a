// The performance targets. Each limits the ratio of the median of `runbook` to the median of a baseline in the same run.
import type { JobName } from "./settings.ts";

export interface Target {
  job: JobName;
  scale: number;
  /** The title of the comparison. */
  title: string;
  baseline: string;
  maxRatio: number;
  /** Compares the time until the first write, instead of the time until the exit. */
  isFirstWrite?: boolean;
}

export const EMPTY_PROGRAM = "ts-node, cached";

const EDGE_UPGRADE = { job: "edge", scale: 1, title: "Edge upgrade, 14 Applications" } as const;

export const TARGETS: Target[] = [
  {
    job: "preview",
    scale: 1,
    title: "No-op preview of 12 sections, with 1 objects each",
    baseline: EMPTY_PROGRAM,
    maxRatio: 0.9,
  },
  { ...EDGE_UPGRADE, baseline: EMPTY_PROGRAM, maxRatio: 0.9, isFirstWrite: true },
  { ...EDGE_UPGRADE, baseline: "kubectl", maxRatio: 1 },
  { job: "edge", scale: 10, title: "Edge upgrade, 140 Applications", baseline: "kubectl", maxRatio: 1 },
  { job: "objects", scale: 10, title: "patches, 30 objects", baseline: "kubectl", maxRatio: 0.5 },
  { job: "objects", scale: 100, title: "patches, 300 objects", baseline: "kubectl", maxRatio: 0.1 },
  { job: "applications", scale: 10, title: "Argo CD recovery, 40 immutable Jobs", baseline: "kubectl", maxRatio: 1 },
  { job: "wait", scale: 1, title: "Waiting for 1 ready pods", baseline: "kubectl", maxRatio: 1 },
  {
    job: "rollout",
    scale: 10,
    title: "A rollout of 20 stacks that each wait 4s",
    baseline: "a loop over pulumi up",
    maxRatio: 0.25,
  },
  { job: "guests", scale: 10, title: "Defining 100 guests", baseline: "virsh", maxRatio: 1 },
];
