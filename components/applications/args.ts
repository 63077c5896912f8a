// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `HealthyApplications`, which are also the keys of an entry of `runbooks:applications`. */
export interface HealthyApplicationsArgs {
  /** The root Application of the tree, as `namespace/name`. Children are optional. */
  root: Input<string>;
  /** Applications, by name or as `namespace/name`, to exclude from the run, with their descendants. */
  ignore?: Input<string[] | undefined>;
  /** Prune at the root even if the root's sync policy does not prune. @default false */
  prune?: Input<boolean | undefined>;
  /** Allow a sync to prune the volumes, claims, Namespaces and CRDs that the plan lists. @default false */
  allowDataLoss?: Input<boolean | undefined>;
  /** Names of AppProjects whose Applications may be synced even if their sync windows cannot be read. */
  acceptUnknownSyncWindows?: Input<string[] | undefined>;
  /** Jobs, as `namespace/name`, that must not run again. The run fails if such a Job blocks a sync. */
  neverReplace?: Input<string[] | undefined>;
  /** Remove an admission webhook that blocks a sync if its Service does not exist. @default false */
  removeOrphanedWebhooks?: Input<boolean | undefined>;
  /** Timeout for the whole tree to become Synced and Healthy. @default "20m" */
  timeout?: Input<string | undefined>;
  /** Timeout for an Application that is Degraded or has a transient error. @default "1m" */
  patience?: Input<string | undefined>;
}
