import { setGlobalProxyFromEnv } from "node:http";
import { getProxyVariable, isExcludedFromProxy, readProxyUrl } from "./proxy.ts";

/** `fetch` through the proxy that `https_proxy`, `http_proxy` and `no_proxy` select, in lower or upper case. */
export function fetchWithProxy(url: string, init?: RequestInit): Promise<Response> {
  const target = new URL(url);
  const noProxy = getProxyVariable("no_proxy");
  // Unlike curl, Node falls back to http_proxy for HTTPS, and ignores CIDR ranges in no_proxy.
  if ((target.protocol === "https:" && !getProxyVariable("https_proxy")) || isExcludedFromProxy(target, noProxy))
    return fetch(url, init);
  const restoreGlobalProxy = setGlobalProxyFromEnv({
    http_proxy: readProxyUrl("http_proxy"),
    https_proxy: readProxyUrl("https_proxy"),
    no_proxy: noProxy,
  });
  // fetch captures the global dispatcher synchronously, for redirects too, so no other code observes the setting.
  const response = fetch(url, init);
  restoreGlobalProxy();
  return response;
}
