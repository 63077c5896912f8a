// The auth-provider `oidc`: refreshes an expired ID token, and saves the new tokens in the kubeconfig, as kubectl does.
import { once } from "node:events";
import { readFile, stat } from "node:fs/promises";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { parseJson } from "../lib/json.ts";
import { createAgent, getProxyUrl } from "../lib/proxy.ts";
import { replaceFile } from "../lib/replace-file.ts";
import type { Credential, CredentialSource } from "./credential-cache.ts";
import type { KubeconfigUser } from "./kubeconfig-schema.ts";
import { createTlsContext, readPem } from "./pem.ts";

type Fields = Record<string, string | undefined>;

const EXPIRY_MARGIN_MS = 10_000;
const REQUEST_TIMEOUT_MS = 30_000;

/** `reloadUser` finds the tokens that another process has saved: a rotated refresh token works only once. */
export function createOidcSource(user: KubeconfigUser, reloadUser: () => Promise<KubeconfigUser>): CredentialSource {
  let config: Fields = user["auth-provider"]?.config ?? {};
  let { path } = user;
  return async () => {
    if (path) config = (await reloadUser())["auth-provider"]?.config ?? {};
    const stored = toCredential(config["id-token"]);
    if (Date.parse(stored.expirationTimestamp) > Date.now()) return stored;
    // No caller may abort the refresh, because its response holds the only valid refresh token.
    const tokens = await refreshTokens(config);
    // If the file is read-only, as a mounted Secret is, the tokens stay in memory.
    if (path) await saveTokens(path, config, tokens).catch(() => (path = undefined));
    config = { ...config, ...tokens };
    return toCredential(config["id-token"]);
  };
}

function toCredential(token = ""): Credential & { expirationTimestamp: string } {
  const claims = parseJson(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()) as { exp?: number } | null;
  return { token, expirationTimestamp: new Date((claims?.exp ?? 0) * 1000 - EXPIRY_MARGIN_MS).toJSON() };
}

async function refreshTokens(config: Fields): Promise<Fields> {
  const { "idp-issuer-url": issuer, "refresh-token": refreshToken } = config;
  const { "client-id": clientId = "", "client-secret": clientSecret } = config;
  if (!issuer || !refreshToken)
    throw new Error("the id-token has expired, and there is no refresh-token. Log in again");
  const ca = await readPem(config, "idp-certificate-authority", ".");
  const metadata = await requestJson(`${issuer.replace(/\/$/, "")}/.well-known/openid-configuration`, ca);
  const endpoint = metadata.token_endpoint;
  if (!endpoint) throw new Error(`the OIDC issuer ${issuer} publishes no token_endpoint`);
  const grant = { grant_type: "refresh_token", refresh_token: refreshToken };
  // A provider accepts the client's credentials either in the Authorization header or in the form.
  const auth = [clientId, clientSecret ?? ""].map(encodeURIComponent).join(":");
  let tokens = await requestJson(endpoint, ca, grant, auth);
  const form = { ...grant, client_id: clientId, ...(clientSecret && { client_secret: clientSecret }) };
  if (!tokens.id_token) tokens = await requestJson(endpoint, ca, form);
  if (!tokens.id_token) throw new Error(`${issuer} issued no id-token (${tokens.error ?? "no reason"}). Log in again`);
  return { "id-token": tokens.id_token, "refresh-token": tokens.refresh_token ?? refreshToken };
}

/** Sends a POST if `form` is given. */
async function requestJson(
  location: string,
  ca?: string,
  form?: Record<string, string>,
  auth?: string,
): Promise<Fields> {
  const url = new URL(location);
  const secureContext = createTlsContext({ ca });
  const options = {
    agent: await createAgent(url, getProxyUrl(url, "go"), { secureContext }),
    method: form ? "POST" : "GET",
    headers: form && { "content-type": "application/x-www-form-urlencoded" },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    secureContext,
    auth,
  };
  const request = (url.protocol === "http:" ? http : https).request(url, options);
  const [response] = (await once(request.end(new URLSearchParams(form).toString()), "response")) as [IncomingMessage];
  return (parseJson(await text(response)) ?? {}) as Fields;
}

/** Replaces only the values, so that the file keeps its comments and its layout. */
async function saveTokens(path: string, previous: Fields, tokens: Fields): Promise<void> {
  let contents = await readFile(path, "utf8");
  for (const [key, token = ""] of Object.entries(tokens)) {
    const pattern = new RegExp(`(${key}["']?:\\s*)(["']?)${RegExp.escape(previous[key] ?? "")}\\2(?=[\\s,}]|$)`, "g");
    if (previous[key]) contents = contents.replace(pattern, (_, prefix: string) => prefix + JSON.stringify(token));
  }
  await replaceFile(path, contents, (await stat(path)).mode);
}
