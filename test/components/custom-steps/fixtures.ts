// A user's step for a key-value HTTP API on loopback, and projects that use it.
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const RECORDS_STEP = `import { defineStep, planChange, planOutputs, z } from "pulumi-runbooks/sdk";

function assertValid(value, token) {
  if (value === "invalid") throw new RangeError("the API rejected the token " + token);
}

export const records = defineStep({
  name: "records",
  isStandalone: true,
  schema: z.object({ url: z.string().describe("The record's URL."), value: z.string(), token: z.string().optional() }),
  observe: async ({ url }) => (await fetch(url)).text(),
  plan: ({ url, value }, current) => [
    current !== value && planChange({ verb: "write", object: url, reason: value, change: { value } }),
    planOutputs({ value }),
  ],
  undo: ({ url }, current) => [
    current !== "" && planChange({ verb: "delete", object: url, reason: "removed", change: { value: "" } }),
  ],
  async apply({ value }, signal, { url, token }) {
    assertValid(value, token);
    await fetch(url, { method: "PUT", body: value, signal });
  },
  getSubject: ({ url }) => url,
});
`;

export function buildProgram(specifier) {
  return `import { declareStack } from "pulumi-runbooks";
import { records } from "${specifier}";
export default () => declareStack({ sections: [records] });`;
}

/** `values` is the API's content, and `writes` lists each written `key=value` in order. An empty value deletes the key. */
export async function startRecordApi() {
  const api = { values: {}, writes: [], url: "" };
  const server = createServer(async (request, response) => {
    const key = request.url.slice(1);
    if (request.method === "PUT") {
      const value = await text(request);
      api.writes.push(`${key}=${value}`);
      if (value) api.values[key] = value;
      else delete api.values[key];
    }
    response.end(api.values[key] ?? "");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  api.url = `http://127.0.0.1:${server.address().port}`;
  return api;
}

/** `files` maps a relative path to its text, or to an object that is written as JSON. */
export function writeFiles(directory, files) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), typeof content === "string" ? content : JSON.stringify(content));
  }
}
