import { expect, test } from "vitest";
import { matchKind } from "../../kubernetes/discovery.ts";

const SERVED = [
  ["networking.k8s.io/v1", "Ingress"],
  ["app.k8s.io/v1beta1", "Application"],
  ["argoproj.io/v1alpha1", "Application"],
  ["config.openshift.io/v1", "Ingress"],
].map(([apiVersion, kind]) => ({ apiVersion, kind, names: [kind.toLowerCase()] }));

test.for([
  ["Ingress", undefined, "networking.k8s.io/v1"],
  ["application.argoproj.io", undefined, "argoproj.io/v1alpha1"],
  ["Application", "argoproj.io/v1", "argoproj.io/v1alpha1"],
])("%s with apiVersion %s resolves to %s", ([text, apiVersion, expected]) =>
  expect(matchKind(SERVED, text, apiVersion).apiVersion).toBe(expected),
);

test("a name that several CRDs share is an error", () =>
  expect(() => matchKind(SERVED, "Application")).toThrow(
    /api\/ambiguous-kind[^]*Application.app.k8s.io or Application.argoproj.io/,
  ));
