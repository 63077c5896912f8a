// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `Ready`, which are also the keys of an entry of `runbooks:gates`. */
export interface ReadyArgs {
  /** The objects that must all be ready at the same time. */
  objects?: Input<Objects[] | undefined>;
  /** The admission webhooks that must admit a dry run. */
  webhooks?: Input<Webhooks[] | undefined>;
  /** Adds the webhook, the controller and both CRDs of KubeOne's operating-system-manager. */
  preset?: Input<"operatingSystemManager" | undefined>;
  /** Whether the cluster deploys the preset's component. If false, the preset adds nothing. @default true */
  deploy?: Input<boolean | undefined>;
  /** How long all checks must pass without interruption. */
  stableFor?: Input<string | undefined>;
  /** The maximum duration of the whole gate. @default "10m" */
  timeout?: Input<string | undefined>;
}

interface Objects {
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
  /** JSONPaths by output name. The gate waits for these fields. The fields of a Secret are secret outputs. */
  outputs?: Partial<Record<string, string>>;
}

interface Webhooks {
  /** The name of the ValidatingWebhookConfiguration or MutatingWebhookConfiguration. */
  configuration: string;
  /** A valid manifest that the webhook intercepts. The gate creates it in a server-side dry run. */
  object: Partial<Record<string, unknown>>;
  /** A denial by this webhook also counts as ready. @default false */
  acceptDenial?: boolean;
}
