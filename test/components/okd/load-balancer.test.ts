import * as fc from "fast-check";
import { expect, test } from "vitest";
import { findBindConflicts, renderBlock, splitConfig } from "../../../components/okd/load-balancer-config.ts";
import { planLoadBalancer } from "../../../components/okd/load-balancer.ts";
import { MINUTE_MS, NOW, settings } from "./fixtures.ts";

const block = renderBlock(settings, settings.nodes).text;

/** Plans a block without the bootstrap node, and lists the due verbs, the waits and the errors. */
function summarizePlan({ config = block, status = "UP", checkStatus = "L7OK", connectionCount = 0, elapsedMs = 0 }) {
  const proxy = `${settings.clusterDomain}:api`;
  const stats = [
    { proxy, server: "bootstrap", status, connectionCount },
    { proxy, server: "a", status: "UP", checkStatus },
  ];
  const loadBalancer = { config, stats, hostAddresses: ["10.0.0.1"] };
  const state = { settings, loadBalancer, now: NOW, history: { startedAt: NOW - elapsedMs, attempts: [] } };
  const { actions, waits, diagnostics } = planLoadBalancer(state, settings.nodes.slice(1), true);
  return [
    ...actions.filter(({ isDue }) => isDue).map(({ verb }) => verb),
    ...waits.map((wait) => wait.state),
    ...diagnostics.map(({ code, message }) => `${code} ${message}`),
  ].join();
}

test.each([
  [{ checkStatus: "INI" }, /^no controller passes/],
  [{}, /^drain$/],
  [{ status: "DRAIN", connectionCount: 2 }, /^2 connections are open$/],
  [{ status: "DRAIN", connectionCount: 2, elapsedMs: MINUTE_MS }, /^patch$/],
  [{ status: "DOWN" }, /^patch$/],
  [{ config: block.replace("site/test", "site/other") }, /^ownership\/conflict .*site\/other/],
  [{ config: block.replace("# END", "#") }, /^haproxy\/config-conflict .*END/],
  [{ config: "listen web\n  bind 10.0.0.1:443 ssl\n" }, /^haproxy\/config-conflict .*10.0.0.1:443/],
])("removal of the bootstrap node %#: $1", (testCase, expected) => expect(summarizePlan(testCase)).toMatch(expected));

test.each([":443", "*:443", "0.0.0.0:443", ":::443", "[::]:443", "ipv4@:443"])(
  "an existing bind of %s conflicts with the public address",
  (bind) => {
    const conflicts = findBindConflicts(
      { ...settings, publicAddress: "192.0.2.1" },
      `frontend site\n\tbind ${bind} ssl\n`,
    );
    expect(conflicts).toEqual(["192.0.2.1:443"]);
  },
);

test("any text around the block is preserved", async () => {
  const text = fc.array(fc.string()).map((lines) => lines.map((line) => `${line}\r\n`).join(""));
  await fc.assert(
    fc.asyncProperty(text, text, async (before, after) => {
      expect(splitConfig(before + block + after, settings.clusterDomain)).toEqual({
        before,
        after,
        owner: "site/test",
      });
    }),
    { seed: 1 },
  );
});
