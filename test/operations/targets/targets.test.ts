import { expect, test } from "vitest";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { matchKind } from "../../../kubernetes/discovery.ts";
import { CONFIG_MAP, NAMESPACE } from "../../../kubernetes/kinds.ts";
import { buildUnservedKindError, resolveKind } from "../../../operations/targets/kind.ts";
import { describeMissingObject } from "../../../operations/targets/missing.ts";
import { buildObject, createFakeCache } from "../../support/objects.ts";

const SERVED_KINDS = [
  ["v1", "Secret"],
  ["v1", "Pod"],
  ["apps/v1", "Deployment"],
  ["rbac.authorization.k8s.io/v1", "Role"],
  ["argoproj.io/v1alpha1", "Application"],
  ["gateway.networking.k8s.io/v1", "TLSRoute"],
].map(([apiVersion, kind]) => {
  const resource = `${kind.toLowerCase()}s`;
  return { apiVersion, kind, resource, names: [kind.toLowerCase(), resource] };
});

test.for([
  [{ kind: "Aplication" }, "Application"],
  [{ kind: "Aplication", apiVersion: "argoproj.io/v1alpha1" }, "Application"],
  [{ kind: "aplications.argoproj.io" }, "Application"],
  [{ kind: "Application", apiVersion: "argoproj.oi/v1alpha1" }, "Application"],
  [{ kind: "Application", apiVersion: "argoproj.io" }, "Application"],
  [{ kind: "Deploymnet" }, "Deployment"],
  [{ kind: "Deploymnet", apiVersion: "apps/v1" }, "Deployment"],
  [{ kind: "Deployment", apiVersion: "extensions/v1beta1" }, "Deployment"],
  [{ kind: "Secert" }, "Secret"],
  [{ kind: "TCPRoute", apiVersion: "gateway.networking.k8s.io/v1" }, "TLSRoute"],
  [{ kind: "TCPRoute", apiVersion: "gateway.networking.k8s.io/v1", allowSimilarKind: true }, undefined],
  [{ kind: "Application", apiVersion: "app.k8s.io/v1beta1" }, undefined],
  [{ kind: "PodSecurityPolicy", apiVersion: "policy/v1beta1" }, undefined],
  [{ kind: "Route" }, undefined],
])("the unserved kind %j is a misspelling of %s", async ([target, expected]) => {
  const cache = { findKind: async (...args) => matchKind(SERVED_KINDS, ...args), poll: async () => SERVED_KINDS };
  const { servedKind, similarKind } = await resolveKind(cache, target);
  const { message, warningIf } = buildUnservedKindError(target, similarKind);
  expect([servedKind, /Did you mean (\w+)/.exec(message)?.[1], warningIf]).toEqual([
    undefined,
    expected,
    expected ? undefined : "deferred",
  ]);
});

test.for([
  ["shop", "setings", "ConfigMap shop/setings does not exist. Did you mean settings?"],
  ["shop", "other", "ConfigMap shop/other does not exist."],
  ["empty", "settings", "ConfigMap empty/settings does not exist."],
  ["shpo", "settings", "ConfigMap shpo/settings does not exist. Namespace shpo does not exist. Did you mean shop?"],
])("the missing object %s/%s is described", async ([namespace, name, expected]) => {
  const cache = createFakeCache([
    buildObject(NAMESPACE, "shop"),
    buildObject(NAMESPACE, "empty"),
    buildObject(CONFIG_MAP, "shop/settings"),
  ]);
  expect(await describeMissingObject(cache, { ...CONFIG_MAP, namespace, name })).toBe(expected);
});

test("a missing object is described without the permission to list", async () => {
  const cache = { list: () => Promise.reject(new ApiError("list", 403, "forbidden")) };
  expect(await describeMissingObject(cache, { ...CONFIG_MAP, namespace: "shop", name: "old" })).toBe(
    "ConfigMap shop/old does not exist.",
  );
});
