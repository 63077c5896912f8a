// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `ApplicationPatch`, which are also the keys of an entry of `runbooks:applicationPatches`. */
export interface ApplicationPatchArgs {
  /** The Application, as `namespace/name`. */
  application: Input<string>;
  /** Disables or enables auto-sync, on any version of Argo CD. */
  autoSync?: Input<boolean | undefined>;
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
}
