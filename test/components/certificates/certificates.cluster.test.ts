import { hash, X509Certificate } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { definition } from "../../../components/certificates/definition.ts";
import { resolveSettings } from "../../../components/certificates/schema.ts";
import { CERTIFICATE, NAMESPACE, SECRET } from "../../../kubernetes/kinds.ts";
import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../../reconciler/approval.ts";
import { planSteps } from "../../../reconciler/planner.ts";
import { openSession } from "../../../reconciler/session.ts";
import { buildManifest, buildSchemalessCrd, createObjects, installCrds } from "../../../sandbox/manifests.ts";
import { LOOPBACK } from "../../../sandbox/processes.ts";
import { startGate } from "../../support/gates.ts";
import { buildTlsSecret, issueTestCertificate, serveFiles } from "../../support/pki.ts";
import { createTemporaryDirectory } from "../../support/project.ts";
import { buildRef, buildStackConfig, patchObject, useSandbox } from "../../support/sandbox.ts";
import { expectErrors, runPreview, runUp } from "../../support/steps.ts";

const sandbox = useSandbox();
let [namespace, namespaceCount] = ["", 0];
beforeEach(() => createManifests(buildManifest(NAMESPACE, (namespace = `test-${++namespaceCount}`))));

const toNamespacedName = (name) => `${namespace}/${name}`;
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);

