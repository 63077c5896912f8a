// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `ManagedClusters`, which are also the keys of an entry of `runbooks:managedClusters`. */
export interface ManagedClustersArgs {
  /** Settings by cluster name, or a list of names. These settings override `file` and `defaults`. */
  clusters?: Input<Partial<Record<string, Clusters>> | unknown[] | undefined>;
  /** The path of a YAML or CSV file with more clusters. */
  file?: Input<string | undefined>;
  /** Settings for every cluster. Maps and lists are merged by key. */
  defaults?: Input<Defaults | undefined>;
  /** The users whose registration CSRs may be approved. A trailing `*` matches any suffix. @default ["system:bootstrap:*","system:serviceaccount:open-cluster-management:agent-registration-bootstrap","system:serviceaccount:open-cluster-management-hub:grpc-server-sa"] */
  requesters?: Input<string[] | undefined>;
  /** A CSR's requester must also be in one of these groups. @default ["system:bootstrappers:managedcluster","system:serviceaccounts:open-cluster-management","system:serviceaccounts:open-cluster-management-hub"] */
  requesterGroups?: Input<string[] | undefined>;
  /** Also approve the CSRs of agents that register over gRPC. @default false */
  allowGrpc?: Input<boolean | undefined>;
  /** The hub's URL in the join commands. Default: the kubeconfig's server. */
  hubUrl?: Input<string | undefined>;
  /** Count unregistered clusters as unavailable, and wait for them. @default false */
  waitForPending?: Input<boolean | undefined>;
  /** The number or percentage of clusters that may be unavailable when `up` ends, such as `5%`. @default "0" */
  maxUnavailable?: Input<string | number | undefined>;
  /** Clusters to delete from the hub, with their workloads. They must not be listed. */
  detach?: Input<string[] | undefined>;
  /** The clusters in `detach` whose namespaces on the hub are also deleted. */
  deleteNamespaces?: Input<string[] | undefined>;
  /** The clusters in `detach` to delete even if their agent is unreachable. Their workloads keep running. */
  abandonWorkloads?: Input<string[] | undefined>;
  /** Adopt clusters that another stack owns. @default false */
  takeOver?: Input<boolean | undefined>;
  /** How long to wait for a cluster or add-on that this run set up, even within `maxUnavailable`. @default "2m" */
  joinTimeout?: Input<string | undefined>;
  /** Timeout for reconciling all clusters. @default "15m" */
  timeout?: Input<string | undefined>;
}

interface ClustersTaints {
  /** The taint's key. */
  key: string;
  /** The taint's value. */
  value?: string | number | boolean;
  /** The effect on placements. `NoSelect` also removes the cluster from existing placements. */
  effect: "NoSelect" | "PreferNoSelect" | "NoSelectIfNew";
}

interface ClustersConditions {
  /** A custom condition type. */
  type: string;
  /** The status. `lastTransitionTime` changes only when the status changes. @default "True" */
  status?: "True" | "False" | "Unknown" | boolean;
  /** One word, without hyphens. @default "Declared" */
  reason?: string;
  /** A human-readable message. @default "" */
  message?: string;
}

interface ClustersAddOnsConfigs {
  /** The API group. @default "" */
  group?: string;
  /** The plural resource name. */
  resource: string;
  /** The namespace, if the resource is namespaced. */
  namespace?: string;
  /** The object's name. */
  name: string;
}

interface ClustersAddOns {
  /** The namespace of the add-on's agent on the managed cluster. */
  installNamespace?: string;
  /** References to the add-on's configuration objects. */
  configs?: ClustersAddOnsConfigs[];
  /** Status conditions to set. The short form of a condition is `Type=True:Reason`. */
  conditions?: (ClustersConditions | string)[] | string;
}

interface Clusters {
  /** Labels to set on the ManagedCluster. Other labels are kept. */
  labels?: Partial<Record<string, string | number | boolean>>;
  /** The cluster's ManagedClusterSet. */
  clusterSet?: string;
  /** Taints to set, at most one for each key. The short form of a taint is `key=value:Effect`. */
  taints?: (ClustersTaints | string)[] | string;
  /** Status conditions to set. The short form of a condition is `Type=True:Reason`. */
  conditions?: (ClustersConditions | string)[] | string;
  /** Add-ons by name, or a list of names. `up` waits until each add-on is Available. */
  addOns?: Partial<Record<string, ClustersAddOns>> | unknown[] | string;
  /** Namespaces, roles and bindings, inline or as YAML files. `{{ .ManagedClusterName }}` is the name. */
  manifests?: unknown[] | string;
  /** The URLs of the cluster's API server. URLs that the agent adds are kept. */
  urls?: string[] | string;
  /** The CA certificates for `urls`, in PEM format. */
  caBundle?: string;
  /** The only agent to approve. Set it to replace the recorded agent, as after a reinstall. */
  agent?: string;
  /** The label keys, taint keys, condition types and add-ons of `defaults` to omit for this cluster. */
  without?: string[];
}

interface Defaults {
  /** Labels to set on the ManagedCluster. Other labels are kept. */
  labels?: Partial<Record<string, string | number | boolean>>;
  /** The cluster's ManagedClusterSet. */
  clusterSet?: string;
  /** Taints to set, at most one for each key. The short form of a taint is `key=value:Effect`. */
  taints?: (ClustersTaints | string)[] | string;
  /** Status conditions to set. The short form of a condition is `Type=True:Reason`. */
  conditions?: (ClustersConditions | string)[] | string;
  /** Add-ons by name, or a list of names. `up` waits until each add-on is Available. */
  addOns?: Partial<Record<string, ClustersAddOns>> | unknown[] | string;
  /** Namespaces, roles and bindings, inline or as YAML files. `{{ .ManagedClusterName }}` is the name. */
  manifests?: unknown[] | string;
}
