// Builds the agent, the TLS options and the headers for a kubeconfig's cluster and user, by the rules of client-go.
// @kubernetes/client-node (2.0.3) is not used, because it departs from them: it ignores the proxy variables, drops the
// groups of an impersonation, sets no KUBERNETES_EXEC_INFO, and discards a rotated OIDC refresh token.
import { readFile } from "node:fs/promises";
import type { OutgoingHttpHeaders } from "node:http";
import { Agent as HttpsAgent, type RequestOptions } from "node:https";
import { isIP } from "node:net";
import { resolve } from "node:path";
import { checkServerIdentity, type ConnectionOptions, type SecureContext } from "node:tls";
import { throwError } from "../lib/diagnostics.ts";
import { wrapIoErrors } from "../lib/io-errors.ts";
import { createAgent, getProxyUrl, parseProxyUrl } from "../lib/proxy.ts";
import { cacheCredential, type CredentialSource } from "./credential-cache.ts";
import { runExecPlugin } from "./exec-plugin.ts";
import type { KubeconfigCluster, KubeconfigUser } from "./kubeconfig-schema.ts";
import { createOidcSource } from "./oidc.ts";
import { createTlsContext, readPem } from "./pem.ts";
import { enableSpareConnections } from "./spare-connections.ts";

export interface Credentials {
  /** Called for every request, because credentials can expire. */
  getRequestOptions(signal?: AbortSignal): Promise<RequestOptions & Pick<ConnectionOptions, "secureContext">>;
  /**
   * Discards the credentials of a rejected request that was sent at `sentAt`, a value of `performance.now()`. Returns
   * whether a retry can get new credentials.
   */
  invalidate(sentAt: number): boolean;
}

export interface EndpointOptions {
  /** Ignores the proxy variables. */
  isDirect?: boolean;
  /** Concurrent requests will follow the first one, so a distant server gets spare connections. */
  expectsConcurrency?: boolean;
}

/** kubectl has removed these auth providers. The values are the exec plugins that replace them. */
const REMOVED_AUTH_PROVIDERS = new Map([
  ["gcp", "gke-gcloud-auth-plugin"],
  ["azure", "kubelogin"],
]);

export async function createCredentials(
  cluster: KubeconfigCluster,
  user: KubeconfigUser,
  { isDirect, expectsConcurrency, reloadUser }: EndpointOptions & { reloadUser: () => Promise<KubeconfigUser> },
): Promise<Credentials> {
  const url = new URL(cluster.server);
  const isHttps = url.protocol === "https:";
  const rejectUnauthorized = !cluster["insecure-skip-tls-verify"];
  const { ca, agent } = await wrapIoErrors("kubeconfig/invalid", `prepare the connection to ${url.host}`, async () => {
    const ca = isHttps ? await readPem(cluster, "certificate-authority", cluster.directory) : undefined;
    const configuredProxy = cluster["proxy-url"] && parseProxyUrl(cluster["proxy-url"], "proxy-url");
    const proxyUrl = configuredProxy ?? (isDirect ? undefined : getProxyUrl(url, "go"));
    const secureContext = proxyUrl?.startsWith("https:") ? createTlsContext({ ca }) : undefined;
    return { ca, agent: await createAgent(url, proxyUrl, { keepAlive: true, secureContext, rejectUnauthorized }) };
  });
  const headers = {
    ...buildImpersonationHeaders(user),
    ...(cluster["disable-compression"] && { "accept-encoding": "identity" }),
  };
  // Credentials are never sent without TLS.
  if (!isHttps) return { getRequestOptions: () => Promise.resolve({ agent, headers }), invalidate: () => false };

  // The agent of a proxy is of another class.
  if (expectsConcurrency && agent instanceof HttpsAgent) enableSpareConnections(agent);
  const source = selectCredentialSource(cluster, user, ca, reloadUser);
  const cache = source && cacheCredential(source);
  const contextsByCertificate = new Map<string | undefined, SecureContext>();
  return {
    async getRequestOptions(signal) {
      const credential = (await cache?.get(signal)) ?? {};
      const token = credential.token ?? (await readToken(user));
      const cert = credential.clientCertificateData ?? (await readPem(user, "client-certificate", user.directory));
      const key = credential.clientKeyData ?? (await readPem(user, "client-key", user.directory));
      return {
        agent,
        // The agent pools its connections by `cert`.
        cert,
        secureContext: contextsByCertificate.getOrInsertComputed(cert, () => createTlsContext({ ca, cert, key })),
        rejectUnauthorized,
        ...buildServerNameOptions(cluster["tls-server-name"]),
        ...(user.username && { auth: `${user.username}:${user.password ?? ""}` }),
        headers: { ...headers, ...(token && { Authorization: `Bearer ${token.trim()}` }) },
      };
    },

    invalidate(sentAt) {
      cache?.invalidate(sentAt);
      return Boolean(cache ?? user.tokenFile);
    },
  };
}

/** A token, a password or a certificate in the kubeconfig takes precedence over an exec plugin. */
function selectCredentialSource(
  cluster: KubeconfigCluster,
  user: KubeconfigUser,
  ca: string | undefined,
  reloadUser: () => Promise<KubeconfigUser>,
): CredentialSource | undefined {
  const { exec, "auth-provider": provider } = user;
  if (provider && provider.name !== "oidc") {
    const message = `The kubeconfig has the auth-provider ${provider.name}, which kubectl does not support.`;
    const plugin = REMOVED_AUTH_PROVIDERS.get(provider.name) ?? "of the identity provider";
    throwError("kubeconfig/invalid", message, `Configure the exec plugin ${plugin} for that user.`);
  }
  if (user.token ?? user.tokenFile ?? user.username) return undefined;
  if (provider) return createOidcSource(user, reloadUser);
  if (!exec || (user["client-certificate"] ?? user["client-certificate-data"])) return undefined;
  return (signal) => runExecPlugin(exec, user.directory, { cluster, ca }, signal);
}

/** `tokenFile` is read for each request, because the kubelet rotates it. `token` applies if the file cannot be read. */
async function readToken({ token, tokenFile, directory }: KubeconfigUser): Promise<string | undefined> {
  if (!tokenFile) return token;
  return readFile(resolve(directory, tokenFile), "utf8").catch((error: Error) => token ?? Promise.reject(error));
}

function buildServerNameOptions(name: string | undefined): RequestOptions {
  if (!name) return {};
  if (!isIP(name)) return { servername: name };
  // SNI does not allow an IP address. With this callback, Node does not reuse connections.
  return { servername: "", checkServerIdentity: (_, served) => checkServerIdentity(name, served) };
}

function buildImpersonationHeaders(user: KubeconfigUser): OutgoingHttpHeaders {
  // The API server percent-decodes the key. Parentheses are invalid in a header's name.
  const escapeKey = (key: string): string => encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  const valuesByName = Object.entries({
    User: user.as && [user.as],
    Uid: user["as-uid"] && [user["as-uid"]],
    Group: user["as-groups"],
  }).concat(Object.entries(user["as-user-extra"] ?? {}).map(([key, values]) => [`Extra-${escapeKey(key)}`, values]));
  // Node writes each character of a header as one byte, and the API server reads UTF-8.
  const encodeValue = (value: string): string => Buffer.from(value).toString("latin1");
  return Object.fromEntries(
    valuesByName.flatMap(([name, values]) => (values ? [[`Impersonate-${name}`, values.map(encodeValue)]] : [])),
  );
}
