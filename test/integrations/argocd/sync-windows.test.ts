import { expect, test } from "vitest";
import { explainClosedWindow, observeSyncWindows } from "../../../integrations/argocd/sync-windows.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION, CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { BASE_TIME, buildFakeApplication, buildObject, createFakeCache } from "../../support/objects.ts";

const app = buildFakeApplication("web");
app.spec.destination.namespace = "shop";
const buildWindow = (kind, schedule, fields = { applications: ["*"] }) => ({
  kind,
  schedule,
  duration: "1h30m",
  ...fields,
});
const [ACTIVE, PAST] = ["0 11 * * *", "0 10 * * *"];

test.for([
  ["none", [], undefined],
  ["an active deny", [buildWindow("deny", ACTIVE)], /deny window .* is active/],
  ["a past deny", [buildWindow("deny", PAST)], undefined],
  ["an active allow", [buildWindow("allow", ACTIVE), buildWindow("allow", PAST)], undefined],
  ["only a past allow", [buildWindow("allow", PAST)], /no allow window/],
  ["deny over allow", [buildWindow("allow", ACTIVE), buildWindow("deny", ACTIVE)], /deny window/],
  ["a deny for another Application", [buildWindow("deny", ACTIVE, { applications: ["api*"] })], undefined],
  ["by namespace", [buildWindow("deny", ACTIVE, { applications: ["api"], namespaces: ["sh*"] })], /deny window/],
  [
    "with andOperator",
    [buildWindow("deny", ACTIVE, { applications: ["api"], namespaces: ["sh*"], andOperator: true })],
  ],
  ["by cluster", [buildWindow("deny", ACTIVE, { clusters: ["https://*.svc"] })], /deny window/],
  [
    "in its time zone",
    [buildWindow("deny", "0 20 * * *", { applications: ["*"], timeZone: "Asia/Tokyo" })],
    /deny window/,
  ],
  [
    "a fractional duration",
    [buildWindow("deny", PAST, { applications: ["*"], duration: "1.5h30m1.s" })],
    /deny window/,
  ],
  ["an invalid duration", [buildWindow("deny", ACTIVE, { applications: ["*"], duration: "90" })], /cannot be parsed/],
  ["a schedule with seconds", [buildWindow("deny", `0 ${PAST}`)], /cannot be parsed/],
  ["a macro as the schedule", [buildWindow("deny", "@daily")], /cannot be parsed/],
  ["a duration in days", [buildWindow("allow", ACTIVE, { applications: ["*"], duration: "1d" })], /cannot be parsed/],
  ["an invalid schedule", [buildWindow("allow", "nightly")], /cannot be parsed/],
])("sync windows at 12:00: %s", async ([, windows, expectedReason]) => {
  expect(await explainClosedWindow(windows, app, Date.parse(BASE_TIME))).toEqual(
    expectedReason && expect.stringMatching(expectedReason),
  );
});

const buildProject = (name, syncWindows, labels) =>
  buildObject({ ...APPLICATION, kind: "AppProject" }, `argocd/${name}`, {
    metadata: { labels },
    spec: { syncWindows },
  });
const [ACTIVE_DENY, ACTIVE_ALLOW, PAST_ALLOW] = [
  ["deny", ACTIVE],
  ["allow", ACTIVE],
  ["allow", PAST],
].map((args) => [buildWindow(...args)]);
const SELECTS_PROJECT = "[{projectName: freeze, labelSelector: {matchLabels: {tier: prod}}}]";

test.for([
  ["selects the project", SELECTS_PROJECT, [], ACTIVE_DENY, "closed"],
  ["has no selector", "[{projectName: freeze}]", [], ACTIVE_DENY, "closed"],
  ["selects other projects", SELECTS_PROJECT.replace("prod", "dev"), [], ACTIVE_DENY, "open"],
  ["adds an active allow window", SELECTS_PROJECT, PAST_ALLOW, ACTIVE_ALLOW, "open"],
  [
    "follows a missing one, where Argo CD stops",
    "[{projectName: missing}, {projectName: freeze}]",
    [],
    ACTIVE_DENY,
    "open",
  ],
  ["is in a setting that Argo CD cannot parse", "projectName: freeze", [], ACTIVE_DENY, "open"],
  ["may be in a forbidden argocd-cm", undefined, [], ACTIVE_DENY, "unreadable"],
  ["would have no windows, with a forbidden argocd-cm", undefined, [], [], "open"],
])("a global project that %s", async ([, globalProjects, ownWindows, globalWindows, expectedState]) => {
  const cache = createFakeCache([
    buildProject("default", ownWindows, { tier: "prod" }),
    buildProject("freeze", globalWindows),
    buildObject(CONFIG_MAP, "argocd/argocd-cm", { data: { globalProjects } }),
  ]);
  if (globalProjects === undefined) {
    cache.get = cache.client.get = () => Promise.reject(new ApiError("get", 403, "forbidden"));
    cache.poll = (_, read) => read();
  }
  const outOfSync = buildFakeApplication("web", { sync: "OutOfSync", controllerNamespace: "argocd" });
  const { closed, unreadable } = await observeSyncWindows(cache, [{ app: outOfSync }]);
  expect(closed.size > 0 ? "closed" : unreadable.size > 0 ? "unreadable" : "open").toBe(expectedState);
});
