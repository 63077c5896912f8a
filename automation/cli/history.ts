// `runbook history`: lists the runs that have changed a cluster.
import { existsSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { clusterSchema } from "../../config/cluster-schema.ts";
import { getShortStackName, loadProject } from "../../config/project.ts";
import { parseSection } from "../../config/schema.ts";
import { Client } from "../../kubernetes/client.ts";
import type { DataObject } from "../../kubernetes/kinds.ts";
import type { Connection } from "../../kubernetes/kubeconfig.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { getErrorMessage } from "../../lib/diagnostics.ts";
import { buildHistoryQuery, decodeRunRecord } from "../../reconciler/history/record.ts";
import { parseRunAnnotation } from "../../reconciler/history/slot.ts";
import { getStackFlags, runPulumi, type StackOptions } from "../engine/workspace.ts";
import { formatHistory } from "../report/history.ts";
import { resolveStackOptions, type StackFlags } from "./stack-operation.ts";

interface HistoryFlags extends StackFlags, Connection {
  namespace?: string;
  limit?: number;
}

export async function renderHistory(flags: HistoryFlags): Promise<string> {
  const matchesStack = await createStackFilter(resolveStackOptions(flags));
  const client = await Client.connect(await resolveConnection(flags));
  const namespace = flags.namespace ?? client.stateNamespace;
  const { items } = await client.list<DataObject>(buildHistoryQuery(namespace));
  const runs = items
    .toSorted((first, second) => parseRunAnnotation(second).sequence - parseRunAnnotation(first).sequence)
    .flatMap((configMap) => {
      const run = decodeRunRecord(configMap);
      if (!run) console.error(`Warning: ${getDisplayName(configMap)} was edited, or comes from a later release.`);
      return run ?? [];
    })
    // A record has no change if the API server rejected each write of the run.
    .filter((run) => run.changes.length + run.omittedChangeCount > 0)
    .filter((run) => matchesStack(run.stack))
    .slice(0, flags.limit);
  const { server } = client;
  return `${flags.json ? JSON.stringify({ server, namespace, runs }, null, 2) : formatHistory(server, namespace, runs)}\n`;
}

/** Matches `PROJECT/STACK`. Outside a project, a `stack` that names no project matches in every project. */
async function createStackFilter({ stack, cwd }: StackOptions): Promise<(recordedStack?: string) => boolean> {
  if (!stack) return () => true;
  const [, namedProject, qualifiedStack] = stack.split("/");
  const project = qualifiedStack ? namedProject : isProject(cwd) ? (await loadProject(cwd)).name : undefined;
  const suffix = `/${getShortStackName(stack)}`;
  return (recordedStack = "") => (project ? recordedStack === project + suffix : recordedStack.endsWith(suffix));
}

function isProject(directory: string): boolean {
  return ["yaml", "yml"].some((suffix) => existsSync(join(directory, `Pulumi.${suffix}`)));
}

/** The flags take precedence over the stack's `cluster`, and that over the default kubeconfig. */
async function resolveConnection(flags: HistoryFlags): Promise<Connection> {
  const { kubeconfig, context } = flags;
  const options = resolveStackOptions(flags);
  const hasFlags = kubeconfig !== undefined || context !== undefined;
  if (hasFlags || !isProject(options.cwd)) return { kubeconfig, context };
  const output = await runPulumi(["config", "--json", "--show-secrets", ...getStackFlags(options)], options).catch(
    (error: unknown) => {
      if (options.stack) throw error;
      console.error(`Warning: using the default kubeconfig. ${getErrorMessage(error).split("\n")[0]}`);
      return "{}";
    },
  );
  const config = JSON.parse(output) as Record<string, { objectValue?: unknown } | undefined>;
  // Paths in the config are relative to the program's directory.
  const { main } = await loadProject(options.cwd);
  process.chdir(statSync(main, { throwIfNoEntry: false })?.isDirectory() ? main : dirname(main));
  return parseSection("cluster", clusterSchema, config["runbooks:cluster"]?.objectValue ?? {});
}
