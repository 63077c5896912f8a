import type * as pulumi from "../../pulumi/sdk.ts";
import { loadUpstreamPackage } from "../../pulumi/upstream-packages.ts";
import { defineStandaloneComponent } from "../runbook.ts";
import type { OkdClusterArgs } from "./args.ts";
import type { OkdClusterOutputs } from "./schema.ts";

export type { OkdClusterArgs, OkdClusterOutputs };

interface KubernetesPackage {
  Provider: new (name: string, args: pulumi.Inputs, options: pulumi.ResourceOptions) => pulumi.ProviderResource;
}

/** Installs an OKD cluster on libvirt guests. Its `secrets` are `kubeconfig` and `kubeadminPassword`. */
export class OkdCluster extends defineStandaloneComponent<OkdClusterArgs, OkdClusterOutputs>("okd") {
  readonly #name: string;
  #provider: pulumi.ProviderResource | undefined;

  constructor(name: string, args: pulumi.Input<OkdClusterArgs>, options?: pulumi.ComponentResourceOptions) {
    super(name, args, options);
    this.#name = name;
  }

  /** A `@pulumi/kubernetes` provider for this cluster. Only a program that reads this property needs that package. */
  get provider(): pulumi.ProviderResource {
    const { Provider } = loadUpstreamPackage<KubernetesPackage>("@pulumi/kubernetes");
    // Without `clusterIdentifier`, a kubeconfig that is unknown in a preview would replace all of the provider's resources.
    const args = { kubeconfig: this.secrets.kubeconfig, clusterIdentifier: this.#name };
    return (this.#provider ??= new Provider(this.#name, args, { parent: this }));
  }
}
