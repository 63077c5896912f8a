import { X509Certificate } from "node:crypto";
import { describe, expect, test, vi } from "vitest";
import { observeCertificate } from "../../../components/certificates/observe.ts";
import { resolveSettings } from "../../../components/certificates/schema.ts";
import { validateChain, validateNames } from "../../../integrations/tls/validation.ts";
import { issueTestCertificate } from "../../support/pki.ts";

describe("a certificate", () => {
  test("accepts a URL without a scheme, sizes, days and prefixed checksums", async () => {
    const files = [
      { path: "a.efi?v=1", maxSize: "2 MB", sha256: `sha256:${"AB".repeat(32)}` },
      { path: "/b.crt", maxSize: "1.5Ki", sha256: undefined },
    ];
    expect(await resolveSettings("c", { url: "boot.test:8443/files", minRemaining: "30d", files })).toMatchObject({
      minRemainingMs: 30 * 86_400_000,
      files: [
        {
          name: "a.efi",
          path: "/files/a.efi?v=1",
          displayUrl: "https://boot.test:8443/files/a.efi",
          maxBytes: 2_000_000,
          sha256: "ab".repeat(32),
        },
        { name: "b.crt", displayUrl: "https://boot.test:8443/b.crt", maxBytes: 1536 },
      ],
    });
  });

  test.for([
    [{}, /needs a certificate, a secret or a url/],
    [{ certificate: "a/b", secret: "a/b" }, /not both/],
    [{ url: "http://a.test" }, /expected https/],
    [{ url: "https://me:pw@a.test" }, /without credentials/],
    [{ url: "a.test", insecure: true }, /not a known key/],
    [{ secret: "a/b", files: { path: "x" } }, /needs a url/],
    [{ url: "a.test", files: [{ path: "/a/x" }, { path: "/b/x" }] }, /distinct names/],
    [{ url: "a.test", files: { path: "https://b.test/x" } }, /expected the path of a file/],
    [{ url: "a.test", files: { path: "x", saveAs: "../x" } }, /without a directory/],
    [{ url: "a.test", files: { path: "x", maxSize: "2GiB" } }, /at most 1GiB/],
    [{ url: "a.test", minRemaining: 30 }, /with a unit/],
    [{ url: "a.test", minRemaining: "3M" }, /months/],
    [{ url: "a.test", minRemaining: "1M15d" }, /months/],
    [{ url: "a.test", minRemaining: "-1h" }, /with a unit/],
    [{ url: "a.test", caFile: "" }, /caFile: the value is empty/],
    [{ url: "a.test", files: { path: "x", sha256: null } }, /sha256: the value is empty/],
    [{ url: "a.test", caFile: "missing.pem" }, /cannot be read/],
    [{ url: "a.test", caFile: import.meta.filename }, /no readable PEM/],
  ])("rejects %j", ([config, message]) => expect(resolveSettings("c", config)).rejects.toThrow(message));

  const DAY_MS = 86_400_000;
  const root = issueTestCertificate("root", { days: 900 });
  const intermediate = issueTestCertificate("intermediate", { by: root, days: 30 });
  const leaf = issueTestCertificate("leaf.test", { names: ["*.a.test", "127.0.0.1"], by: intermediate, days: 20 });
  const longLivedLeaf = issueTestCertificate("leaf", { names: ["a.test"], by: intermediate, days: 60 });
  const parsePairs = (...pairs) => pairs.map(({ cert }) => new X509Certificate(cert));

  test.for([
    ["is complete", [leaf, intermediate], [root], 0, /^valid/],
    ["ends at a trusted intermediate", [leaf], [intermediate], 0, /^valid/],
    [
      "includes an unrelated certificate",
      [leaf, issueTestCertificate("intermediate"), intermediate],
      [root],
      0,
      /^valid/,
    ],
    ["omits its intermediate", [leaf], [root], 0, /ends at CN=intermediate/],
    ["includes an untrusted root", [leaf, intermediate, root], [issueTestCertificate("root")], 0, /ends at CN=root/],
    [
      "is signed by a leaf",
      [issueTestCertificate("x", { names: ["x.test"], by: leaf }), leaf, intermediate],
      [root],
      0,
      /ends at CN=leaf.test/,
    ],
    ["is not valid yet", [leaf, intermediate], [root], -1, /certificate is not valid before/],
    ["has expired", [leaf, intermediate], [root], 21, /certificate expired at/],
    ["expires soon", [leaf, intermediate], [root], 16, /certificate expires at .* less than 5d/],
    ["outlives its intermediate", [longLivedLeaf, intermediate], [root], 31, /CA CN=intermediate expired/],
  ])("whose chain %s", ([, chain, trusted, days, expected]) =>
    expect(
      validateChain(parsePairs(...chain), parsePairs(...trusted), Date.now() + days * DAY_MS, 5 * DAY_MS) ?? "valid",
    ).toMatch(expected),
  );

  test("covers names as a client would, and not by its common name", () => {
    const names = ["x.a.test", "X.A.test", "*.a.test", "127.0.0.1", "a.test", "y.x.a.test", "leaf.test", "127.0.0.2"];
    expect(validateNames(parsePairs(leaf)[0], names)).toBe(
      "the certificate is for *.a.test, 127.0.0.1, not a.test, y.x.a.test, leaf.test, 127.0.0.2",
    );
  });
});

test("consecutive observations parse Node's CAs only once", async () => {
  const settings = await resolveSettings("c", { url: "boot.test" });
  const cache = { poll: async () => ({ error: "connection refused" }) };
  // Each observation reads the fingerprint of every trusted certificate.
  using fingerprint = vi.spyOn(X509Certificate.prototype, "fingerprint256", "get");
  await observeCertificate(settings, cache);
  const caCount = fingerprint.mock.contexts.length;
  await observeCertificate(settings, cache);
  expect(caCount).toBeGreaterThan(0);
  expect(new Set(fingerprint.mock.contexts).size).toBe(caCount);
});
