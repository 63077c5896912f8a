// The whole install as one plan. Every action is listed from the start, and becomes due when its prerequisites are met.
import { join } from "node:path";
import type { LoadBalancerChange } from "../../integrations/haproxy/load-balancer.ts";
import type { HostChange } from "../../integrations/libvirt/apply.ts";
import { checkDomainOwner, METADATA_SCOPE } from "../../integrations/libvirt/plan-guest.ts";
import { BASE_IMAGE_SCOPE } from "../../integrations/libvirt/plan-volumes.ts";
import { getHostname, mayDiscard } from "../../integrations/libvirt/plan.ts";
import type { WriteRequest } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { redactLocation } from "../../lib/download.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import type { ChangeAllowance } from "../../reconciler/change.ts";
import { createNote, hasWork, mergePlans, type Plan } from "../../reconciler/plan.ts";
import { type History, wasApplied } from "../../reconciler/step.ts";
import { planAssets } from "./assets.ts";
import { CSR_SCOPE, planCsrApprovals } from "./csr.ts";
import { getNodeSource, planHypervisor, type Prerequisites } from "./guests.ts";
import { checkInstallSettings } from "./install-settings.ts";
import { GATHER_LOG, type InstallerChange } from "./installer.ts";
import type { Backend } from "./load-balancer-config.ts";
import { BOOTSTRAP_SCOPE, LOAD_BALANCER_SCOPE, planLoadBalancer } from "./load-balancer.ts";
import { describeBridgeRequirements, listDnsRecords, planNetwork } from "./network.ts";
import { planNodeCredentials } from "./node-credentials.ts";
import { listMachines, planNodeDrain, planNodeRemoval, planStaleNode } from "./nodes.ts";
import { checkMinimumSizes, checkTopology } from "./preflight.ts";
import { computeProgress, type Progress } from "./progress.ts";
import type { OkdClusterOutputs } from "./schema.ts";
import { getNodesByRole, type Settings } from "./settings.ts";
import { buildState, type ClusterState, type ManagedDomain, type Observation, type ObservedNode } from "./state.ts";
import { CLUSTER_SETTINGS_SCOPE, planOverrideRemoval, planScheduler } from "./topology.ts";
import { planWorkstation, type WorkstationChange } from "./workstation.ts";

export type OkdChange = HostChange | LoadBalancerChange | InstallerChange | WorkstationChange;
type OkdPlan = Plan<WriteRequest | OkdChange>;

const GATHER_SCOPE = "gather logs";

export function plan(settings: Settings, observation: Observation, history: History): OkdPlan {
  const state: ClusterState = { ...observation, ...buildState(settings, observation, history) };
  const { api, nodes } = state;
  const progress = computeProgress(state);
  const isBootstrapped = progress.phase !== undefined;
  const newNodes = nodes.filter(({ role, disk }) => !disk && (role !== "bootstrap" || !isBootstrapped));

  const network = mergePlans(...state.contexts.map((context) => planNetwork(settings, context)));
  const { assets, ...assetsPlan } = planAssets(state, isBootstrapped);
  const loadBalancer = planLoadBalancer(state, listBackends(state, progress), !hasWork(network));
  const [areAssetsReady, isLoadBalancerReady] = [!hasWork(assetsPlan), !hasWork(loadBalancer)];
  const removals = listRemovedComputes(state).map((domain) => planNodeRemoval(state, domain, isLoadBalancerReady));
  const blockedDomainNames = removals.filter((plan) => !isLoadBalancerReady || hasWork(plan)).map(({ name }) => name);
  const prerequisites = { progress, network, assets, areAssetsReady, isLoadBalancerReady, blockedDomainNames };

  const result = mergePlans<WriteRequest | OkdChange>(
    network,
    assetsPlan,
    loadBalancer,
    ...state.contexts.map((context) => planHypervisor(state, context, prerequisites)),
    planClusterSettings(state, progress),
    ...nodes.map((node) => planStaleNode(state, node)),
    ...removals,
    api ? planCsrApprovals(api.csrs, listMachines(state, api), settings.approveRenewals) : {},
    {
      actions: planWorkstation(state, progress.phase === "installed"),
      waits: progress.waits,
      allowances: listAllowances(state, prerequisites, newNodes),
      diagnostics: [
        ...(state.formerLocationDiagnostics ?? []),
        ...checkTopology(state, isBootstrapped),
        ...checkInstallSettings(state, assets, newNodes),
        ...checkMinimumSizes(settings, newNodes),
        ...describeBridgeRequirements(settings, newNodes),
        createNote("serving", api ? "the API is available through HAProxy" : "the API is unavailable"),
      ],
      outputs: buildOutputs(state),
    },
  );
  const hasChanges = result.actions.length > 0;
  // A stack with the same name and another ID may change nothing. `planGuests` reports the guests of other stacks.
  for (const { context, domain } of nodes)
    if (domain?.metadata?.stack === settings.stack)
      result.diagnostics.push(...checkDomainOwner(context, domain, hasChanges));
  const isIdle = !result.actions.some(({ isDue }) => isDue);
  return !isBootstrapped && isIdle ? mergePlans(result, planBootstrapTimeout(state)) : result;
}

