import { existsSync, readFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import type { ZodType } from "zod";
import { throwError } from "../lib/diagnostics.ts";
import { expandHome } from "../lib/home.ts";
import { getEnvironment, resolvePath } from "../lib/process-scope.ts";
import { readTextFile } from "../lib/text-file.ts";
import { parseYaml, type YamlOptions } from "../lib/yaml.ts";
import { createCredentials, type Credentials, type EndpointOptions } from "./credentials.ts";
import { clusterSchema, type KubeconfigUser, type Origin, userSchema } from "./kubeconfig-schema.ts";

export interface Connection {
  /** A path, or the file's contents. */
  kubeconfig?: string;
  context?: string;
  /** Falls back to `current-context`. Only read-only commands set this: a stack must not depend on that selection. */
  allowCurrentContext?: boolean;
  /** The namespace of the run's Lease and records. Absent unless configured. */
  stateNamespace?: string;
}

export interface Endpoint extends Credentials {
  server: string;
  /** The context's default namespace. */
  namespace?: string;
  /** The context's name. Undefined for the pod's service account. */
  context?: string;
}

interface Context {
  name: string;
  cluster?: string;
  user?: string;
  namespace?: string;
}

type NamedItem = { name?: string; cluster?: unknown; user?: unknown; context?: Omit<Context, "name"> } | null;
type ListKey = "clusters" | "contexts" | "users";
type KubeconfigDocument = Partial<Record<ListKey, NamedItem[]>> & { "current-context"?: string };

interface Kubeconfig {
  document: KubeconfigDocument;
  /** Undefined if the kubeconfig is not a file. */
  path?: string;
}

/** Distinguishes the contents of a kubeconfig from a path. */
const INLINE_KUBECONFIG = /[\n{]|: /;
const MAX_FILE_MIB = 16;
const HINT = "Set cluster.kubeconfig to a valid kubeconfig.";
export const KUBECONFIG_YAML_OPTIONS: YamlOptions = {
  maxAliases: 10_000,
  hint: HINT,
  allowDeficientIndentation: true,
  // kubectl reads `yes` as true.
  schema: ({ CORE_SCHEMA, boolYaml11Tag }) => CORE_SCHEMA.withTags(boolYaml11Tag),
};
const SERVICE_ACCOUNT_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount";

export async function loadKubeconfig(connection: Connection, options: EndpointOptions = {}): Promise<Endpoint> {
  validateConnection(connection);
  const { kubeconfig } = connection;
  const paths = getKubeconfigPaths(kubeconfig);
  const source = `The kubeconfig ${paths.join(" + ") || "in cluster.kubeconfig"}`;
  const isInCluster = paths.length === 0 && !kubeconfig;
  const readConfigs = async (): Promise<Kubeconfig[]> => {
    if (paths.length > 0) return Promise.all(paths.map(readKubeconfig));
    return [{ document: kubeconfig ? await parseDocument(kubeconfig, source) : loadInClusterConfig() }];
  };
  const configs = await readConfigs();
  const context = selectContext(configs, connection, source);
  const parseEntry = <T>(from: Kubeconfig[], key: "cluster" | "user", schema: ZodType<T>): T & Origin => {
    const { item, path } = findItem(from, `${key}s`, context[key]) ?? {};
    const { data, error } = schema.safeParse(item?.[key] ?? {});
    if (!error) return { ...data, path, directory: resolvePath(dirname(path ?? "")) };
    const causes = error.issues.map((issue) => `${issue.path.join(".")}: ${issue.message}`).join("; ");
    const message = `${source} has no valid ${key} for the context "${context.name}" (${causes}).`;
    throwError("kubeconfig/invalid", message, HINT);
  };
  const cluster = parseEntry(configs, "cluster", clusterSchema);
  const reloadUser = async (): Promise<KubeconfigUser> => parseEntry(await readConfigs(), "user", userSchema);
  return {
    server: cluster.server.replace(/\/*([?#].*)?$/, ""),
    namespace: context.namespace || undefined,
    context: isInCluster ? undefined : context.name,
    ...(await createCredentials(cluster, parseEntry(configs, "user", userSchema), { ...options, reloadUser })),
  };
}

async function readKubeconfig(path: string): Promise<Kubeconfig> {
  return { path, document: await parseDocument(await readKubeconfigFile(path), `The kubeconfig ${path}`) };
}

function listItems({ document }: Kubeconfig, key: ListKey): NamedItem[] {
  return Array.isArray(document[key]) ? document[key] : [];
}

/** If several items have the same name, the first one wins, as in kubectl. */
function findItem(configs: Kubeconfig[], key: ListKey, name = ""): { item: NamedItem; path?: string } | undefined {
  return configs
    .flatMap((config) => listItems(config, key).map((item) => ({ item, path: config.path })))
    .find(({ item }) => item?.name === name);
}

/** The files that `kubeconfig` selects. The result is empty for inline contents, and if no default file exists. */
export function getKubeconfigPaths(kubeconfig?: string): string[] {
  if (kubeconfig !== undefined) return INLINE_KUBECONFIG.test(kubeconfig) ? [] : [expandHome(kubeconfig)];
  return (getEnvironment().KUBECONFIG || "~/.kube/config")
    .split(delimiter)
    .filter(Boolean)
    .map(expandHome)
    .filter(existsSync);
}

export function readKubeconfigFile(path: string): Promise<string> {
  return readTextFile(path, MAX_FILE_MIB, "The kubeconfig", HINT);
}

/** Merges `texts`, and keeps only `context` with its cluster and user, like `kubectl config view --minify`. */
export async function minifyKubeconfig(texts: string[], context: string): Promise<string> {
  const configs = await Promise.all(
    texts.map(async (text) => ({ document: await parseDocument(text, "The kubeconfig") })),
  );
  const findItems = (key: ListKey, name: string | undefined): NamedItem[] =>
    [findItem(configs, key, name)?.item].filter((item) => item !== undefined);
  const contexts = findItems("contexts", context);
  const { cluster, user } = contexts[0]?.context ?? {};
  const lists = { contexts, clusters: findItems("clusters", cluster), users: findItems("users", user) };
  return JSON.stringify({ apiVersion: "v1", kind: "Config", ...lists });
}

function validateConnection({ kubeconfig, context }: Connection): void {
  const hint = "Pass a value, or omit the option to use the default. An unset variable expands to an empty string.";
  for (const [option, value] of Object.entries({ kubeconfig, context }))
    if (value !== undefined && !value?.trim())
      throwError("kubeconfig/empty-option", `The ${option} option is empty.`, hint, option);
  // Otherwise the error for an unreadable path would print the encoded credentials.
  if (kubeconfig && /^(YXBpVmVyc2lvb|[\w+/=-]{256,}$)/.test(kubeconfig))
    throwError("kubeconfig/invalid", "cluster.kubeconfig looks like base64.", "Set the decoded contents, or a path.");
}

function selectContext(configs: Kubeconfig[], connection: Connection, source: string): Context {
  const contexts = configs
    .flatMap((config) => listItems(config, "contexts"))
    .flatMap((item) => (item?.name ? { ...item.context, name: item.name } : []));
  const names = [...new Set(contexts.map(({ name }) => name))];
  const current = connection.allowCurrentContext
    ? configs.find(({ document }) => document["current-context"])
    : undefined;
  const selectedName =
    connection.context ?? current?.document["current-context"] ?? (names.length === 1 ? names[0] : undefined);
  const context = contexts.find(({ name }) => name === selectedName);
  if (context) return context;
  const reason = selectedName ? `no context "${selectedName}"` : `${names.length} contexts, and none is selected`;
  const hint = names.length > 0 ? `Set cluster.context to one of: ${names.join(", ")}.` : HINT;
  throwError("kubeconfig/no-context", `${source} has ${reason}.`, hint);
}

function loadInClusterConfig(): KubeconfigDocument {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = getEnvironment();
  if (!host) throwError("kubeconfig/not-found", "No kubeconfig exists at $KUBECONFIG or ~/.kube/config.", HINT);
  const name = "in-cluster";
  const server = `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  const namespaceFile = join(SERVICE_ACCOUNT_DIRECTORY, "namespace");
  const namespace =
    getEnvironment().POD_NAMESPACE ||
    (existsSync(namespaceFile) ? readFileSync(namespaceFile, "utf8").trim() : undefined);
  return {
    clusters: [{ name, cluster: { server, "certificate-authority": join(SERVICE_ACCOUNT_DIRECTORY, "ca.crt") } }],
    users: [{ name, user: { tokenFile: join(SERVICE_ACCOUNT_DIRECTORY, "token") } }],
    contexts: [{ name, context: { cluster: name, user: name, namespace } }],
  };
}

async function parseDocument(text: string, source: string): Promise<KubeconfigDocument> {
  const [document] = await parseYaml(text, source, KUBECONFIG_YAML_OPTIONS);
  return document ?? {};
}
