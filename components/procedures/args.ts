// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `Procedure`, which are also the keys of an entry of `runbooks:procedures`. */
export interface ProcedureArgs {
  /** Any string. The procedure runs once for each value. */
  token: Input<string>;
  /** Runs the overrides and steps for each selected object, in name order. */
  forEach?: Input<ForEach | undefined>;
  /** Temporary changes, applied in order before the steps, and restored in reverse after them. */
  overrides?: Input<Overrides[] | undefined>;
  /** The steps, which run in order. */
  steps?: Input<Steps[] | undefined>;
  /** `keep` leaves the overrides after a failure, until the next `up` or `destroy`. @default "restore" */
  onFailure?: Input<"restore" | "keep" | undefined>;
  /** The decision about each interrupted `exec` or `command`, by the key that the error names. */
  interrupted?: Input<Partial<Record<string, "done" | "retry">> | undefined>;
  /** Timeout for one run of the whole procedure. Each step has its own. @default "24h" */
  timeout?: Input<string | undefined>;
}

interface ForEach {
  /** The kind of the items, by any name that kubectl accepts. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** The namespace of the items. */
  namespace?: string;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: boolean;
  /** Selects items in every namespace. Replaces `namespace`. @default false */
  allNamespaces?: boolean;
  /** A label selector. Default: every object of the kind. */
  selector?: string;
  /** Limits the items to these names, which must exist. */
  names?: string[];
  /** How many items run at the same time: a count, or a percentage that is rounded down to at least 1. @default 1 */
  maxUnavailable?: number | string;
  /** JSONPaths into the item, by name. `internalIp` becomes `${item.internalIp}` and `ITEM_INTERNAL_IP`. */
  values?: Partial<Record<string, string>>;
}

interface OverridesPause {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: string;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: boolean;
  /** The object whose changes no controller may revert. */
  name: string;
  /** Controllers that are neither checked nor suspended. Accepts the risk that they revert a change. */
  ignore?: ("argocd" | "flux" | "hpa" | "keda")[];
  /** Timeout for the controllers' running syncs to end. @default "10m" */
  timeout?: string;
}

interface OverridesDrainSurgePause {
  /** Controllers that are neither checked nor suspended. Accepts the risk that they revert a change. */
  ignore?: ("argocd" | "flux" | "hpa" | "keda")[];
}

interface OverridesDrain {
  /** The Node to cordon and drain. Restoring the override uncordons it. */
  node: string;
  /** A label selector. Other pods stay on the Node. */
  podSelector?: string;
  /** Evicts pods with an `emptyDir` volume, whose data is lost. @default false */
  deleteEmptyDirData?: boolean;
  /** Evicts pods that no controller recreates, as `kubectl drain --force` does. @default false */
  deleteUnmanagedPods?: boolean;
  /** Deletes the pods instead of evicting them, which bypasses every PodDisruptionBudget. @default false */
  disableEviction?: boolean;
  /** Waits for a PodDisruptionBudget that can never allow an eviction, because an operator will change it. @default false */
  acceptBlockingBudgets?: boolean;
  /** Replaces each pod's `terminationGracePeriodSeconds`. */
  gracePeriodSeconds?: number;
  /** Ignores a pod that is still terminating this long after its grace period, as on an unreachable Node. */
  skipWaitForDeleteTimeout?: string;
  /** Starts a second pod of each single-replica Deployment before its pod is evicted. @default false */
  surge?: boolean;
  /** Options of the `pause` that keeps Argo CD, Flux and autoscalers from reverting a surge. */
  surgePause?: OverridesDrainSurgePause;
  /** After the uncordon, waits until each evicted workload has as many available pods as before. @default true */
  waitForWorkloads?: boolean;
  /** Timeout for the drain, and again for the evicted workloads. @default "15m" */
  timeout?: string;
}

interface OverridesPatch {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: string;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: boolean;
  /** The name of the target, which must exist. Set either this or `selector`. */
  name?: string;
  /** Patches each matching object: a label selector in kubectl's syntax, or a map of labels. */
  selector?: string | Partial<Record<string, string | number | boolean>>;
  /** Values by field path, such as `spec.replicas: 2`. Maps and lists of named items are merged. */
  set?: Partial<Record<string, unknown>>;
  /** The paths of the fields to remove. */
  remove?: string[];
  /** Makes this entry the only owner of fields that another stack sets. @default false */
  takeOver?: boolean;
  /** Timeout for applying the patch. @default "2m" */
  timeout?: string;
  /** Allows `subresource: finalize`, and scaling down a StatefulSet that then deletes its volume claims. @default false */
  allowDataLoss?: boolean;
}

