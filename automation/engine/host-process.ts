// Starts one process for the default program and the provider, in parallel with the engine. The engine would start the
// language host, the program and the provider one after the other, and each would load gRPC again.
import { once } from "node:events";
import type { Writable } from "node:stream";
import { getEnvironment } from "../../lib/process-scope.ts";
import { findHostCommand } from "./host-command.ts";
import { type SpareHosts, spawnHost } from "./spare-hosts.ts";

interface HostProcess extends AsyncDisposable {
  /** The address of the language server. */
  address: string;
  /** The variables that attach the engine to the provider. */
  engineEnv: Record<string, string>;
  /** If this process is killed, the host runs until the engine has closed its copy of this pipe. */
  livenessPipe: Writable;
  /** Waits until the host has restored its overrides and exited. Returns the cause if it has crashed. */
  stop(): Promise<string | undefined>;
}

const PORTS_LINE = /^(\d+) (\d+)\n/;

/** Returns undefined if the engine must start the processes itself. `runEnv` is added to the environment. */
export async function startHostProcess(
  verb: string,
  cwd: string,
  stackFilePath: string,
  runEnv: Record<string, string>,
  spareHosts?: SpareHosts,
): Promise<HostProcess | undefined> {
  const env = { ...getEnvironment(), ...runEnv };
  const command = await findHostCommand(cwd, stackFilePath, env);
  if (!command) return undefined;
  const launch = {
    nodeArgs: command.args,
    cwd: command.cwd,
    env: { ...env, ...command.env },
    stackFilePath: verb === "destroy" ? undefined : stackFilePath,
  };
  const host = spareHosts ? spareHosts.takeHost(launch) : spawnHost(launch);
  host.stdin.on("error", () => {});
  let output = "";
  host.stdout.setEncoding("utf8").on("data", (text: string) => (output += text));
  const exit = once(host, "close").catch(() => {});
  await Promise.race([once(host.stdout, "data"), exit]);
  const [portsLine, languagePort, providerPort] = PORTS_LINE.exec(output) ?? [];
  if (!portsLine) return void host.kill();

  const stop = async (): Promise<string | undefined> => {
    host.stdin.end();
    await exit;
    if (host.exitCode === 0) return undefined;
    const cause = host.signalCode ?? `exit code ${host.exitCode}`;
    const message = `The process of the program and the provider ended with ${cause}. ${output.slice(portsLine.length)}`;
    return `${message.trim()}\nRun again to finish. The next up first restores any temporary overrides.`;
  };
  return {
    address: `127.0.0.1:${languagePort}`,
    engineEnv: { PULUMI_DEBUG_PROVIDERS: `pulumi-nodejs:${providerPort}` },
    livenessPipe: host.stdin,
    stop,
    [Symbol.asyncDispose]: () => stop().then(() => {}),
  };
}
