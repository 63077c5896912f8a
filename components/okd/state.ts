// The observed state of a cluster, joined with its declared nodes.
import type { LoadBalancer } from "../../integrations/haproxy/load-balancer.ts";
import { getGuestState, type GuestState, type HostContext } from "../../integrations/libvirt/context.ts";
import type { Domain, Host } from "../../integrations/libvirt/host.ts";
import type { DomainMetadata } from "../../integrations/libvirt/metadata.ts";
import type { GuestSource, Image } from "../../integrations/libvirt/sources.ts";
import type { Diagnostic } from "../../lib/diagnostics.ts";
import { isOwnedBy } from "../../reconciler/ownership.ts";
import type { History } from "../../reconciler/step.ts";
import type { ApiObservation } from "./api.ts";
import type { Credentials } from "./credentials.ts";
import type { InstallDirectory } from "./installer.ts";
import type { Kubeconfig } from "./kubeconfig.ts";
import type { NodeSpec, Settings } from "./settings.ts";

/** Everything except the cluster's API, which a destroy does not read. */
export interface Infrastructure {
  hypervisors: { hypervisor: string; uri: string; pool: string; host: Host }[];
  loadBalancer: LoadBalancer;
  credentials?: Credentials;
  installDirectory: InstallDirectory;
  workstation: { kubeconfig: Kubeconfig; isKustomizeCurrent: boolean };
}

export interface Observation extends Infrastructure, ApiObservation {
  image?: Image;
  /** By domain name. */
  extraNodeSources: Record<string, GuestSource | undefined>;
  isInstallerMissing: boolean;
  formerLocationDiagnostics?: Diagnostic[];
  now: number;
}

export type ObservedNode = NodeSpec & GuestState & { spec: NodeSpec; context: HostContext };
export type ManagedDomain = Domain & { metadata: DomainMetadata; context: HostContext };

/** The input of the planners of a destroy. */
export interface InfrastructureState extends Infrastructure {
  settings: Settings;
  history: History;
  contexts: HostContext[];
  nodes: ObservedNode[];
  /** The entry's domains that the config does not declare on their hypervisor. */
  undeclaredDomains: ManagedDomain[];
  /** The domains that another entry owns, of a cluster with the same name. */
  foreignDomains: ManagedDomain[];
}

/** The input of the planners of an install. */
export type ClusterState = InfrastructureState & Observation;

export function buildState(settings: Settings, infrastructure: Infrastructure, history: History): InfrastructureState {
  const { clusterDomain } = settings;
  const contexts = infrastructure.hypervisors.map((hypervisor) => ({ ...settings, ...hypervisor, history }));
  const nodes = settings.nodes.flatMap((node) =>
    contexts
      .filter(({ hypervisor }) => hypervisor === node.hypervisor)
      .map((context) => ({ ...node, ...getGuestState(context, node), spec: node, context })),
  );
  const domains = contexts.flatMap((context) =>
    context.host.domains.flatMap(({ metadata, ...domain }) => (metadata ? { ...domain, metadata, context } : [])),
  );
  const isOwned = ({ metadata }: ManagedDomain): boolean => isOwnedBy(settings, metadata);
  const isDeclared = ({ name, context }: ManagedDomain): boolean =>
    nodes.some((node) => node.name === name && node.context === context);
  const undeclaredDomains = domains.filter((domain) => isOwned(domain) && !isDeclared(domain));
  const foreignDomains = domains.filter((domain) => domain.metadata.cluster === clusterDomain && !isOwned(domain));
  return { ...infrastructure, settings, history, contexts, nodes, undeclaredDomains, foreignDomains };
}