function planClusterSettings(state: ClusterState, { phase }: Progress): Plan {
  const { settings, api } = state;
  const isInstalled = phase === "installed";
  const scheduler = planScheduler(state, isInstalled, listRemovedComputes(state).map(getHostname));
  // During an install, the cluster must render the same machine configs as the bootstrap node did.
  const credentials = api && isInstalled ? planNodeCredentials(settings, api) : {};
  return mergePlans({ actions: [...scheduler, ...planOverrideRemoval(state)] }, credentials);
}

function listRemovedComputes({ settings, undeclaredDomains }: ClusterState): ManagedDomain[] {
  return undeclaredDomains.filter((domain) => domain.metadata.role === "compute" && mayDiscard(settings, domain));
}

/** A removed compute node stays in HAProxy until it is drained. */
function listBackends(state: ClusterState, progress: Progress): Backend[] {
  const includesBootstrap = !progress.isPhaseRecorded && !progress.isBootstrapRemoved;
  const drainingNodes = listRemovedComputes(state)
    .filter((domain) => hasWork(planNodeDrain(state, domain)))
    .flatMap((domain): Backend[] => {
      const { address } = domain.metadata;
      return address ? [{ role: "compute", hostname: getHostname(domain), address }] : [];
    });
  const declaredNodes = state.nodes.filter(({ role }) => (role === "bootstrap" ? includesBootstrap : role !== "extra"));
  return [...declaredNodes, ...drainingNodes].toSorted((a, b) => a.hostname.localeCompare(b.hostname, "en"));
}

function listAllowances(state: ClusterState, inputs: Prerequisites, newNodes: ObservedNode[]): ChangeAllowance[] {
  const { settings, image } = state;
  const { phase, isBootstrapRemoved, waits } = inputs.progress;
  const removesNodes = listRemovedComputes(state).length > 0;
  const imageName = image ? redactLocation(image.location) : "the image that the installer specifies";
  const candidates: [isNeeded: boolean, scope: string, text: string][] = [
    [!isBootstrapRemoved, BOOTSTRAP_SCOPE, `drain and delete ${settings.name}-bootstrap with its disk after bootstrap`],
    [!phase, GATHER_SCOPE, `gather logs into ${settings.installDir} if bootstrap times out`],
    [phase !== "installed" || newNodes.length > 0, METADATA_SCOPE, "record the install phase in the domains' metadata"],
    [newNodes.some((node) => !getNodeSource(state, node, inputs.assets)), BASE_IMAGE_SCOPE, `upload ${imageName}`],
    [!isBootstrapRemoved || removesNodes, LOAD_BALANCER_SCOPE, "reload HAProxy when a node is removed"],
    [waits.length > 0, CSR_SCOPE, "approve the client and serving CSRs of declared nodes only"],
    [waits.length > 0, CLUSTER_SETTINGS_SCOPE, "apply sshKey, pullSecret and the settings that the topology requires"],
  ];
  return candidates.filter(([isNeeded]) => isNeeded).map(([, scope, text]) => ({ scope, text }));
}

function buildOutputs(state: ClusterState): Plan["outputs"] {
  const { settings, api, credentials } = state;
  // The DHCP server of a bridge also needs the MAC of the bootstrap node.
  const nodes = settings.isBridged ? state.nodes : getNodesByRole(state, "controller", "compute", "extra");
  const outputs: OkdClusterOutputs = {
    apiUrl: `https://api.${settings.clusterDomain}:6443`,
    ...(api?.consoleHost && { consoleUrl: `https://${api.consoleHost}` }),
    nodes: Object.fromEntries(nodes.map(({ hostname, role, address, mac }) => [hostname, { role, address, mac }])),
    dnsRecords: listDnsRecords(settings),
  };
  if (!credentials) return { ...outputs };
  const secrets = { kubeconfig: JSON.stringify(credentials.kubeconfig), kubeadminPassword: credentials.password };
  return { ...outputs, secrets };
}

/** The timeout is measured from the last start of a guest, so that it excludes downloads. */
function planBootstrapTimeout({ settings, history, now }: ClusterState): Partial<OkdPlan> {
  const { bootstrapTimeout, installDir } = settings;
  const startedAt = history.attempts.findLast(({ action }) => action.verb === "start")?.at ?? history.startedAt;
  if (now - startedAt < toMilliseconds(bootstrapTimeout)) return {};
  const logPath = join(installDir, GATHER_LOG);
  if (!wasApplied(history, "write", logPath)) {
    const [reason, change] = ["bootstrap timed out", { installer: "gather", settings } as const];
    return { actions: [{ verb: "write", object: logPath, reason, scope: GATHER_SCOPE, isDue: true, change }] };
  }
  const message = `Bootstrap did not complete within ${bootstrapTimeout}.`;
  const hint = `Read ${logPath} and the log bundle in the same directory. To continue waiting, run up again.`;
  return { diagnostics: [createError("okd/bootstrap-timeout", message, hint, settings.entry)] };
}
