// The step `command`: a shell script on the machine that runs `up`.
import { parseSection } from "../../config/schema.ts";
import { formatValue } from "../../reconciler/redaction.ts";
import type { Task } from "../task.ts";
import {
  applyInvocation,
  type Invocation,
  type InvocationState,
  isStartState,
  planInvocations,
} from "./invocations.ts";
import { runScript } from "./process-group.ts";
import { commandSchema, type CommandSpec } from "./schema.ts";
import { buildScript, type ClusterAccess, getClusterAccess } from "./script.ts";

export const commandTask: Task<CommandSpec, ClusterAccess | undefined, InvocationState, Invocation> = {
  resolve: (config, { entry }) => parseSection(entry, commandSchema, config),
  describe: () => "run a local command",

  async observe(_, { client: { connection } }, { isPreview }) {
    return connection && !isPreview ? getClusterAccess(connection, false) : undefined;
  },

  plan(spec, access, context) {
    const { run, dir } = spec;
    const env = { ...spec.env, ...context.environment };
    const change: Invocation = {
      key: "local",
      description: `The command of ${context.displayName}`,
      start: (onOutput, signal) => runScript(buildScript({ run, env, dir }, access, true), onOutput, signal),
    };
    const reason = `local command ${formatCommand(run, context.isSecret)}`;
    const values = { run, env, dir };
    const action = { verb: "run" as const, object: context.displayName, reason, values, isDue: true, change };
    return planInvocations([action], spec, "command/failed", context);
  },

  apply: applyInvocation,
  isStartState,
};

/** Redacts a command that may contain a credential. */
export function formatCommand(command: string | string[], isSecret: boolean): string {
  return formatValue(["run"], command, isSecret ? "secret" : "config");
}
