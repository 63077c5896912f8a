import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { BOOTSTRAPPER, decodeKubeletCsrs, SIGNERS, validateCsr } from "../../../components/okd/csr.ts";
import { getTimestamp, HOUR_MS, MINUTE_MS, NOW } from "./fixtures.ts";

function createPem(subject, altNames) {
  const args = ["req", "-new", "-newkey", "ed25519", "-noenc", "-keyout", "/dev/null", "-subj", subject];
  if (altNames) args.push("-addext", `subjectAltName=${altNames}`);
  return execFileSync("openssl", args, { stdio: "pipe", encoding: "utf8" });
}

const SUBJECT = "/O=system:nodes/CN=system:node:a";
const groups = [
  "system:serviceaccounts",
  "system:serviceaccounts:openshift-machine-config-operator",
  "system:authenticated",
];
const client = {
  signerName: SIGNERS.client,
  username: BOOTSTRAPPER,
  groups,
  usages: ["digital signature", "client auth"],
};
const serving = {
  signerName: SIGNERS.serving,
  username: "system:node:a",
  groups: ["system:nodes", "system:authenticated"],
  usages: ["digital signature", "key encipherment", "server auth"],
  altNames: "DNS:A,DNS:a.lab.test,IP:10.0.0.10",
  hasNode: true,
};

test.each([
  [client, undefined],
  [{ ...client, subject: `${SUBJECT}.lab.test` }, undefined],
  [{ ...client, subject: `${SUBJECT}b` }, "not a declared, running guest"],
  [{ ...client, subject: `${SUBJECT}/O=system:masters` }, "not a node identity"],
  [{ ...client, subject: `${SUBJECT}/CN=admin` }, "not a node identity"],
  [{ ...client, username: "mallory" }, "mallory is not the node bootstrapper"],
  [{ ...client, groups: [...groups, "extra"] }, "not the node bootstrapper"],
  [{ ...client, usages: [...client.usages, "server auth"] }, "spec.usages"],
  [{ ...client, altNames: "DNS:a" }, "must not have alternative names"],
  [{ ...client, altNames: "otherName:1.2.3.4;UTF8:a" }, "must not have alternative names"],
  [{ ...client, pem: createPem(SUBJECT) + createPem("/CN=admin") }, "cannot be decoded"],
  [{ ...client, guestAgeMs: -MINUTE_MS, approveRenewals: true }, "older than the guest"],
  [{ ...client, guestAgeMs: 3 * HOUR_MS }, "more than two hours"],
  [{ ...client, hasNode: true }, "already exists"],
  [{ ...client, hasNode: true, guestAgeMs: 900 * HOUR_MS, approveRenewals: true }, undefined],
  [{ ...client, subject: `${SUBJECT}b`, approveRenewals: true }, "not a declared, running guest"],
  [serving, undefined],
  [{ ...serving, altNames: "DNS:A.Lab.test" }, undefined],
  [{ ...serving, hasNode: false }, "Node a does not exist"],
  [{ ...serving, username: "system:node:b" }, "is not that node"],
  [{ ...serving, groups: ["system:authenticated"] }, "is not that node"],
  [{ ...serving, altNames: "DNS:a,IP:10.0.0.1" }, "IP:10.0.0.1"],
  [{ ...serving, altNames: "DNS:api.lab.test" }, "DNS:api.lab.test"],
  [{ ...serving, altNames: "DNS:a,URI:spiffe://a" }, "name other"],
  [{ ...serving, altNames: "DNS:a,otherName:1.2.3.4;UTF8:a" }, "name other"],
])("CSR %#: $1", async (testCase, violation) => {
  const { subject = SUBJECT, altNames, pem, guestAgeMs = MINUTE_MS, hasNode, approveRenewals, ...spec } = testCase;
  const [request] = await decodeKubeletCsrs([
    {
      metadata: { creationTimestamp: getTimestamp(0) },
      spec: { ...spec, request: btoa(pem ?? createPem(subject, altNames)) },
    },
  ]);
  const machine = { names: ["a", "a.lab.test"], address: "10.0.0.10", createdAt: NOW - guestAgeMs, hasNode };
  expect(validateCsr(request, [machine], approveRenewals)).toEqual(violation && expect.stringContaining(violation));
});
