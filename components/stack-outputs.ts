// The outputs of `declareStack`. Later releases may add outputs, but never rename or remove one.
import type { HealthyApplicationsOutputs } from "./applications/schema.ts";
import type { CertificateReadyOutputs } from "./certificates/plan.ts";
import type { EdgeUpgradeOutputs } from "./edge-upgrade/schema.ts";
import type { LibvirtGuestOutputs } from "./guests/schema.ts";
import type { HAProxyIngressOutputs } from "./ingress-cutovers/schema.ts";
import type { IronicOutputs } from "./ironic/outputs.ts";
import type { ManagedClustersOutputs } from "./managed-clusters/outputs.ts";
import type { ManifestsOutputs } from "./manifests/schema.ts";
import type { OkdClusterOutputs } from "./okd/schema.ts";
import type { ProcedureOutputs } from "./procedures/schema.ts";
import type { WebhookRemovalOutputs } from "./webhook-removals/schema.ts";

/** The outputs by path. The outputs of all other entries are empty maps. */
export interface StackOutputs {
  cluster: { id: string };
  edgeUpgrade: EdgeUpgradeOutputs;
  okd: OkdClusterOutputs;
  ironic: IronicOutputs;
  managedClusters: ManagedClustersOutputs;
  [entry: `ingressCutovers.${string}`]: HAProxyIngressOutputs;
  [entry: `webhookRemovals.${string}`]: WebhookRemovalOutputs;
  [entry: `applications.${string}`]: HealthyApplicationsOutputs;
  [entry: `certificates.${string}`]: CertificateReadyOutputs;
  [entry: `gates.${string}`]: Record<string, unknown>;
  [entry: `procedures.${string}`]: ProcedureOutputs;
  [entry: `guests.${string}`]: LibvirtGuestOutputs;
  [entry: `manifests.${string}`]: ManifestsOutputs;
}

/** Each secret is a separate string output, because a nested secret would make its whole parent secret. */
export type SecretOutputName =
  "okd.kubeconfig" | "okd.kubeadminPassword" | `gates.${string}.${string}` | `commands.${string}.stdout`;
