import { expect, test } from "vitest";
import { resolveSettings } from "../../../components/guests/settings.ts";

const resolveConfig = (config) =>
  resolveSettings("guests.lab", { image: { file: "a" }, domains: {}, ...config }, "site/test");

test.each([
  [{ domains: { Web_1: {} } }, "config/invalid", "domains.Web_1: expected a host name"],
  [{ domains: { a: { memory: 4096 } } }, "config/invalid", "expected a size with a unit"],
  [{ domains: { a: { memmory: "1G" } } }, "config/unknown-key", "Did you mean memory?"],
  [{ domains: { a: { mac: "01:00:00:00:00:01" } } }, "config/invalid", "unicast"],
  [{ domains: { a: { mac: "52:54:00:AA:00:01" }, b: { mac: "52-54-00-aa-00-01" } } }, "config/invalid", "a and b"],
  [{ domains: { a: { ignition: "{}", cloudInit: "#" } } }, "config/invalid", "at most one of"],
  [{ domains: { a: {} }, image: null }, "config/invalid", "domains.a has no image"],
  [{ domains: { a: { address: "10.0.0.2" } }, bridge: "br0" }, "config/invalid", "domains.a.address"],
  [{ image: { url: "https://example.test/a" } }, "config/invalid", "sha256"],
  [{ uri: "qemu+ssh://root:hunter2@host/system" }, "config/invalid", "without a password"],
])("the config %j fails with %s", (config, code, detail) => {
  expect(() => resolveConfig(config)).toThrow(`[${code}]`);
  expect(() => resolveConfig(config)).toThrow(detail);
});

test("a guest requires only a name, and is protected by default", () => {
  expect(resolveConfig({ domains: { a: null, b: { cpus: "4", running: "no" } } })).toMatchObject({
    protect: true,
    domains: { a: { cpus: 2, running: true }, b: { cpus: 4, running: false } },
  });
});
