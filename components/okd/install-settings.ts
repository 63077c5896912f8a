// Checks the settings that only openshift-install reads: by its rules before it runs, and against its results afterwards.
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { doCidrsOverlap, getIpv4AddressAt, parseCidr } from "../../lib/ip-address.ts";
import { parseJson } from "../../lib/json.ts";
import { HOST_PREFIX, type InstallAssets, type Networking } from "./installer.ts";
import { getNodesByRole, type NodeSpec, type Settings } from "./settings.ts";
import type { ClusterState } from "./state.ts";

/** The join, transit and masquerade subnets. */
const OVN_SUBNETS = ["100.64.0.0/16", "100.88.0.0/16", "169.254.0.0/17"];
const MIN_SERVICE_PREFIX_LENGTH = 12;

/** These rules are not in the schema, so that a stored config that violates one can still be destroyed. */
export function checkInstallSettings(
  state: ClusterState,
  assets: InstallAssets | undefined,
  newNodes: NodeSpec[],
): Diagnostic[] {
  const { settings, api, nodes } = state;
  const { entry, installDir } = settings;
  const hasStarted = nodes.some(({ role, disk }) => role !== "extra" && disk);
  const violations = [
    ...(hasStarted || assets ? [] : [...validateRanges(settings), ...validatePullSecret(settings)]),
    ...(newNodes.some(({ role }) => role !== "extra")
      ? validatePodCapacity(settings, api?.networking ?? assets?.config?.networking)
      : []),
  ];
  // An administrator can extend the pod range, so after bootstrap only the cluster has the current ranges.
  const isBootstrapped = nodes.some(({ domain }) => domain?.metadata?.phase);
  const generated = isBootstrapped ? undefined : assets?.config;
  const differences = [
    ...compareRanges(settings, api?.networking ?? generated?.networking),
    ...compareControllerCount(settings, generated?.controlPlane?.replicas),
  ];
  const reportDifference = (difference: string): Diagnostic =>
    hasStarted
      ? createError(
          "okd/immutable-field",
          `The cluster has ${difference}.`,
          "Set the cluster's value, or destroy the cluster and install it again.",
          entry,
        )
      : createError(
          "okd/install-dir-conflict",
          `The files in ${installDir} were generated with ${difference}.`,
          "Set that value, or move those files.",
          installDir,
        );
  return [
    ...violations.map((violation) =>
      createError("config/invalid", `${entry}.${violation}.`, "Correct the config.", entry),
    ),
    ...differences.map(reportDifference),
    ...checkVersion(state),
  ];
}

function validateRanges({ network: { cidr, pods, services } }: Settings): string[] {
  const violations = Object.entries({ cidr, pods, services }).flatMap(([key, range]) => {
    const reserved = OVN_SUBNETS.find((subnet) => doCidrsOverlap(subnet, range));
    return [
      !range.startsWith(`${getIpv4AddressAt(range, 0)}/`) &&
        `network.${key} must start at ${getIpv4AddressAt(range, 0)}`,
      reserved && `network.${key} overlaps ${reserved}, which OVN-Kubernetes reserves`,
    ];
  });
  return [
    ...violations,
    doCidrsOverlap(pods, services) && "network.pods overlaps network.services",
    getRangePrefixLength(services) < MIN_SERVICE_PREFIX_LENGTH &&
      `network.services is larger than a /${MIN_SERVICE_PREFIX_LENGTH}`,
  ].filter((violation) => typeof violation === "string");
}

function validatePullSecret({ pullSecret }: Settings): string[] {
  if (pullSecret === undefined) return [];
  const entries = Object.values((parseJson(pullSecret) as { auths: Record<string, unknown> }).auths);
  const isValid =
    entries.length > 0 && entries.every((entry) => "auth" in Object(entry) || "credsStore" in Object(entry));
  return isValid ? [] : ["pullSecret needs at least one registry, and an auth field for each"];
}

/** A node without a pod subnet never becomes Ready. */
function validatePodCapacity(settings: Settings, networking?: Networking): string[] {
  const ranges = networking?.clusterNetwork ?? [{ cidr: settings.network.pods }];
  const capacity = ranges
    .map(({ cidr, hostPrefix = HOST_PREFIX }) => Math.floor(2 ** (hostPrefix - getRangePrefixLength(cidr))))
    .reduce((sum, count) => sum + count, 0);
  const nodeCount = getNodesByRole(settings, "controller", "compute").length;
  return nodeCount > capacity ? [`network.pods has subnets for only ${capacity} of the ${nodeCount} nodes`] : [];
}

function compareRanges({ network }: Settings, { clusterNetwork, serviceNetwork }: Networking = {}): string[] {
  const ranges = [
    ["pods", clusterNetwork?.map(({ cidr }) => cidr)],
    ["services", serviceNetwork],
  ] as const;
  return ranges.flatMap(([key, actual]) =>
    actual && !actual.includes(network[key]) ? `network.${key} ${actual.join(", ")}, not ${network[key]}` : [],
  );
}

function compareControllerCount(settings: Settings, actual: number | undefined): string[] {
  const desired = getNodesByRole(settings, "controller").length;
  return actual && actual !== desired ? [`a control plane of size ${actual}, not ${desired}`] : [];
}

/** With `url`, the version is only a label. */
function checkVersion({ settings, api }: ClusterState): Diagnostic[] {
  const { version, url } = settings.installer;
  const history = api?.clusterVersion?.status?.history?.flatMap((release) => release.version || []) ?? [];
  if (!version || url || history.length === 0 || history.includes(version)) return [];
  const message = `installer.version is ${version}, but the cluster runs ${history[0]}, and a new installer does not upgrade a cluster.`;
  const hint = "Revert installer.version, or first upgrade the cluster with oc adm upgrade.";
  return [createError("okd/immutable-field", message, hint, settings.entry)];
}

function getRangePrefixLength(range: string): number {
  return parseCidr(range)?.prefixLength ?? 0;
}
