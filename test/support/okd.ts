import { readFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, beforeEach, expect } from "vitest";
import { isConditionTrue, NODE } from "../../components/okd/api.ts";
import { CSR } from "../../kubernetes/csr.ts";
import { CLUSTER_DOMAIN, EXISTING_HAPROXY_CONFIG, OkdSandbox, SUBNET } from "../../sandbox/okd/sandbox.ts";
import { createRunners, readHypervisorState } from "./libvirt.ts";
import { startProcess } from "./project.ts";

export const BOOT_POLL_OPTIONS = { timeout: 120_000, interval: 100 };

/** Starts a sandbox for each test. With `isShared`, the suite has one sandbox, and each test must destroy its resources. */
export function useOkdSandbox({ isShared = false } = {}) {
  let okdSandbox;
  const [addSetup, addTeardown] = isShared ? [beforeAll, afterAll] : [beforeEach, afterEach];
  addSetup(async () => void (okdSandbox = await OkdSandbox.start()));
  addTeardown(() => okdSandbox?.stop());
  return { getOkdSandbox: () => okdSandbox, ...createRunners(() => okdSandbox.hypervisor) };
}

export const readHAProxyConfig = (okdSandbox) => readFileSync(okdSandbox.getPath("haproxy.cfg"), "latin1");
export const readInstallerCalls = (okdSandbox) => readFileSync(okdSandbox.getPath("installer.json.log"), "utf8");
export const readHAProxyStats = async (okdSandbox) =>
  okdSandbox.hypervisor.runCommand(
    "sh",
    "-c",
    `echo '@1 show stat' | socat - UNIX-CONNECT:${okdSandbox.getPath("haproxy.sock")}`,
  );

export async function listReadyNodes(okdSandbox) {
  const { items } = await okdSandbox.sandbox.client.list(NODE);
  return items.filter((node) => isConditionTrue(node, "Ready")).map(({ metadata }) => metadata.name);
}

export async function getCsrCondition(okdSandbox, name) {
  return (await okdSandbox.sandbox.client.get({ ...CSR, name })).status.conditions?.[0].type ?? "Pending";
}

export async function expectNoResources(okdSandbox) {
  expect(await readHypervisorState(okdSandbox.hypervisor)).toMatchObject({ definitions: [], files: [], networks: [] });
  expect(readHAProxyConfig(okdSandbox)).toBe(EXISTING_HAPROXY_CONFIG);
  expect(await readHAProxyStats(okdSandbox)).not.toContain(CLUSTER_DOMAIN);
}

/** Sends API requests through HAProxy, each on a new connection. The returned function stops, and returns their statuses. */
export async function sendRequests(okdSandbox) {
  const curlCommand = `curl -sk --noproxy '*' -m 20 -o /dev/null -w '%{http_code}\\n' https://${SUBNET}.1:6443/version`;
  const [command, ...args] = okdSandbox.hypervisor.commandPrefix;
  // The simulated bootstrap can be complete before any guest has passed HAProxy's checks.
  await expect
    .poll(() => okdSandbox.hypervisor.runCommand("sh", "-c", `${curlCommand} || :`), { timeout: 90_000 })
    .toContain("200");
  // The fragment is a curl glob for 10 requests. The rate limit leaves processor time for the emulated guests.
  const sendBatch = `${curlCommand}'#[1-10]' --rate 15/s --http1.1 -H 'Connection: close'`;
  const run = startProcess(command, [
    ...args,
    "sh",
    "-c",
    `until [ -e ${okdSandbox.getPath("stop-requests")} ]; do ${sendBatch}; done`,
  ]);
  return async () => {
    await okdSandbox.hypervisor.runCommand("touch", okdSandbox.getPath("stop-requests"));
    return (await run.finished).stdout.trim().split("\n");
  };
}
