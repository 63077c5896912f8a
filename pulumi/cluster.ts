import { type ClusterConfig, clusterSchema } from "../config/cluster-schema.ts";
import { omitUndefined } from "../config/empty-values.ts";
import { parseSection } from "../config/schema.ts";
import type { Connection } from "../kubernetes/kubeconfig.ts";
import { matchesCluster, parseClusterIds, type Session } from "../reconciler/session.ts";
import type { Program } from "./program.ts";
import { type ClusterHandle, DynamicResource } from "./resources.ts";
import * as pulumi from "./sdk.ts";
import { CLUSTER_TYPE } from "./stored-properties.ts";

/** The implementation of the public class `Cluster`. It binds the stack to a cluster through a resource in state. */
export class ClusterComponent extends pulumi.ComponentResource {
  /** The UID of `kube-system`, or `NAME/UID` of the state namespace of the stack's first `up`. */
  readonly id: pulumi.Output<string | undefined>;
  /** For the components that run on this cluster. */
  readonly handle: ClusterHandle;

  constructor(program: Program, name: string, args: pulumi.Input<object>, options?: pulumi.ComponentResourceOptions) {
    super("runbooks:index:Cluster", name, {}, options);
    const configOutput = pulumi.output(args);
    const parseConfig = async (): Promise<ClusterConfig> =>
      parseSection(name, clusterSchema, omitUndefined(await pulumi.getKnownValue(configOutput)));
    // The preflight reports invalid config. An empty kubeconfig cannot be opened, so it never selects the ambient cluster.
    const connection = configOutput.apply(() =>
      parseConfig().then(toConnection, (): Connection => ({ kubeconfig: "" })),
    );

    // The preflight decides whether the stack may be bound, so it resolves these inputs.
    const binding = Promise.withResolvers<{ clusterId?: string; observedClusterId?: string; newStackId?: string }>();
    const { clusterId, observedClusterId, newStackId } = pulumi.output(binding.promise);
    const inputs = { name, connection: pulumi.secret(connection), clusterId, observedClusterId, newStackId };
    const bindingResource = new DynamicResource(CLUSTER_TYPE, name, inputs, { parent: this });
    void program.startProvider();
    let session: Promise<Session> | undefined;

    this.id = bindingResource.clusterId.apply((clusterIds) => parseClusterIds(clusterIds)[0]);
    this.handle = {
      name,
      connection,
      bindingResource,
      sharedProviders: new Map(),
      getSession: () => (session ??= parseConfig().then((config) => program.openSession(config))),
      getExpectedClusterId: async (mayBind, hasWork) => {
        // The stack's id must be in state before a step writes it to the cluster.
        const newStackId = mayBind && hasWork ? await program.state.getUnstoredStackId() : undefined;
        const { id } = await parseConfig();
        const session = await this.handle.getSession();
        const isIdMatch = id === undefined ? undefined : await matchesCluster(session, id);
        if (isIdMatch) binding.resolve({ clusterId: id, observedClusterId: session.clusterId, newStackId });
        // A wrong `id` must not replace the stored id.
        if (isIdMatch !== undefined) return id;
        binding.resolve({ observedClusterId: mayBind && id === undefined ? session.clusterId : undefined, newStackId });
        // If this identity cannot verify `id`, another stored id of the same cluster may be verifiable.
        const storedIds = await pulumi.getKnownValue(bindingResource.clusterId);
        return id === undefined || parseClusterIds(storedIds).includes(id) ? storedIds : id;
      },
    };

    // Even in a stack without steps, the preflight verifies the cluster and restores abandoned overrides.
    const preflightResult = configOutput.apply(() => program.preflight.register({ target: this.handle }));
    pulumi.getKnownValue(preflightResult).then(() => binding.resolve({}), binding.reject);
    this.registerOutputs({ id: this.id });
  }
}

export function toConnection({ kubeconfig, context, stateNamespace }: ClusterConfig): Connection {
  return { kubeconfig, context, ...(stateNamespace && { stateNamespace }) };
}
