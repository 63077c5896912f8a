import type { ClientConfig } from "./api.ts";

/** Stricter than `URL.canParse`, which also accepts `https:foo`, `https:///path` and surrounding spaces. */
export function isHttpsUrl(text: string): boolean {
  return /^https:\/\/[^/?#\\\s][^\\\s]*$/i.test(text) && !/\p{Cc}/u.test(text) && URL.canParse(text);
}

/** Sets `desired`, and removes the other `owned` URLs. Keeps the URLs and CA bundles that the agent has added. */
export function mergeClientConfigs(live: ClientConfig[], desired: ClientConfig[], owned?: string[]): ClientConfig[] {
  const desiredByUrl = new Map(desired.map((config) => [config.url, config]));
  const kept = live.filter(({ url }) => desiredByUrl.has(url) || !owned?.includes(url));
  const added = desired.filter(({ url }) => !live.some((config) => config.url === url));
  return [...kept.map((config) => ({ ...config, ...desiredByUrl.get(config.url) })), ...added];
}
