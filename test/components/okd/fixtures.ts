import { resolveSettings } from "../../../components/okd/settings.ts";

export const NOW = Date.parse("2030-01-01T12:00:00Z");
export const [MINUTE_MS, HOUR_MS] = [60_000, 3_600_000];
export const CONFIG = {
  name: "lab",
  baseDomain: "Example.Test",
  network: { cidr: "10.0.0.0/24" },
  bootstrap: { address: "10.0.0.9" },
  controllers: { a: { address: "10.0.0.10" } },
};
export const settings = resolveSettings("okd", CONFIG, "site/test");

export const getTimestamp = (ageMs) => new Date(NOW - ageMs).toISOString();

export const buildNodes = (prefix, count, firstHostNumber) =>
  Object.fromEntries(
    Array.from({ length: count }, (_, index) => [
      `${prefix}${index}`,
      { address: `10.0.0.${firstHostNumber + index}` },
    ]),
  );
