import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { createOidcSource } from "../../kubernetes/oidc.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";
import { createTemporaryDirectory } from "../support/project.ts";

test("a rotated refresh token that cannot be saved is used for the next refresh", async () => {
  const receivedTokens = [];
  const issuer = createServer(async (request, response) => {
    if (request.method === "GET") return response.end(JSON.stringify({ token_endpoint: `${url}/token` }));
    receivedTokens.push(new URLSearchParams(await text(request)).get("refresh_token"));
    // A token without an expiry counts as expired.
    response.end(JSON.stringify({ id_token: "e30.e30.c2ln", refresh_token: `rotated-${receivedTokens.length}` }));
  });
  onTestFinished(() => issuer.close().closeAllConnections());
  const url = `http://${LOOPBACK}:${await listenOnLoopback(issuer)}`;
  const config = { "idp-issuer-url": url, "refresh-token": "initial" };
  const user = { path: join(createTemporaryDirectory(), "missing"), "auth-provider": { name: "oidc", config } };
  const getCredential = createOidcSource(user, async () => user);
  await getCredential();
  expect(await getCredential()).toMatchObject({ token: "e30.e30.c2ln" });
  expect(receivedTokens).toEqual(["initial", "rotated-1"]);
});
