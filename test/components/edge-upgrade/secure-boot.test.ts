// sbsign and sbverify are the oracle: sbverify checks the simulator's signatures, and the product checks sbsign's.
import { execFileSync, spawnSync } from "node:child_process";
import { hash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { validateSignedImage } from "../../../components/edge-upgrade/authenticode.ts";
import { parseSigner, validateSigner } from "../../../components/edge-upgrade/secure-boot.ts";
import { buildImage, createSigningKey, signImage } from "../../../sandbox/edge/secure-boot.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const [key, otherKey] = await Promise.all([createSigningKey(), createSigningKey()]);
const unsignedImage = buildImage(Buffer.from("payload"));
const signedImage = signImage(unsignedImage, key);
const [CHECKSUM_OFFSET, SECTION_OFFSET] = [0x98 + 64, 512];
const hasSbsigntool = spawnSync("sbverify", ["--version"]).status === 0;

const flipBit = (image, offset) => Buffer.from(image).fill(image.at(offset) ^ 1, offset, offset + 1);

function writeInputs(image, { privateKey, certificate }) {
  const cwd = createTemporaryDirectory();
  const files = { "image.efi": image, "db.key": privateKey, "db.crt": String(certificate) };
  for (const [name, body] of Object.entries(files)) writeFileSync(join(cwd, name), body);
  return cwd;
}

function runSbsign(image, signingKey) {
  const cwd = writeInputs(image, signingKey);
  execFileSync("sbsign", ["--key", "db.key", "--cert", "db.crt", "image.efi"], { cwd, stdio: "pipe" });
  return readFileSync(join(cwd, "image.efi.signed"));
}

/** The second section precedes the first in the file. */
function buildTwoSectionImage() {
  const image = buildImage(Buffer.alloc(1024, "two sections"));
  image.writeUInt16LE(2, 0x86);
  for (const [index, offset] of [1024, 512].entries()) {
    image.writeUInt32LE(512, 0x188 + 40 * index + 16);
    image.writeUInt32LE(offset, 0x188 + 40 * index + 20);
  }
  return image;
}

describe.runIf(hasSbsigntool || process.env.RUNBOOKS_REQUIRE_LIBVIRT)("the result equals sbverify's", () => {
  test.for([
    ["the simulator's signature", () => signedImage, undefined],
    ["sbsign's signature", () => runSbsign(unsignedImage, key), undefined],
    ["sections out of order", () => runSbsign(buildTwoSectionImage(), key), undefined],
    ["an unaligned trailer", () => runSbsign(Buffer.concat([unsignedImage, Buffer.from("end")]), key), undefined],
    ["the second of two signatures", () => runSbsign(runSbsign(unsignedImage, otherKey), key), undefined],
    ["another checksum", () => flipBit(signedImage, CHECKSUM_OFFSET), undefined],
    ["another key with the same subject", () => runSbsign(unsignedImage, otherKey), /not signed with the key/],
    ["a modified section", () => flipBit(runSbsign(unsignedImage, key), SECTION_OFFSET), /digest that was signed/],
    ["a modified header", () => flipBit(signedImage, 2), /digest that was signed/],
    ["a modified signature", () => flipBit(signedImage, signedImage.length - 20), /not signed with the key/],
    ["no signature", () => unsignedImage, /not signed$/],
  ])("%s", async ([, createImage, expectedError]) => {
    const image = createImage();
    const { status } = spawnSync("sbverify", ["--cert", "db.crt", "image.efi"], { cwd: writeInputs(image, key) });
    expect([status === 0, await validateSignedImage(image, key.certificate)]).toEqual([
      expectedError === undefined,
      expectedError && expect.stringMatching(expectedError),
    ]);
  });
});

test("every prefix of a signed image is invalid", async () => {
  for (let length = 0; length < signedImage.length; length++)
    expect(await validateSignedImage(signedImage.subarray(0, length), key.certificate)).toBeDefined();
});

test("an old signature with the digest of a modified image is invalid", async () => {
  const modified = signImage(buildImage(Buffer.from("another payload")), key);
  // The signature's value is last, before at most 7 bytes of padding.
  signedImage.copy(modified, modified.length - 264, signedImage.length - 264);
  expect(await validateSignedImage(modified, key.certificate)).toMatch(/not signed with the key/);
});

test("random bytes in any part of an image cause no exception, and never match another key", async () => {
  const arbitraries = [fc.nat(signedImage.length - 1), fc.uint8Array({ maxLength: 16 })];
  const property = fc.asyncProperty(...arbitraries, async (offset, bytes) => {
    const image = Buffer.from(signedImage);
    Buffer.from(bytes).copy(image, offset);
    return (await validateSignedImage(image, otherKey.certificate)) !== undefined;
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

const { raw, validFromDate } = key.certificate;
const restart = { startedAt: validFromDate.getTime(), previousDigests: [] };

test.for([
  ["generated after the restart", raw, restart, undefined],
  ["without a restart", raw, undefined, undefined],
  ["served before the restart", raw, { ...restart, previousDigests: [hash("sha256", raw)] }, /unchanged/],
  ["generated by the previous pod", raw, { ...restart, startedAt: restart.startedAt + 1000 }, /generated at/],
  ["in PEM format", Buffer.from(String(key.certificate)), undefined, /DER format/],
  ["with trailing data", Buffer.concat([raw, otherKey.certificate.raw]), undefined, /DER format/],
  ["empty", Buffer.alloc(0), undefined, /DER format/],
])("a db.der that is %s", ([, der, dkamRestart, expectedError]) => {
  expect(validateSigner(parseSigner(der), dkamRestart)).toEqual(expectedError && expect.stringMatching(expectedError));
});
