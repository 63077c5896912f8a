// The controller's settings, its Lua files and the generated objects that a cutover writes beside the copies.
import { expect, test } from "vitest";
import { CONFIG_MAP, DEPLOYMENT, INGRESS, NAMESPACE, SECRET } from "../../../kubernetes/kinds.ts";
import { getDisplayName } from "../../../kubernetes/objects.ts";
import {
  buildHAProxyManifests,
  buildNginxIngress,
  buildNginxManifests,
  simulateLoadBalancers,
} from "../../../sandbox/ingress.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import { buildRef, buildStackConfig, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runDestroy, runUp } from "../../support/steps.ts";

const sandbox = useSandbox({ simulators: [simulateLoadBalancers] });
const { expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);
const readObject = (kind, path) => sandbox().client.get(buildRef(kind, path));
const editObject = (kind, path, patch) => patchObject(sandbox(), buildRef(kind, path), patch);
const SNIPPET_KEY = "frontend-config-snippet";
const HASH = `$5$salt$${"a".repeat(43)}`;

/** Installs both controllers and the Ingress `web` in the namespace `name`, and returns the sections of their cutover. */
async function createInstallation(name, annotations, ...manifests) {
  await createObjects(
    sandbox().client,
    buildManifest(NAMESPACE, name),
    ...buildNginxManifests(name),
    ...buildHAProxyManifests(`haproxy-${name}`, name),
    buildNginxIngress(`${name}/web`, name, `${name}.test`, annotations),
    ...manifests,
  );
  return {
    ingressCutovers: { [name]: { nginxClass: name, haproxyClass: `haproxy-${name}`, protect: false, timeout: "10s" } },
  };
}

async function listGeneratedObjects() {
  const selector = "pulumi-runbooks/generated";
  const lists = await Promise.all([SECRET, INGRESS].map((kind) => sandbox().client.list({ ...kind, selector })));
  return lists.flatMap(({ items }) => items);
}

test("generated objects follow their source, stay out of the output, and are deleted once unused", async () => {
  const buildUsers = (user) => ({ data: { auth: encodeBase64(`${user}:${HASH}\n`) } });
  const annotations = { "auth-type": "basic", "auth-secret": "users" };
  const sections = await createInstallation(
    "basic",
    annotations,
    buildManifest(SECRET, "basic/users", buildUsers("ann")),
  );
  const { output, writes } = await expectRunSucceeds(runUp, sections);
  expect(output).not.toMatch(new RegExp(`a{43}|${RegExp.escape(encodeBase64(HASH))}`));
  expect(writes.filter(({ resource }) => resource !== "leases").at(-1).resource).toBe("ingresses");
  const { uid } = (await readObject(INGRESS, "basic/web")).metadata;
  const generated = await listGeneratedObjects();
  expect(generated.map(({ metadata }) => metadata.ownerReferences[0].uid)).toEqual([uid, uid]);
  await expectNoChanges(sections);

  await editObject(SECRET, "basic/users", buildUsers("bob"));
  await expectRunSucceeds(runUp, sections);
  expect((await listGeneratedObjects())[0].data).toEqual({ bob: encodeBase64(HASH) });

  const setAuthType = (value) =>
    editObject(INGRESS, "basic/web", { metadata: { annotations: { "nginx.ingress.kubernetes.io/auth-type": value } } });
  await setAuthType(null);
  await expectRunSucceeds(runUp, sections);
  expect(await listGeneratedObjects()).toEqual([]);

  await setAuthType("basic");
  await expectRunSucceeds(runUp, sections);
  expect((await listGeneratedObjects()).map(getDisplayName)).toEqual(generated.map(getDisplayName));
  const destroyed = await runDestroy(buildStackConfig(sandbox(), sections));
  expect([destroyed.code, await listGeneratedObjects()], destroyed.output).toEqual([0, []]);
});

test("external authentication needs the controller's flag, and its Lua file is written before the settings", async () => {
  const sections = await createInstallation("lua", { "auth-url": "http://login.lua.svc.cluster.local/verify" });
  await expectPreflightError(sections, "ingress/controller-config", "--configmap-patternfiles");

  const { spec } = (await readObject(DEPLOYMENT, "lua/haproxy-lua")).spec.template;
  spec.containers[0].args.push("--configmap-patternfiles=$(POD_NAMESPACE)/files");
  await editObject(DEPLOYMENT, "lua/haproxy-lua", { spec: { template: { spec } } });
  const { writes } = await expectRunSucceeds(runUp, sections);
  const names = writes.flatMap(({ resource, name }) => (["configmaps", "ingresses"].includes(resource) ? name : []));
  expect(names).toEqual(["files", "haproxy-lua", "web-haproxy-lua"]);
  const [fileName] = Object.keys((await readObject(CONFIG_MAP, "lua/files")).data);
  expect((await readObject(CONFIG_MAP, "lua/haproxy-lua")).data["global-config-snippet"]).toContain(fileName);
  await expectNoChanges(sections);
});

test("a snippet that Helm declares is changed at its source, and any other keeps the user's lines", async () => {
  const sections = await createInstallation("helm");
  const USER_LINE = "http-request set-header X-Site a";
  const editConfig = (release, snippet) =>
    editObject(CONFIG_MAP, "helm/haproxy-helm", {
      metadata: { annotations: { "meta.helm.sh/release-name": release } },
      data: { [SNIPPET_KEY]: snippet },
    });
  const readSnippet = async () => (await readObject(CONFIG_MAP, "helm/haproxy-helm")).data[SNIPPET_KEY];

  await editConfig("proxy", USER_LINE);
  await expectPreflightError(sections, "ingress/controller-config", "Helm release proxy");
  await editConfig("proxy", null);
  await editObject(CONFIG_MAP, "helm/haproxy-helm", { data: null });
  await expectPreflightError(sections, "ingress/controller-config", "Helm release proxy");
  await editObject(CONFIG_MAP, "helm/haproxy-helm", { data: { maxconn: "100" } });
  await expectRunSucceeds(runUp, sections);
  const block = await readSnippet();

  await editConfig(null, USER_LINE);
  await expectRunSucceeds(runUp, sections);
  const snippet = await readSnippet();
  expect([snippet.includes(USER_LINE), snippet.includes(block.trim())]).toEqual([true, true]);
});
