// The fields of a kubeconfig's cluster and user, with the constraints that kubectl enforces.
import * as z from "zod";

/** kubectl treats null, and an empty string, as an absent value. */
function optional<T>(schema: z.ZodType<T>): z.ZodOptional<z.ZodType<T | undefined>> {
  return z.preprocess((value) => (value === null || value === "" ? undefined : value), schema.optional()).optional();
}

const text = optional(z.string());
const flag = optional(z.boolean());
const textList = optional(z.array(z.string()));

export const clusterSchema = z.object({
  // Without a scheme, kubectl uses plain HTTP.
  server: z
    .string()
    .transform((server) => (server.includes("://") ? server : `http://${server}`))
    .pipe(z.url({ protocol: /^https?$/ })),
  "certificate-authority": text,
  "certificate-authority-data": text,
  "tls-server-name": text,
  "insecure-skip-tls-verify": flag,
  "proxy-url": text,
  "disable-compression": flag,
  "min-connection-pool-size": optional(z.number()),
  extensions: optional(z.array(z.object({ name: text, extension: z.unknown().optional() }))),
});

const execSchema = z.object({
  apiVersion: text,
  command: z.string(),
  args: textList,
  env: optional(z.array(z.object({ name: z.string(), value: text }))),
  installHint: text,
  interactiveMode: text,
  provideClusterInfo: flag,
});

export const userSchema = z
  .object({
    token: text,
    tokenFile: text,
    username: text,
    password: text,
    "client-certificate": text,
    "client-certificate-data": text,
    "client-key": text,
    "client-key-data": text,
    exec: optional(execSchema),
    "auth-provider": optional(z.object({ name: z.string(), config: optional(z.record(z.string(), text)) })),
    as: text,
    "as-uid": text,
    "as-groups": textList,
    "as-user-extra": optional(z.record(z.string(), textList)),
  })
  .refine(
    (user) => user.as ?? !(user["as-uid"] ?? Object.keys({ ...user["as-groups"], ...user["as-user-extra"] }).length),
    { path: ["as"], error: "as-uid, as-groups and as-user-extra require this field" },
  );

/** Where an entry is defined. */
export interface Origin {
  /** The base of the entry's relative paths. */
  directory: string;
  /** Undefined for a kubeconfig that is given as contents. */
  path?: string;
}

export type KubeconfigCluster = z.infer<typeof clusterSchema> & Origin;
export type KubeconfigUser = z.infer<typeof userSchema> & Origin;
export type ExecConfig = z.infer<typeof execSchema>;
