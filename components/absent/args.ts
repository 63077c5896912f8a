// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `Absent`, which are also the keys of an entry of `runbooks:absent`. */
export interface AbsentArgs {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: Input<string>;
  /** Required only if several API groups have the kind. */
  apiVersion?: Input<string | undefined>;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: Input<string | undefined>;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: Input<boolean | undefined>;
  /** The objects to delete. Set either this or `selector`. */
  names?: Input<string[] | undefined>;
  /** A label selector in kubectl's syntax, or a map of labels. Must not be empty. */
  selector?: Input<string | Partial<Record<string, string | number | boolean>> | undefined>;
  /** Deletes in every namespace. Replaces `namespace`. @default false */
  allNamespaces?: Input<boolean | undefined>;
  /** `foreground` also waits until the dependents are deleted. `orphan` keeps the dependents. @default "background" */
  cascade?: Input<"background" | "foreground" | "orphan" | undefined>;
  /** The finalizers to remove. The deletion waits for all other finalizers. */
  removeFinalizers?: Input<string[] | undefined>;
  /** Allows deleting Namespaces, CRDs, PersistentVolumes and PersistentVolumeClaims, including by garbage collection. @default false */
  allowDataLoss?: Input<boolean | undefined>;
  /** Allows deleting a running Job or its CronJob. Otherwise the deletion waits for the Job. @default false */
  allowRunning?: Input<boolean | undefined>;
  /** Timeout for the deletion of the objects. @default "5m" */
  timeout?: Input<string | undefined>;
}
