import { hash } from "node:crypto";
import { expect, test } from "vitest";
import { bootCertificateStep } from "../../../components/edge-upgrade/boot-certificate.ts";
import { resolveSettings } from "../../../components/edge-upgrade/settings.ts";
import { CERTIFICATE, DEPLOYMENT, SECRET } from "../../../kubernetes/kinds.ts";
import { listChanges } from "../../../reconciler/plan.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../../sandbox/tls.ts";
import { BASE_TIME, buildObject, EMPTY_HISTORY } from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

const HOST = "tinkerbell-haproxy.edge.test";
const settings = await resolveSettings("edgeUpgrade", { targetEnv: "edge", clusterFqdn: "edge.test" });
const buildSecret = (host) =>
  buildObject(SECRET, "orch-boots/tls-boots", {
    data: { "tls.crt": encodeBase64(createSelfSignedCertificate([host]).cert) },
  });
const [validSecret, invalidSecret] = [buildSecret(HOST), buildSecret("tinkerbell-nginx.edge.test")];
const buildCertificate = (dnsNames, status) =>
  buildObject(CERTIFICATE, "orch-boots/tls-boots", { spec: { dnsNames }, status });
const dkam = buildObject(DEPLOYMENT, "orch-infra/dkam", {
  spec: { replicas: 1, template: {} },
  status: { replicas: 1, updatedReplicas: 1, availableReplicas: 1 },
});

function planStep({ attempts = [], ...observation }) {
  const defaults = {
    phase: "running",
    record: { startedAt: BASE_TIME },
    now: Date.now() + 5000,
    secret: validSecret,
    certificate: buildCertificate([HOST]),
    ingressHosts: [HOST],
    deployments: [dkam],
  };
  return bootCertificateStep.plan(settings, { ...defaults, ...observation }, { ...EMPTY_HISTORY, attempts });
}

test.for([
  ["valid", {}, "restart"],
  ["valid, with an old copy", { copy: invalidSecret }, "wait"],
  ["valid, before the cutover", { phase: "pending" }, "done"],
  ["for the old host", { secret: invalidSecret }, "rotate"],
  ["expired", { now: Date.now() + 400 * 86_400_000 }, "rotate"],
  ["invalid, without a Certificate", { secret: invalidSecret, certificate: undefined }, "write"],
  [
    "invalid, and being issued",
    {
      secret: invalidSecret,
      certificate: buildCertificate([HOST], { conditions: [{ type: "Issuing", status: "True" }] }),
    },
    "wait",
  ],
  [
    "invalid again after its rotation",
    { secret: invalidSecret, attempts: [{ action: { verb: "rotate", uid: "older" } }] },
    "edge/certificate-invalid",
  ],
  [
    "invalid only for a mistyped domain",
    { secret: invalidSecret, ingressHosts: ["tinkerbell-haproxy.egde.test"] },
    "edge/boot-host-mismatch",
  ],
  ["invalid after the upgrade has ended", { phase: "ended", secret: invalidSecret }, "edge/certificate-invalid"],
  ["valid after the upgrade has ended", { phase: "ended" }, "done"],
])("a boot certificate that is %s", ([, observation, expected]) => {
  expect(describePlan(planStep(observation))).toBe(expected);
});

test("a restart happens once per upgrade", () => {
  const restarted = { ...dkam, spec: { ...dkam.spec, ...planStep({}).actions[0].change.body.spec } };
  expect(describePlan(planStep({ deployments: [restarted] }))).toBe("done");
  expect(describePlan(planStep({ deployments: [restarted], record: { startedAt: "2028-01-01T00:00:00Z" } }))).toBe(
    "restart",
  );
});

test.for([
  ["is served", { body: Buffer.from("old") }, "restart", hash("sha256", "old")],
  ["does not exist", { error: "the server returned status 404", status: 404 }, "restart", null],
  ["cannot be downloaded", { error: "the server returned status 503", status: 503 }, "wait with timeout", null],
])("the restart's write records the previous db.der, which %s", ([, signerFile, expectedPlan, expectedDigest]) => {
  const plan = planStep({ signerFile });
  expect(describePlan(plan)).toBe(expectedPlan);
  expect(plan.actions[0].change.body.metadata).toEqual({
    ...plan.actions[0].change.body.metadata,
    annotations: { "pulumi-runbooks/previous-db-der": expectedDigest },
    resourceVersion: dkam.metadata.resourceVersion,
  });
});

test.for([
  ["dkam", {}, true],
  ["builder", { spec: { volumes: [{ secret: { secretName: "boots-ca-cert" } }] } }, true],
  ["os-resource-manager", {}, false],
])("the preview lists the new Secure Boot key only for DKAM: %s", ([name, template, isListed]) => {
  const deployment = { ...dkam, metadata: { ...dkam.metadata, name }, spec: { replicas: 1, template } };
  const changes = listChanges(planStep({ phase: "pending", deployments: [deployment] }));
  expect(changes.some(({ verb, reason }) => verb === "rotate" && reason.includes("enroll the new db.der"))).toBe(
    isListed,
  );
});
