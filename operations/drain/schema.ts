import * as z from "zod";
import { booleanSchema, durationSchema, objectNameSchema } from "../../config/schema.ts";
import { pauseSchema } from "../pause/schema.ts";
import { selectorSchema } from "../targets/syntax.ts";

export const drainSchema = z.strictObject({
  node: objectNameSchema.describe("The Node to cordon and drain. Restoring the override uncordons it."),
  podSelector: selectorSchema.optional().describe("A label selector. Other pods stay on the Node."),
  deleteEmptyDirData: booleanSchema
    .default(false)
    .describe("Evicts pods with an `emptyDir` volume, whose data is lost."),
  deleteUnmanagedPods: booleanSchema
    .default(false)
    .describe("Evicts pods that no controller recreates, as `kubectl drain --force` does."),
  disableEviction: booleanSchema
    .default(false)
    .describe("Deletes the pods instead of evicting them, which bypasses every PodDisruptionBudget."),
  acceptBlockingBudgets: booleanSchema
    .default(false)
    .describe("Waits for a PodDisruptionBudget that can never allow an eviction, because an operator will change it."),
  gracePeriodSeconds: z.int().min(0).optional().describe("Replaces each pod's `terminationGracePeriodSeconds`."),
  skipWaitForDeleteTimeout: durationSchema
    .optional()
    .describe("Ignores a pod that is still terminating this long after its grace period, as on an unreachable Node."),
  surge: booleanSchema
    .default(false)
    .describe("Starts a second pod of each single-replica Deployment before its pod is evicted."),
  surgePause: pauseSchema
    .pick({ ignore: true })
    .prefault({})
    .describe("Options of the `pause` that keeps Argo CD, Flux and autoscalers from reverting a surge."),
  waitForWorkloads: booleanSchema
    .default(true)
    .describe("After the uncordon, waits until each evicted workload has as many available pods as before."),
  timeout: durationSchema.default("15m").describe("Timeout for the drain, and again for the evicted workloads."),
});

export type DrainSpec = z.output<typeof drainSchema>;
