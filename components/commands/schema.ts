import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import { envSchema } from "../../operations/command/schema.ts";

/** Also matches the key in a line of `known_hosts` or of `ssh-keyscan` output. */
const PUBLIC_KEY = /(?:^|\s)((?:ssh|ecdsa|sk)-\S+ AAAA[\w+/=]+)/;

const HOST_KEY_ERROR = "expected the host's public key, such as ssh-ed25519 AAAA…, to verify its identity";

const sshSchema = z.strictObject({
  host: z
    .string("expected a host name or an address")
    .regex(/^([\w.-]+|[\da-f.]*:[\da-f.]*:[\da-f:.]*)$/i, "expected a host name or an address, without user or port")
    .describe("The host's name or address. `~/.ssh/config` is not read."),
  port: z.int().min(1).max(65_535).default(22).describe("The SSH port."),
  user: z.string().default("root").describe("The login name."),
  hostKey: z
    .string(HOST_KEY_ERROR)
    .regex(PUBLIC_KEY, HOST_KEY_ERROR)
    .overwrite((line) => PUBLIC_KEY.exec(line)?.[1] ?? line)
    .describe("The host's public key, or its line of `known_hosts`. The connection fails for any other key."),
  privateKey: z.string().optional().describe("The private key, stored as a secret. Default: the SSH agent."),
  identityFile: z.string().optional().describe("The path of the private key, in place of `privateKey`."),
  passphrase: z.string().optional().describe("The passphrase of the private key, stored as a secret."),
  sendKubeconfig: booleanSchema
    .default(false)
    .describe("Copies the stack's kubeconfig, which must reference no other file, to the host while the command runs."),
});

export const commandSchema = z
  .strictObject({
    run: z.string("expected a shell command").describe("A script for `sh -e`. Its standard input is empty."),
    triggers: z
      .array(z.unknown())
      .default([])
      .describe("Arbitrary values. The command runs again when any of them, `run`, `env`, `dir` or the host changes."),
    env: envSchema,
    dir: z.string().optional().describe("The working directory. Default: the Pulumi project, or the SSH user's home."),
    ssh: sshSchema.optional().describe("Runs the command on a remote host."),
    useCluster: booleanSchema
      .default(true)
      .describe("Points `KUBECONFIG` at the stack's cluster and context. With `false`, the entry needs no cluster."),
    showOutput: booleanSchema.optional().describe("Logs the output. Default: true unless the entry has a secret."),
    timeout: durationSchema
      .optional()
      .describe("Kills the command after this duration, with exit status 124. Requires the `timeout` utility."),
  })
  .refine(({ ssh }) => !(ssh?.privateKey && ssh.identityFile), "expected ssh.privateKey or ssh.identityFile, not both")
  .refine(({ ssh, useCluster }) => useCluster || !ssh?.sendKubeconfig, "ssh.sendKubeconfig requires useCluster");

export type CommandSettings = z.output<typeof commandSchema>;
