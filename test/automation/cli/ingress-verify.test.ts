// `runbook ingress verify` on files, against mock controllers.
import { expect, test } from "vitest";
import { buildNginxIngress } from "../../../sandbox/ingress.ts";
import { startControllerMock } from "../../support/controller-mocks.ts";
import { CLI_PATH, listJsonErrors, runCli, startProcess } from "../../support/project.ts";

const INPUT = JSON.stringify(
  buildNginxIngress("shop/admin", "nginx", "web.test", { "auth-type": "basic" }, { path: "/admin" }),
);
const DIFFERENCE = "shop/admin:exposed:http://web.test//admin";

async function startControllers() {
  const mocks = await Promise.all(
    [/^\/+admin/, /^\/admin/].map((pattern) =>
      startControllerMock(({ url }) => ({ status: pattern.test(url) ? 401 : 200 })),
    ),
  );
  return ["ingress", "verify", "-", "--old", mocks[0].endpoint, "--new", mocks[1].endpoint];
}

test("a difference fails the command until it is accepted by name", async () => {
  const args = await startControllers();
  const blocked = await runCli(args, INPUT);
  expect([blocked.code, blocked.stdout]).toEqual([1, expect.stringContaining(`${DIFFERENCE}\n  request: GET`)]);
  const accepted = await runCli([...args, "--json", "--accept", DIFFERENCE, "--accept=shop/web:status"], INPUT);
  expect([accepted.code, JSON.parse(accepted.stdout)]).toMatchObject([
    0,
    {
      result: "succeeded",
      differences: [
        { name: DIFFERENCE, request: "GET http://web.test//admin", old: "401", new: "200", accepted: true },
      ],
      notes: [expect.any(String), expect.stringContaining("shop/web:status")],
      diagnostics: [{ code: "ingress/not-compared" }],
    },
  ]);
});

test("the proxy variables are ignored", async () => {
  const proxy = await startControllerMock();
  const env = {
    NODE_USE_ENV_PROXY: "1",
    HTTP_PROXY: proxy.url,
    http_proxy: proxy.url,
    NODE_DISABLE_COMPILE_CACHE: "1",
  };
  const run = startProcess(process.execPath, [CLI_PATH, ...(await startControllers())], { env });
  run.child.stdin.end(INPUT);
  expect([(await run.finished).stdout, proxy.requests]).toEqual([expect.stringContaining(DIFFERENCE), []]);
});

test.for([
  ["--accept=*:exposed", "cli/invalid-flag"],
  ["--timeout=soon", "cli/invalid-flag"],
  ["--nginx-class=public", "ingress/class-not-found"],
])("%s fails with %s", async ([flag, code]) => {
  const result = await runCli([...(await startControllers()), "--json", flag], INPUT);
  expect([result.code, listJsonErrors(result)]).toMatchObject([1, [{ code }]]);
});
