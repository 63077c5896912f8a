// Checks the config against the existing cluster and against OKD's minimum sizes.
import { formatSize, GIB } from "../../integrations/libvirt/sizes.ts";
import type { Attributes } from "../../integrations/libvirt/xml.ts";
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { describeOwner } from "../../reconciler/ownership.ts";
import type { PlanDiagnostic } from "../../reconciler/plan.ts";
import { getNodesByRole, type NodeSpec, type Settings } from "./settings.ts";
import type { ClusterState } from "./state.ts";

const MINIMUM_SIZES = {
  bootstrap: { cpus: 4, memoryGib: 16, diskGib: 100 },
  controller: { cpus: 4, memoryGib: 16, diskGib: 100 },
  singleNode: { cpus: 8, memoryGib: 16, diskGib: 120 },
  compute: { cpus: 2, memoryGib: 8, diskGib: 100 },
};

export function checkTopology(state: ClusterState, isBootstrapped: boolean): PlanDiagnostic[] {
  const { settings, nodes } = state;
  const immutableErrors = [...new Set(findImmutableChanges(state))].map((fact) => {
    const hint = "Revert the config change, or destroy the cluster and install it again.";
    return createError("okd/immutable-field", `The config changes an immutable value: ${fact}.`, hint, settings.entry);
  });
  // A cluster with the same name would share the network and the credentials volume.
  const conflicts = state.foreignDomains
    .filter(({ name }) => !nodes.some((node) => node.name === name))
    .map(({ name, metadata }) => {
      const message = `${settings.clusterDomain} already exists: ${describeOwner(settings, metadata)} owns its node ${name}.`;
      const hint =
        "Rename this cluster. To adopt the existing cluster, declare all of its nodes and set takeOver: true.";
      return createError("ownership/conflict", message, hint, `Domain ${name}`);
    });
  const lostControllers = getNodesByRole(state, "controller")
    .filter(({ disk }) => isBootstrapped && !disk)
    .map(({ name }) => `${name} has no disk, and replacing a controller requires manual changes to etcd's members.`)
    .map((message) => createUnrecoverableError(message, "Restore the disk."));
  return [...immutableErrors, ...conflicts, ...lostControllers];
}

/** Destroy may be the only remedy, and requires that an `up` has stored `protect: false`. */
export function createUnrecoverableError(message: string, remedy = ""): PlanDiagnostic {
  const hint = `${remedy} To start over, run up --yes --skip-preview with protect: false, which also fails here, and then destroy.`;
  return { ...createError("okd/unrecoverable", message, hint.trim()), warningIf: "unprotected" };
}

/** Only warns, because smaller clusters can install. */
export function checkMinimumSizes(settings: Settings, newNodes: NodeSpec[]): Diagnostic[] {
  const isSingleNode = getNodesByRole(settings, "controller", "compute").length === 1;
  return newNodes.flatMap(({ role, name, hostname, cpus, memoryBytes, diskBytes }) => {
    if (role === "extra") return [];
    const minimum = MINIMUM_SIZES[isSingleNode && role === "controller" ? "singleNode" : role];
    if (cpus >= minimum.cpus && memoryBytes >= minimum.memoryGib * GIB && diskBytes >= minimum.diskGib * GIB) return [];
    const message = `${hostname} is below OKD's minimum of ${minimum.cpus} CPUs, ${minimum.memoryGib}GiB of memory and ${minimum.diskGib}GiB of disk: it has ${cpus}, ${formatSize(memoryBytes)} and ${formatSize(diskBytes)}.`;
    return createWarning("okd/undersized-node", message, undefined, `Domain ${name}`);
  });
}

/** Describes each existing value that the config contradicts. */
function findImmutableChanges(state: ClusterState): string[] {
  const { settings, nodes } = state;
  const controllerCount = String(getNodesByRole(state, "controller").length);
  const removals = state.undeclaredDomains.map(({ name, metadata, context }) => {
    if (metadata.cluster !== settings.clusterDomain) return `the cluster's name is ${metadata.cluster}`;
    if (nodes.some((node) => node.name === name)) return `${name} is on ${context.uri}`;
    return metadata.role === "controller" && `${name} is a controller`;
  });
  const changes = nodes.flatMap(({ domain, ...node }) => {
    const { cluster, role, address, controllers }: Attributes = domain?.metadata ?? {};
    return [
      cluster && cluster !== settings.clusterDomain && `the cluster's name is ${cluster}`,
      role && role !== node.role && `${node.name} is a ${role} node`,
      address && address !== node.address && `${node.name} has the address ${address}`,
      controllers && controllers !== controllerCount && `the cluster has ${controllers} controllers`,
    ];
  });
  return [...removals, ...changes].flatMap((fact) => fact || []);
}
