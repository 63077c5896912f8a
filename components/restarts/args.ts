// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `Restart`, which are also the keys of an entry of `runbooks:restarts`. */
export interface RestartArgs {
  /** The namespace of the workloads, Secrets and ConfigMaps. */
  namespace: Input<string>;
  /** The Deployments to restart. */
  deployments?: Input<string[] | undefined>;
  /** The StatefulSets to restart. */
  statefulSets?: Input<string[] | undefined>;
  /** The DaemonSets to restart. */
  daemonSets?: Input<string[] | undefined>;
  /** Any string. The workloads restart whenever it changes. */
  token?: Input<string | undefined>;
  /** The workloads restart whenever the data of these Secrets changes. */
  secrets?: Input<string[] | undefined>;
  /** The workloads restart whenever the data of these ConfigMaps changes. */
  configMaps?: Input<string[] | undefined>;
  /** Timeout for the rollouts. @default "10m" */
  timeout?: Input<string | undefined>;
}
