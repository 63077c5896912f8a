// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `Patch`, which are also the keys of an entry of `runbooks:patches`. */
export interface PatchArgs {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: Input<string>;
  /** Required only if several API groups have the kind. */
  apiVersion?: Input<string | undefined>;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: Input<string | undefined>;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: Input<boolean | undefined>;
  /** The name of the target, which must exist. Set either this or `selector`. */
  name?: Input<string | undefined>;
  /** Patches each matching object: a label selector in kubectl's syntax, or a map of labels. */
  selector?: Input<string | Partial<Record<string, string | number | boolean>> | undefined>;
  /** Writes through this subresource. Such a patch is never undone. */
  subresource?: Input<"status" | "scale" | "resize" | "finalize" | undefined>;
  /** Values by field path, such as `spec.replicas: 2`. Maps and lists of named items are merged. */
  set?: Input<Partial<Record<string, unknown>> | undefined>;
  /** The paths of the fields to remove. */
  remove?: Input<string[] | undefined>;
  /** The finalizers to add. */
  addFinalizers?: Input<string[] | undefined>;
  /** The finalizers to remove. */
  removeFinalizers?: Input<string[] | undefined>;
  /** Makes this entry the only owner of fields that another stack sets. @default false */
  takeOver?: Input<boolean | undefined>;
  /** Timeout for applying the patch. @default "2m" */
  timeout?: Input<string | undefined>;
  /** Allows `subresource: finalize`, and scaling down a StatefulSet that then deletes its volume claims. @default false */
  allowDataLoss?: Input<boolean | undefined>;
}
