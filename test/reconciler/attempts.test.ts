import { expect, test } from "vitest";
import { AttemptLog } from "../../reconciler/attempts.ts";

test.for([
  [[{ keys: ["patch Deployment shop/web uid"], scopes: [] }], false],
  [[{ keys: ["write ReplicaSet shop/web-1"], scopes: [] }], true],
  [[{ keys: [], scopes: ["patch"] }], true],
  [[], true],
])("with the allowed changes %j, a copy of the history may change a ReplicaSet: %s", ([allowedChanges, expected]) => {
  const copy = { ...new AttemptLog("run", 0, allowedChanges) };
  expect(copy.mayChangeKind("ReplicaSet")).toBe(expected);
});