interface Overrides {
  /** The arguments of a `pause` override. */
  pause?: OverridesPause;
  /** The arguments of a `drain` override. */
  drain?: OverridesDrain;
  /** The arguments of a `patch` override. */
  patch?: OverridesPatch;
}

interface StepsPatch {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: string;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: boolean;
  /** The name of the target, which must exist. Set either this or `selector`. */
  name?: string;
  /** Patches each matching object: a label selector in kubectl's syntax, or a map of labels. */
  selector?: string | Partial<Record<string, string | number | boolean>>;
  /** Writes through this subresource. Such a patch is never undone. */
  subresource?: "status" | "scale" | "resize" | "finalize";
  /** Values by field path, such as `spec.replicas: 2`. Maps and lists of named items are merged. */
  set?: Partial<Record<string, unknown>>;
  /** The paths of the fields to remove. */
  remove?: string[];
  /** The finalizers to add. */
  addFinalizers?: string[];
  /** The finalizers to remove. */
  removeFinalizers?: string[];
  /** Makes this entry the only owner of fields that another stack sets. @default false */
  takeOver?: boolean;
  /** Timeout for applying the patch. @default "2m" */
  timeout?: string;
  /** Allows `subresource: finalize`, and scaling down a StatefulSet that then deletes its volume claims. @default false */
  allowDataLoss?: boolean;
}

interface StepsDelete {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: string;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: boolean;
  /** The objects to delete. Set either this or `selector`. */
  names?: string[];
  /** A label selector in kubectl's syntax, or a map of labels. Must not be empty. */
  selector?: string | Partial<Record<string, string | number | boolean>>;
  /** Deletes in every namespace. Replaces `namespace`. @default false */
  allNamespaces?: boolean;
  /** `foreground` also waits until the dependents are deleted. `orphan` keeps the dependents. @default "background" */
  cascade?: "background" | "foreground" | "orphan";
  /** The finalizers to remove. The deletion waits for all other finalizers. */
  removeFinalizers?: string[];
  /** Allows deleting Namespaces, CRDs, PersistentVolumes and PersistentVolumeClaims, including by garbage collection. @default false */
  allowDataLoss?: boolean;
  /** Allows deleting a running Job or its CronJob. Otherwise the deletion waits for the Job. @default false */
  allowRunning?: boolean;
  /** Timeout for the deletion of the objects. @default "5m" */
  timeout?: string;
}

interface StepsRestart {
  /** The namespace of the workloads, Secrets and ConfigMaps. */
  namespace: string;
  /** The Deployments to restart. */
  deployments?: string[];
  /** The StatefulSets to restart. */
  statefulSets?: string[];
  /** The DaemonSets to restart. */
  daemonSets?: string[];
  /** Any string. The workloads restart whenever it changes. */
  token?: string;
  /** The workloads restart whenever the data of these Secrets changes. */
  secrets?: string[];
  /** The workloads restart whenever the data of these ConfigMaps changes. */
  configMaps?: string[];
  /** Timeout for the rollouts. @default "10m" */
  timeout?: string;
}

interface StepsWaitObjects {
  /** Any name that kubectl accepts, such as `deploy` or `certificates.cert-manager.io`. May not exist yet. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** Required for a namespaced kind, unless `allNamespaces` is set. */
  namespace?: string;
  /** Selects objects in every namespace. @default false */
  allNamespaces?: boolean;
  /** One object, as `name` or `namespace/name`. */
  name?: string;
  /** Several objects, each as `name` or `namespace/name`. */
  names?: string[];
  /** A label selector, as for `kubectl -l`. */
  selector?: string;
  /** Selects the objects with these labels. */
  labels?: Partial<Record<string, string>>;
  /** Selects every object of the kind. @default false */
  all?: boolean;
  /** The minimum number of selected objects. Default: 1. */
  minCount?: number;
  /** Predicates that must all be true: `ready`, `create`, `delete`, `condition=TYPE[=STATUS]`, `jsonpath={.PATH}[=VALUE]`. Default: `ready`, the kind's built-in status rule. */
  for?: string[];
  /** `condition=` or `jsonpath=` predicates. The gate fails as soon as one is true. */
  failOn?: string[];
  /** A JSONPath. Its value must differ from the value at the start of the item, or after the previous step with `changed`. */
  changed?: string;
}

interface StepsWaitWebhooks {
  /** The name of the ValidatingWebhookConfiguration or MutatingWebhookConfiguration. */
  configuration: string;
  /** A valid manifest that the webhook intercepts. The gate creates it in a server-side dry run. */
  object: Partial<Record<string, unknown>>;
  /** A denial by this webhook also counts as ready. @default false */
  acceptDenial?: boolean;
}

