// The state of each cluster, as stack outputs, as a table and as a list of errors.
import { createError, type Diagnostic, type DiagnosticCode } from "../../lib/diagnostics.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import type { Action } from "../../reconciler/change.ts";

/** In the order of the table. */
const STATES = [
  "failed",
  "unavailable",
  "incomplete",
  "joining",
  "pending",
  "detaching",
  "releasing",
  "detached",
  "available",
] as const;
const MAX_ROWS_PER_STATE = 100;
const MAX_ERRORS = 20;

type ClusterState = (typeof STATES)[number];

/** The state and the remaining work of one cluster. */
export interface ClusterPlan {
  name: string;
  state: ClusterState;
  /** The reason for `state`. */
  detail?: string;
  actions: Action[];
  errors: Diagnostic[];
  agent?: string;
  leftPending?: [csrName: string, reason: string][];
}

interface ClusterOutput {
  /** For example `available`, `pending` or `failed`. */
  state: ClusterState;
  /** The name of the recorded agent. */
  agent?: string;
  /** The command to run on the cluster: `clusteradm join` if it is pending, `clusteradm unjoin` if it is detached. */
  command?: string;
  /** The reason why each CSR was not approved, by CSR name. */
  leftPending?: Record<string, string>;
}

export interface ManagedClustersOutputs {
  /** Each cluster that is listed or in `detach`, by name. */
  clusters: Record<string, ClusterOutput>;
  /** The number of clusters in each state. */
  counts: Partial<Record<ClusterState, number>>;
}

export function buildOutputs(clusters: ClusterPlan[], hubUrl: string): ManagedClustersOutputs {
  const { origin, pathname } = new URL(hubUrl);
  const server = `'${(origin + pathname).replace(/\/$/, "").replaceAll("'", "%27")}'`;
  const buildOutput = ({ name, state, agent, leftPending = [] }: ClusterPlan): ClusterOutput => ({
    state,
    ...(agent !== undefined && { agent }),
    ...(state === "pending" && {
      command: `clusteradm join --hub-token "$HUB_TOKEN" --hub-apiserver ${server} --cluster-name ${name}`,
    }),
    ...(state === "detached" && { command: `clusteradm unjoin --cluster-name ${name}` }),
    ...(leftPending.length > 0 && { leftPending: Object.fromEntries(leftPending) }),
  });
  const groups = [...Map.groupBy(clusters, ({ state }) => state)];
  return {
    clusters: Object.fromEntries(clusters.map((cluster) => [cluster.name, buildOutput(cluster)])),
    counts: Object.fromEntries(groups.map(([state, { length }]) => [state, length])),
  };
}

/** Clusters with the same state and detail share a row, so that thousands of clusters fit on a screen. */
export function formatStateTable(clusters: ClusterPlan[]): string[] {
  const rows = STATES.flatMap((state) => {
    const clustersInState = clusters.filter((cluster) => cluster.state === state);
    const groups = [...Map.groupBy(clustersInState, ({ detail }) => detail)];
    const overflow = groups.splice(MAX_ROWS_PER_STATE).flatMap(([, group]) => group);
    if (overflow.length > 0) groups.push(["for other reasons", overflow]);
    return groups.map(([detail, group]) => {
      const names = group.map(({ name }) => name);
      const nameList = formatList(names, state === "available" ? 5 : 50);
      return formatRow(state, group.length, detail ? `${nameList}: ${toSingleLine(detail)}` : nameList);
    });
  });
  return rows.length > 0 ? [formatRow("STATE", "COUNT", "CLUSTERS"), ...rows] : [];
}

function formatRow(state: string, count: number | string, clusters: string): string {
  return `${state.padEnd(11)}  ${String(count).padStart(5)}  ${clusters}`;
}

/** Keeps the first errors, and replaces the others by one error with `code` that counts them. */
export function limitErrors(errors: Diagnostic[], code: DiagnosticCode): Diagnostic[] {
  const summary = createError(code, `There are ${errors.length - MAX_ERRORS} more errors.`, "Fix the others first.");
  return errors.length > MAX_ERRORS ? [...errors.slice(0, MAX_ERRORS), summary] : errors;
}
