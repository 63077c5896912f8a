// The resources that connect `@pulumi/kubernetes` to a stack's cluster.
import type { ClusterComponent } from "./cluster.ts";
import { DynamicResource } from "./resources.ts";
import * as pulumi from "./sdk.ts";
import { CLUSTER_TYPE, GUARD_SUFFIX } from "./stored-properties.ts";
import { loadUpstreamPackage } from "./upstream-packages.ts";

interface KubernetesPackage {
  Provider: new (name: string, args: object) => pulumi.ProviderResource;
}

/** `clusterIdentifier` keeps a change of credentials from replacing the provider's resources. */
export function createKubernetesProvider(
  name: string,
  cluster: ClusterComponent,
  settings: object = {},
): pulumi.ProviderResource {
  const { Provider } = loadUpstreamPackage<KubernetesPackage>("@pulumi/kubernetes");
  const { kubeconfig, context } = cluster.handle.connection;
  return new Provider(name, {
    kubeconfig: pulumi.secret(kubeconfig),
    context,
    clusterIdentifier: cluster.id,
    ...settings,
  });
}

/**
 * A destroy runs no program, and an upstream provider deletes by name on whichever cluster the kubeconfig names. The
 * engine deletes the guard before `resources`, and that deletion fails on another cluster.
 */
export function declareDeletionGuard(
  entry: string,
  cluster: ClusterComponent,
  resources: pulumi.Resource[],
  retainOnDelete?: boolean,
): void {
  const name = entry + GUARD_SUFFIX;
  // Every identity that can run the stack can verify the session's id, while `cluster.id` may need more permissions.
  const clusterId = cluster.id.apply(async (id) => id && (await cluster.handle.getSession()).clusterId);
  const stack = `${pulumi.getProject()}/${pulumi.getStack()}`;
  const inputs = { name, connection: pulumi.secret(cluster.handle.connection), clusterId, stack };
  new DynamicResource(CLUSTER_TYPE, name, inputs, { dependsOn: resources, retainOnDelete });
}