describe("CertificateReady", () => {
  const HOST = "boot.sandbox.test";
  const root = issueTestCertificate("root", { days: 900 });
  const intermediate = issueTestCertificate("intermediate", { by: root, days: 400 });
  const [leaf, renewed] = [90, 200].map((days) =>
    issueTestCertificate(HOST, { names: [HOST, LOOPBACK], by: intermediate, days }),
  );
  const appendIntermediate = (pair) => ({ ...pair, cert: pair.cert + intermediate.cert });
  const startCertificateGate = (config) => startGate(sandbox().client, config, "certificates");
  const updateSecret = (pair) =>
    patchObject(sandbox(), buildRef(SECRET, toNamespacedName("tls")), { data: buildTlsSecret("", pair, root).data });

  async function startEndpoint(pair, files) {
    const fileServer = await serveFiles(pair, files);
    onTestFinished(() => void fileServer.close());
    return { ...fileServer, config: { url: `https://${HOST}:${fileServer.port}`, address: LOOPBACK } };
  }
  function writeCaFile(ca) {
    const caFile = join(createTemporaryDirectory(), "ca.pem");
    writeFileSync(caFile, ca.cert);
    return { caFile };
  }

  test("waits at each stage from a missing CRD to a valid Secret", async () => {
    const run = startCertificateGate({ certificate: toNamespacedName("boot"), minRemaining: "100d" });
    await run.expectWait(/CRD is not installed/);
    await installCrds(sandbox().client, buildSchemalessCrd(CERTIFICATE, "certificates", "Namespaced"));
    const buildStatus = (observedGeneration) => ({
      conditions: [{ type: "Ready", status: "True", observedGeneration }],
    });
    await createManifests(
      buildManifest(CERTIFICATE, toNamespacedName("boot"), {
        spec: { secretName: "tls", dnsNames: [HOST] },
        status: buildStatus(0),
      }),
    );
    await run.expectWait(/from an older generation/);
    await patchObject(sandbox(), buildRef(CERTIFICATE, toNamespacedName("boot")), { status: buildStatus(2) });
    await run.expectWait(/Secret .*tls: not found/);
    await createManifests(buildTlsSecret(toNamespacedName("tls"), { cert: "junk", key: "" }));
    await run.expectWait(/tls.crt is missing or unreadable/);
    for (const [pair, expectedState] of [
      [{ ...appendIntermediate(renewed), key: leaf.key }, /tls.key does not match/],
      [issueTestCertificate("other", { names: ["other.test"], by: root }), /is for other.test, not boot.sandbox.test/],
      [renewed, /chain ends at CN=intermediate/],
      [appendIntermediate(leaf), /expires at .* in less than 100d/],
    ]) {
      await updateSecret(pair);
      await run.expectWait(expectedState);
    }
    await updateSecret(appendIntermediate(renewed));
    expect((await run.expectSuccess()).fingerprint).toBe(hash("sha256", new X509Certificate(renewed.cert).raw));
  });

  test("waits until the endpoint serves the Secret's certificate with its chain, and requests no file until then", async () => {
    await createManifests(buildTlsSecret(toNamespacedName("tls"), appendIntermediate(renewed), root));
    const { config, server, requests } = await startEndpoint(renewed, { "/boot.efi": "image" });
    const run = startCertificateGate({ ...config, secret: toNamespacedName("tls"), files: { path: "boot.efi" } });
    await run.expectWait(/unable to (verify the first|get local issuer) certificate/);
    server.setSecureContext(appendIntermediate(leaf));
    await run.expectWait(/has another certificate/);
    expect(requests).toEqual([]);
    server.setSecureContext(appendIntermediate(renewed));
    expect((await run.expectSuccess()).files).toEqual({ "boot.efi": hash("sha256", "image") });
  });

  test("verifies an endpoint without a Secret, despite NODE_TLS_REJECT_UNAUTHORIZED", async () => {
    vi.stubEnv("NODE_TLS_REJECT_UNAUTHORIZED", "0");
    onTestFinished(() => void vi.unstubAllEnvs());
    const { config, port } = await startEndpoint(appendIntermediate(leaf));
    await startCertificateGate(config).expectWait(/unable to get local issuer/);
    await startCertificateGate({ ...config, ...writeCaFile(issueTestCertificate("root")) }).expectWait(
      /unable to get local issuer|signature failure/,
    );
    await startCertificateGate({ ...config, ...writeCaFile(root), url: `other.test:${port}` }).expectWait(
      /does not match/,
    );
    await startCertificateGate({ ...config, ...writeCaFile(root), names: "other.test" }).expectWait(/not other.test/);
    await startCertificateGate({ ...config, ...writeCaFile(root), minRemaining: "91d" }).expectWait(/less than 91d/);
    await startCertificateGate({ ...config, ...writeCaFile(root) }).expectSuccess();
    await startCertificateGate({ url: `${LOOPBACK}:${port}`, ...writeCaFile(intermediate) }).expectSuccess();
  });

  test("saves files only once all are verified, repairs them, and rejects a file that is too large", async () => {
    const { config, files } = await startEndpoint(appendIntermediate(leaf), {
      "/boot.efi": "stale",
      "/keys/a.crt": "key",
    });
    const directory = join(createTemporaryDirectory(), "out");
    const fileConfigs = [
      { path: "/boot.efi", sha256: hash("sha256", "image").toUpperCase() },
      { path: "/keys/a.crt", saveAs: "server.crt" },
    ];
    const entry = { ...config, ...writeCaFile(root), directory, files: fileConfigs };
    const readSavedFiles = () =>
      readdirSync(directory).map((name) => [name, readFileSync(join(directory, name), "utf8")]);
    await startCertificateGate({ ...entry, files: { path: "/moved" } }).expectWait(/status 302/);
    await startCertificateGate({ ...entry, files: { path: "/signed?signature=marker" } }).expectWait(/\/signed: /);
    await startCertificateGate({ ...entry, files: { path: "/boot.efi", maxSize: 4 } }).expectFailure(
      "file/too-large",
      /larger than 4 bytes/,
    );
    const run = startCertificateGate(entry);
    await run.expectWait(/the SHA-256 is/);
    expect(existsSync(directory)).toBe(false);
    files["/boot.efi"] = "image";
    await run.expectSuccess();
    const expectedFiles = [
      ["boot.efi", "image"],
      ["server.crt", "key"],
    ];
    expect(readSavedFiles()).toEqual(expectedFiles);

    const stack = buildStackConfig(sandbox(), { certificates: { boot: entry } });
    writeFileSync(join(directory, "server.crt"), "edited");
    expect((await runPreview(stack)).output).toMatch(/\+ the files in .*: server.crt from https/);
    expect(readSavedFiles()[1][1]).toBe("edited");
    expect([(await runUp(stack)).code, readSavedFiles()]).toEqual([0, expectedFiles]);
    expect((await runUp(stack)).attempts).toEqual([]);
  });

  test("fails the preview if directory cannot be written", async () => {
    const { config } = await startEndpoint(appendIntermediate(leaf), { "/boot.efi": "image" });
    const boot = { ...config, ...writeCaFile(root), directory: import.meta.filename, files: { path: "/boot.efi" } };
    expectErrors(await runPreview(buildStackConfig(sandbox(), { certificates: { boot } })), "file/unwritable");
  });

  test.for([
    ["may write the reviewed file", "reviewed", "reviewed", /^passed$/],
    [
      "may not write a file that changed after the review",
      "reviewed",
      "changed",
      /another value, or none, for boot.efi/,
    ],
    ["may write a file that was not available during the review", undefined, "later", /^passed$/],
  ])("under an approved plan %s", async ([, reviewedBody, servedBody, expected]) => {
    const { config, files } = await startEndpoint(
      appendIntermediate(leaf),
      reviewedBody ? { "/boot.efi": reviewedBody } : {},
    );
    const entry = {
      ...config,
      ...writeCaFile(root),
      directory: createTemporaryDirectory(),
      files: { path: "/boot.efi" },
    };
    const args = await resolveSettings("boot", entry);
    const planOnce = async () =>
      (
        await planSteps(
          await openSession(buildStackConfig(sandbox()).cluster),
          [{ name: "certificates.boot", step: definition.steps.main, args, after: [] }],
          true,
        )
      ).steps[0].plan;
    const approval = toApproval(toApprovedChanges(await planOnce()));
    files["/boot.efi"] = servedBody;
    const { actions } = await planOnce();
    expect(actions).toHaveLength(1);
    expect(findUnapprovedChanges(approval, actions, true)[0]?.message ?? "passed").toMatch(expected);
  });
});
