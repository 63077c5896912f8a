// Run it with `node --test`. pulumi-runbooks/testing works with any test framework.
import assert from "node:assert/strict";
import { test } from "node:test";
import { planStep, verifyStep } from "pulumi-runbooks/testing";
import { startDnsApi } from "./dns-api.ts";
import dnsRecords from "./dns-records.ts";

const config = { api: "https://dns.example.com", token: "test-token", host: "shop.example.com", address: "192.0.2.10" };

await test("does not overwrite the record of another stack", async () => {
  const record = { address: "192.0.2.99", owner: "dnsRecords.shop in other/production", isPropagated: true };
  const plan = await planStep(dnsRecords, config, record);
  assert.deepEqual([plan.changes, plan.diagnostics.map(({ code }) => code)], [[], ["dns/foreign-record"]]);
});

await test("passes the fault harness", async (context) => {
  const api = await startDnsApi(config.token);
  context.after(() => api.stop());
  await verifyStep(dnsRecords, {
    config: { ...config, api: api.url },
    reset: () => api.records.clear(),
    readState: () => api.records,
  });
});
