import { expect, test } from "vitest";
import { ENDPOINT_SLICE, MUTATING_WEBHOOKS, SERVICE, VALIDATING_WEBHOOKS } from "../../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../../sandbox/webhooks.ts";
import { buildRef, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runUp } from "../../support/steps.ts";

const sandbox = useSandbox();
const { expectRunSucceeds, expectPreflightError } = createStepRunners(sandbox);

test("WebhookRemoval removes and records orphaned webhooks, and keeps live and unready ones", async () => {
  const buildService = (name) => buildManifest(SERVICE, `default/${name}`, { spec: { ports: [{ port: 443 }] } });
  await createObjects(
    sandbox().client,
    buildService("live"),
    buildService("starting"),
    buildManifest(ENDPOINT_SLICE, "default/live", {
      metadata: { labels: { "kubernetes.io/service-name": "live" } },
      addressType: "IPv4",
      endpoints: [{ addresses: ["192.0.2.1"] }],
    }),
    buildWebhookConfiguration(
      "mixed",
      ["orphan", "live", "starting"].map((name) => buildWebhook(`${name}.example.test`, name)),
    ),
    buildWebhookConfiguration(
      "orphan",
      [buildWebhook("mutate.example.test", "orphan", { failurePolicy: "Ignore" })],
      MUTATING_WEBHOOKS,
    ),
  );
  const listWebhookNames = async () =>
    (await sandbox().client.get(buildRef(VALIDATING_WEBHOOKS, "mixed"))).webhooks.map(({ name }) => name);
  const sections = { webhookRemovals: { all: { orphaned: true } } };
  const { output } = await expectRunSucceeds(runUp, sections);
  expect(output).toMatch(
    /orphan\.example\.test in .*: Service default\/orphan does not exist, so the webhook blocks CREATE, UPDATE of podtemplates/,
  );
  expect(output).toMatch(/starting\.example\.test .* is kept: Service default\/starting has no ready endpoint/);
  expect([await listWebhookNames(), await sandbox().client.get(buildRef(MUTATING_WEBHOOKS, "orphan"))]).toEqual([
    ["live.example.test", "starting.example.test"],
    undefined,
  ]);
  const secondRun = await expectRunSucceeds(runUp, sections);
  expect([secondRun.writes, secondRun.outputs["webhookRemovals.all"].removed]).toMatchObject([
    [],
    [
      {
        configuration: "mixed",
        webhook: { name: "orphan.example.test", clientConfig: { service: { name: "orphan" } } },
      },
      { kind: "MutatingWebhookConfiguration", configuration: "orphan" },
    ],
  ]);

  await expectPreflightError(
    { webhookRemovals: { named: { names: "mixed/live.example.test" } } },
    "webhook/not-orphaned",
  );
  await expectRunSucceeds(runUp, { webhookRemovals: { named: { names: "mixed/live.example.test", allowLive: true } } });
  expect(await listWebhookNames()).toEqual(["starting.example.test"]);
});
