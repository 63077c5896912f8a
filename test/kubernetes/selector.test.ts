import { expect, test } from "vitest";
import { matchesSelector } from "../../kubernetes/selector.ts";

test.for([
  ["", true],
  ["app", true],
  ["!app", false],
  ["!missing", true],
  ["constructor", false],
  ["app=web, example.test/tier==gold", true],
  ["app=web,example.test/tier=silver", false],
  ["app!=web", false],
  ["missing!=web", true],
  ["app in (api, web),size>2", true],
  ["app notin (api,web)", false],
  ["missing notin (api)", true],
  ["size<3", false],
  ["empty=", true],
  ["domain", true],
  ["domain in (a)", true],
])("the selector %j matches: %s", ([selector, expected]) => {
  const labels = { app: "web", "example.test/tier": "gold", size: "3", empty: "", domain: "a" };
  expect(matchesSelector(selector, labels)).toBe(expected);
});
