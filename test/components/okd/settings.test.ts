import { expect, test } from "vitest";
import { resolveSettings } from "../../../components/okd/settings.ts";
import { CONFIG } from "./fixtures.ts";

test.each([
  [{ controllers: { a: { address: "10.0.0.10" }, b: { address: "10.0.0.11" } } }, "expected 1, 3 or 5"],
  [{ computes: { b: { address: "10.0.0.10" } } }, "lab-a and lab-b have the same address"],
  [{ computes: { a: { address: "10.0.0.11" } } }, "two nodes are named a"],
  [{ computes: { b: { address: "10.0.0.255" } } }, "10.0.0.255 of b is not assignable"],
  [{ computes: { b: { address: "10.0.0.1" } } }, "10.0.0.1 of b is not assignable"],
  [{ computes: { "b\n  server injected": { address: "10.0.0.11" } } }, "expected a host name"],
  [{ baseDomain: "a.test\nbind :1" }, "expected a DNS name"],
  [{ hypervisors: { x: {}, y: { uri: "qemu+ssh://y/system" } } }, "several hypervisors require network.bridge"],
  [{ hypervisors: { x: {}, y: { uri: "qemu+ssh://y/system" } } }, "the hypervisor of a must be one of x, y"],
  [{ network: { cidr: "10.0.0.0/24", bridge: "br0" } }, "requires loadBalancer.address"],
  [{ network: { cidr: "10.0.0.0/8" } }, "overlaps network.pods"],
  [{ loadBalancer: { ssh: "-oProxyCommand=x" } }, "expected [user@]host[:port]"],
  [{ installer: { version: "4.20.0" } }, "version and sha256"],
  [{ pullSecret: "hunter2" }, "pullSecret is not JSON"],
  [{ sshKey: "-----BEGIN OPENSSH PRIVATE KEY-----" }, "expected a public SSH key"],
])("the config %j is invalid", (overrides, detail) => {
  const resolveConfig = () => resolveSettings("okd", { ...CONFIG, ...overrides }, "");
  expect(resolveConfig).toThrow("[config/invalid]");
  expect(resolveConfig).toThrow(detail);
});
