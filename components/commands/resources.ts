// Declares the @pulumi/command resource of a `commands` entry.
import { parseSection } from "../../config/schema.ts";
import { buildScript, getClusterAccess } from "../../operations/command/script.ts";
import type { ClusterComponent } from "../../pulumi/cluster.ts";
import * as pulumi from "../../pulumi/sdk.ts";
import { loadUpstreamPackage, type UpstreamResult } from "../../pulumi/upstream-packages.ts";
import { readPrivateKey } from "./definition.ts";
import { commandSchema } from "./schema.ts";

type CommandClass = new (
  name: string,
  args: object,
  options: pulumi.CustomResourceOptions,
) => pulumi.CustomResource & { stdout: pulumi.Output<string> };

export async function declare(
  cluster: ClusterComponent | undefined,
  args: unknown,
  isSecret: boolean,
  options: pulumi.CustomResourceOptions,
  entry: string,
): Promise<UpstreamResult> {
  const settings = parseSection(entry, commandSchema, args);
  const { run, env, dir, triggers, ssh, showOutput = !isSecret } = settings;
  const { local, remote } =
    loadUpstreamPackage<Record<"local" | "remote", { Command: CommandClass }>>("@pulumi/command");
  const access =
    cluster && (!ssh || ssh.sendKubeconfig)
      ? cluster.handle.connection.apply((connection) => getClusterAccess(connection, ssh !== undefined))
      : pulumi.output(undefined);
  const allTriggers = [{ run, env, dir, host: ssh && `${ssh.user}@${ssh.host}:${ssh.port}` }, ...triggers];
  const inputs = {
    // The shell ignores the argument. It puts the entry's name into the provider's error messages.
    create: `sh -s ${entry}`,
    stdin: pulumi.secret(access.apply((resolvedAccess) => buildScript(settings, resolvedAccess, showOutput))),
    triggers: isSecret ? pulumi.secret(allTriggers) : allTriggers,
    logging: showOutput ? "stdoutAndStderr" : "none",
    addPreviousOutputInEnv: false,
    ...(ssh && {
      connection: pulumi.secret({
        host: ssh.host,
        port: ssh.port,
        user: ssh.user,
        hostKey: ssh.hostKey,
        privateKey: await readPrivateKey(entry, settings),
        privateKeyPassword: ssh.passphrase,
      }),
    }),
  };
  const command = new (ssh ? remote : local).Command(entry, inputs, {
    ...options,
    // New credentials must not rerun the command. A changed trigger replaces the resource, which applies all inputs.
    ignoreChanges: ["stdin", "connection", "logging"],
    replaceOnChanges: ["triggers"],
    additionalSecretOutputs: ["stdin", "stdout", "stderr", ...(isSecret ? ["triggers"] : [])],
  });
  return { revision: command.id, secrets: { stdout: command.stdout } };
}