interface StepsWait {
  /** The objects that must all be ready at the same time. */
  objects?: StepsWaitObjects[];
  /** The admission webhooks that must admit a dry run. */
  webhooks?: StepsWaitWebhooks[];
  /** Adds the webhook, the controller and both CRDs of KubeOne's operating-system-manager. */
  preset?: "operatingSystemManager";
  /** Whether the cluster deploys the preset's component. If false, the preset adds nothing. @default true */
  deploy?: boolean;
  /** How long all checks must pass without interruption. */
  stableFor?: string;
  /** The maximum duration of the whole gate. @default "10m" */
  timeout?: string;
}

interface StepsJob {
  /** The namespace of the Job. */
  namespace: string;
  /** The CronJob whose template to run. Set either this or `spec`. */
  fromCronJob?: string;
  /** A JobSpec. `restartPolicy` defaults to `Never`, and `backoffLimit` to 0. */
  spec?: Partial<Record<string, unknown>>;
  /** Shows the last lines of output after a failure. Default: true unless the entry has a secret. */
  showOutput?: boolean;
  /** Timeout for the wait. It does not stop the Job. @default "30m" */
  timeout?: string;
}

interface StepsExec {
  /** The namespace of the pods. */
  namespace: string;
  /** The pod. Set either this or `selector`. */
  name?: string;
  /** A label selector in kubectl's syntax, or a map of labels. The command runs in one pod at a time. */
  selector?: string | Partial<Record<string, string | number | boolean>>;
  /** Selects only the pods on this node. */
  node?: string;
  /** Runs the command in at most this many of the selected pods. */
  maxPods?: number;
  /** Default: the pod's default container, as for kubectl. */
  container?: string;
  /** A script for the container's `sh -e`. Set either this or `command`. */
  run?: string;
  /** A program and its arguments, for an image without a shell. It gets no additional variables. */
  command?: string[];
  /** Environment variables. The values are passed verbatim, and appear in no process list. */
  env?: Partial<Record<string, string | number | boolean>>;
  /** The next `up` repeats an interrupted command without asking. @default false */
  idempotent?: boolean;
  /** Shows the last lines of output after a failure. Default: true unless the entry has a secret. */
  showOutput?: boolean;
  /** Timeout for the step. @default "10m" */
  timeout?: string;
}

interface StepsCommand {
  /** A script for `sh -e`. Its standard input is empty. */
  run: string;
  /** The working directory. Default: the Pulumi project. */
  dir?: string;
  /** Environment variables. The values are passed verbatim, and appear in no process list. */
  env?: Partial<Record<string, string | number | boolean>>;
  /** The next `up` repeats an interrupted command without asking. @default false */
  idempotent?: boolean;
  /** Shows the last lines of output after a failure. Default: true unless the entry has a secret. */
  showOutput?: boolean;
  /** Timeout for the step. @default "10m" */
  timeout?: string;
}

interface StepsRecreate {
  /** The kind of the target, by any name that kubectl accepts. */
  kind: string;
  /** Required only if several API groups have the kind. */
  apiVersion?: string;
  /** The namespace of the target. Required for a namespaced kind. */
  namespace?: string;
  /** Confirms the spelling of `kind` if the cluster serves only a kind with a similar name. */
  allowSimilarKind?: boolean;
  /** The name of the target, which must exist. */
  name: string;
  /** Values by field path, such as `spec.replicas: 2`. Maps and lists of named items are merged. */
  set?: Partial<Record<string, unknown>>;
  /** The paths of the fields to remove. */
  remove?: string[];
  /** Allows a target with finalizers, whose controllers may delete what the target stands for. @default false */
  allowFinalizers?: boolean;
  /** Timeout for the deletion and the creation. @default "5m" */
  timeout?: string;
}

interface StepsMigrateStorageVersion {
  /** The name of the CustomResourceDefinition, such as `widgets.example.com`. */
  crd: string;
  /** The step fails unless this is the CRD's storage version. */
  version?: string;
  /** Timeout for rewriting all objects. @default "30m" */
  timeout?: string;
}

interface Steps {
  /** The arguments of a `patch` step. */
  patch?: StepsPatch;
  /** The arguments of a `delete` step. */
  delete?: StepsDelete;
  /** The arguments of a `restart` step. */
  restart?: StepsRestart;
  /** The arguments of a `wait` step. */
  wait?: StepsWait;
  /** The arguments of a `job` step. */
  job?: StepsJob;
  /** The arguments of a `exec` step. */
  exec?: StepsExec;
  /** The arguments of a `command` step. */
  command?: StepsCommand;
  /** The arguments of a `recreate` step. */
  recreate?: StepsRecreate;
  /** The arguments of a `migrateStorageVersion` step. */
  migrateStorageVersion?: StepsMigrateStorageVersion;
}
