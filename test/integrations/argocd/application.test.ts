import { expect, test } from "vitest";
import { hasObservedSpec, hasOlderRevision } from "../../../integrations/argocd/application.ts";
import { observeDeletions } from "../../../integrations/argocd/deletions.ts";
import { buildTree } from "../../../integrations/argocd/tree.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION } from "../../../kubernetes/kinds.ts";
import { BASE_TIME, buildFakeApplication, buildResourceStatus, LATER_TIME } from "../../support/objects.ts";

test.for([
  [{ helm: { valuesObject: { replicas: 0 } } }, {}, false],
  [{ helm: { valuesObject: { a: 1, ingress: { enabled: false } } } }, { helm: { valuesObject: { a: 1 } } }, false],
  [{ helm: { valuesObject: { a: 0, b: null } } }, { helm: { valuesObject: { a: 0 } } }, true],
  [{ path: "", directory: { recurse: false } }, {}, true],
])("for the source %j, a comparison with %j is current: %s", ([source, compared, expected]) =>
  expect(hasObservedSpec({ spec: { source }, status: { sync: { comparedTo: { source: compared } } } })).toBe(expected),
);

test.for([
  ["old", true],
  ["new", false],
])("a child whose second source is at the %s commit has an older revision: %s", ([revision, expected]) => {
  const git = { repoURL: "git", targetRevision: "main" };
  const root = { spec: { source: git }, status: { reconciledAt: LATER_TIME, sync: { revision: "new" } } };
  const sources = [{ repoURL: "charts", chart: "web", targetRevision: "1.0.0" }, git];
  const child = { spec: { sources }, status: { reconciledAt: BASE_TIME, sync: { revisions: ["1.0.0", revision] } } };
  expect(hasOlderRevision(child, root)).toBe(expected);
});

test("buildTree includes the children of an ApplicationSet under a root with a named destination", () => {
  const root = buildFakeApplication("root", {
    resources: [buildResourceStatus({ ...APPLICATION, kind: "ApplicationSet" }, "edge/set")],
  });
  root.spec.destination = { name: "production" };
  const child = buildFakeApplication("child", {
    metadata: { ownerReferences: [{ kind: "ApplicationSet", name: "set" }] },
  });
  expect(buildTree(root, [root, child]).nodes.map(({ app }) => app)).toEqual([root, child]);
});

test("observeDeletions reports a kind that cannot be listed, and does not throw", async () => {
  const resources = [buildResourceStatus({ apiVersion: "example.test/v1", kind: "Widget" }, "a/b")];
  const cache = { getAll: () => Promise.reject(new ApiError("list", 500, "conversion webhook failed")) };
  const tree = buildTree(buildFakeApplication("root", { health: "Degraded", resources }), []);
  expect(await observeDeletions(cache, tree)).toEqual({ pending: [], unreadableKinds: ["Widget"] });
});

test.for([
  [{}, "dry", true],
  [{ repoURL: "hydrated" }, "hydrated", true],
  [{ targetBranch: "other" }, "dry", false],
])(
  "with a source hydrator whose syncSource has %j, a comparison with %s is current: %s",
  ([fields, repoURL, expected]) => {
    const syncSource = { targetBranch: "env/prod", path: "web", ...fields };
    const spec = {
      sourceHydrator: { drySource: { repoURL: "dry", targetRevision: "main", path: "base" }, syncSource },
    };
    const comparedTo = { source: { repoURL, targetRevision: "env/prod", path: "web" } };
    expect(hasObservedSpec({ spec, status: { sync: { comparedTo } } })).toBe(expected);
  },
);
