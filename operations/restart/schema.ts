import * as z from "zod";
import { durationSchema, objectNameSchema } from "../../config/schema.ts";

const namesSchema = z.array(objectNameSchema).default([]);

/** A procedure restarts the workloads once for its own token, so it needs no other trigger. */
export const restartTaskSchema = z
  .strictObject({
    namespace: objectNameSchema.describe("The namespace of the workloads, Secrets and ConfigMaps."),
    deployments: namesSchema.describe("The Deployments to restart."),
    statefulSets: namesSchema.describe("The StatefulSets to restart."),
    daemonSets: namesSchema.describe("The DaemonSets to restart."),
    token: z.string().optional().describe("Any string. The workloads restart whenever it changes."),
    secrets: namesSchema.describe("The workloads restart whenever the data of these Secrets changes."),
    configMaps: namesSchema.describe("The workloads restart whenever the data of these ConfigMaps changes."),
    timeout: durationSchema.default("10m").describe("Timeout for the rollouts."),
  })
  .refine(
    ({ deployments, statefulSets, daemonSets }) => deployments.length + statefulSets.length + daemonSets.length > 0,
    "expected deployments, statefulSets or daemonSets",
  );

export const restartSchema = restartTaskSchema.refine(
  ({ token, secrets, configMaps }) => token !== undefined || secrets.length + configMaps.length > 0,
  "expected token, secrets or configMaps",
);

export type RestartSpec = z.output<typeof restartSchema>;
