import { ClusterComponent } from "../pulumi/cluster.ts";
import { Program } from "../pulumi/program.ts";
import type * as pulumi from "../pulumi/sdk.ts";
import { loadStep } from "./registry.ts";

export interface ClusterArgs {
  /** A path, or the file's contents. Default: `$KUBECONFIG`, `~/.kube/config`, then the pod's service account. */
  kubeconfig?: pulumi.Input<string | undefined>;
  /** The context to use. Required if the kubeconfig has several. */
  context?: pulumi.Input<string | undefined>;
  /** The UID of `kube-system`, or `NAME/UID` of another Namespace. Default: the cluster of the first `up`. */
  id?: pulumi.Input<string | undefined>;
  /** The namespace of the run's Lease and records, for an identity without cluster-wide access. Default: `kube-system`. */
  stateNamespace?: pulumi.Input<string | undefined>;
}

/** A connection to a Kubernetes cluster. The stack stores the cluster's id, and a run against another cluster fails. */
export class Cluster extends ClusterComponent {
  constructor(name: string, args: pulumi.Input<ClusterArgs> = {}, options?: pulumi.ComponentResourceOptions) {
    super(Program.getCurrent(loadStep), name, args, options);
  }
}
