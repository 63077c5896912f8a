// The library. A component's code loads when it is first planned.
import type { AbsentConfig } from "./absent/definition.ts";
import type { HealthyApplicationsConfig, HealthyApplicationsOutputs } from "./applications/schema.ts";
import type { EdgeUpgradeOutputs } from "./edge-upgrade/artifacts.ts";
import type { EdgeUpgradeConfig } from "./edge-upgrade/schema.ts";
import type { ManagedClustersConfig } from "./managed-clusters/schema.ts";
import type { ManagedClustersOutputs } from "./managed-clusters/outputs.ts";
import type { HAProxyIngressConfig, HAProxyIngressOutputs } from "./ingress-cutovers/schema.ts";
import type { ApplicationPatchConfig } from "./application-patches/definition.ts";
import type { PatchConfig } from "./patches/definition.ts";
import type { RestartConfig } from "./restarts/definition.ts";
import type { CertificateReadyConfig } from "./certificates/schema.ts";
import type { CertificateOutputs } from "./certificates/plan.ts";
import type { ReadyConfig } from "../operations/wait/schema.ts";
import type { GuestsConfig, GuestsOutputs } from "./guests/schema.ts";
import type { IronicConfig, IronicOutputs } from "./ironic/schema.ts";
import { defineClusterComponent, defineStandaloneComponent } from "./runbook.ts";
import type { WebhookRemovalConfig, WebhookRemovalOutputs } from "./webhook-removals/definition.ts";

export { Cluster, type ClusterArgs } from "../pulumi/cluster.ts";
export * from "./managed-clusters/library.ts";
export { OkdCluster } from "./okd/index.ts";
export type { SecretOutputName, StackOutputs } from "./stack-outputs.ts";
export { RunbookStack } from "./stack-reference.ts";
export { declareStack } from "./stack.ts";

/** Moves an edge orchestrator from ingress-nginx to HAProxy under Argo CD, and then keeps checking the result. */
export class EdgeUpgrade extends defineClusterComponent<EdgeUpgradeConfig, EdgeUpgradeOutputs>("edgeUpgrade") {}

/** Brings up HAProxy beside ingress-nginx, and later retires nginx. */
export class HAProxyIngress extends defineClusterComponent<HAProxyIngressConfig, HAProxyIngressOutputs>(
  "ingressCutovers",
) {}

/** Removes admission webhooks by name, or all whose Service is gone. */
export class WebhookRemoval extends defineClusterComponent<WebhookRemovalConfig, WebhookRemovalOutputs>(
  "webhookRemovals",
) {}

/** Syncs a tree of Argo CD Applications, repairs what blocks it, and waits until it is healthy. */
export class HealthyApplications extends defineClusterComponent<HealthyApplicationsConfig, HealthyApplicationsOutputs>(
  "applications",
) {}

/** Sets or removes fields on an object that someone else owns, and puts them back on destroy. */
export class Patch extends defineClusterComponent<PatchConfig, object>("patches") {}

/** A patch for an Argo CD Application. */
export class ApplicationPatch extends defineClusterComponent<ApplicationPatchConfig, object>("applicationPatches") {}

/** These objects must not exist. */
export class Absent extends defineClusterComponent<AbsentConfig, object>("absent") {}

/** Restarts workloads once for each value of a token, or of the contents of Secrets and ConfigMaps. */
export class Restart extends defineClusterComponent<RestartConfig, object>("restarts") {}

/** Waits for a certificate in the cluster or on an endpoint, and fetches files over the verified connection. */
export class CertificateReady extends defineClusterComponent<CertificateReadyConfig, CertificateOutputs>(
  "certificates",
) {}

/** Waits until objects and webhooks are ready, all at the same moment, and outputs chosen fields. */
export class Ready extends defineClusterComponent<ReadyConfig, Record<string, unknown>>("gates") {}

/** The membership of an Open Cluster Management hub: joins, taints, add-ons, conditions, manifests and leaving. */
export class ManagedClusters extends defineClusterComponent<ManagedClustersConfig, ManagedClustersOutputs>(
  "managedClusters",
) {}

/** The guests of one libvirt hypervisor. */
export class LibvirtGuest extends defineStandaloneComponent<GuestsConfig, GuestsOutputs>("guests") {}

/** Ironic beside ironic-operator, with its Routes, Certificates and application credentials. */
export class Ironic extends defineClusterComponent<IronicConfig, IronicOutputs>("ironic") {}
