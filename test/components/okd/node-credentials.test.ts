import { expect, test } from "vitest";
import { planNodeCredentials } from "../../../components/okd/node-credentials.ts";

const buildMetadata = (entries) => ({
  name: "object",
  annotations: entries && { "pulumi-runbooks/okd": JSON.stringify({ format: 1, value: { entries } }) },
});
const toAuths = (logins) => Object.fromEntries(Object.entries(logins).map(([registry, auth]) => [registry, { auth }]));

test.each([
  ["an undeclared secret is unmanaged", undefined, { a: "1" }, undefined, undefined],
  ["a current secret is kept", { a: "1" }, { a: "1", b: "2" }, ["a"], undefined],
  ["a new login keeps other registries", { a: "new" }, { a: "1", b: "2" }, ["a"], { a: "new", b: "2" }],
  ["a removed registry is deleted", { a: "1" }, { a: "1", b: "2" }, ["a", "b"], { a: "1" }],
  ["the placeholder is replaced", { a: "1" }, { none: "x" }, undefined, { a: "1" }],
  ["a removed setting restores the placeholder", undefined, { a: "1" }, ["a"], { none: btoa("no:login") }],
  ["an unrecorded login is not overwritten", { a: "1" }, { a: "rotated" }, undefined, "ownership/conflict"],
  [
    "a login that an administrator deleted is not restored",
    { a: "1", b: "2" },
    { a: "1" },
    undefined,
    "ownership/conflict",
  ],
  ["a recorded login is restored", { a: "1", b: "2" }, { a: "1" }, ["a", "b"], { a: "1", b: "2" }],
  ["takeOver overwrites an unrecorded login", { a: "1" }, { a: "rotated" }, undefined, { a: "1" }, true],
])("pullSecret: %s", (_, declared, live, recorded, expected, takeOver = false) => {
  const settings = { pullSecret: declared && JSON.stringify({ auths: toAuths(declared) }), takeOver };
  const data = { ".dockerconfigjson": btoa(JSON.stringify({ auths: toAuths(live) })) };
  const api = { pullSecret: { metadata: buildMetadata(recorded), data }, sshConfigs: [] };
  const { actions, diagnostics } = planNodeCredentials(settings, api);
  const written = actions[0] && JSON.parse(atob(actions[0].change.body.data[".dockerconfigjson"])).auths;
  expect(diagnostics[0]?.code ?? written).toEqual(typeof expected === "object" ? toAuths(expected) : expected);
});

test.each([
  ["an undeclared key is unmanaged", undefined, ["installed"], undefined, undefined],
  ["a first key creates the MachineConfig", "new", undefined, undefined, ["new"]],
  ["a new key replaces the install's", "new", ["installed\n", "admin"], undefined, ["admin", "new"]],
  ["a new key replaces the recorded key", "new", ["old", "installed"], ["old"], ["installed", "new"]],
  ["several current keys are kept", "a\nb", ["b", "a"], ["a", "b"], undefined],
  ["a key that an administrator revoked is not restored", "installed", ["admin"], undefined, "ownership/conflict"],
  [
    "a MachineConfig that an administrator deleted is not restored",
    "installed",
    undefined,
    undefined,
    "ownership/conflict",
  ],
  ["a removed setting removes its key", undefined, ["old", "admin"], ["old"], ["admin"]],
  ["the last key cannot be removed", undefined, ["old"], ["old"], "okd/immutable-field"],
])("sshKey: %s", (_, sshKey, sshAuthorizedKeys, recorded, expected) => {
  const spec = { config: { passwd: { users: [{ name: "core", sshAuthorizedKeys }] } } };
  const live = sshAuthorizedKeys && { metadata: buildMetadata(recorded), spec };
  const api = { sshConfigs: [live, live], installedSshKey: "installed" };
  const { actions, diagnostics } = planNodeCredentials({ sshKey }, api);
  const written = actions.map(({ change }) => change.body.spec.config.passwd.users[0].sshAuthorizedKeys);
  expect([...diagnostics.map(({ code }) => code), ...written]).toEqual(expected ? [expected, expected] : []);
});
