// Simulates the part of the Pulumi Cloud API that `pulumi up`, `cancel`, `stack` and `api` call, for one stack.
// It follows the client in pulumi/pulumi's pkg/backend/httpstate, and the types of pulumi-cloud-sdk.
import { randomUUID } from "node:crypto";
import { createServer, type IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { listenOnLoopback } from "./processes.ts";

export const CLOUD_TOKEN = "pul-sandbox";
const STACK_PATH = "/api/stacks/acme/runbooks/test";

interface Update {
  updateID: string;
  info: { result: string; environment?: Record<string, string> };
}

interface RequestBody {
  metadata?: { environment: Record<string, string> };
  status?: string;
  deployment?: object;
}

type Reply = [status: number, body: object];

/** `pulumi api` sends only the requests that the server's OpenAPI document has. */
const OPENAPI_STACK_PATH = "/api/stacks/{orgName}/{projectName}/{stackName}";
const OPENAPI_DOCUMENT = {
  openapi: "3.0.3",
  info: { title: "Sandbox", version: "1" },
  components: { schemas: {} },
  paths: {
    [`${OPENAPI_STACK_PATH}/updates/latest`]: { get: { operationId: "GetLatestStackUpdate" } },
    [`${OPENAPI_STACK_PATH}/update/{updateID}/cancel`]: { post: { operationId: "CancelUpdate_update" } },
  },
};

const STATIC_REPLIES: Record<string, object> = {
  "GET /api/openapi/pulumi-spec.json": OPENAPI_DOCUMENT,
  "GET /api/capabilities": { capabilities: [] },
  "GET /api/user": { githubLogin: "acme", organizations: [] },
  "GET /api/user/organizations/default": { gitHubLogin: "acme" },
  // An older engine also sends this request for a state without secrets.
  [`POST ${STACK_PATH}/batch-decrypt`]: { plaintexts: {} },
};

export class SimulatedPulumiCloud implements Disposable {
  /** The started updates, oldest first. */
  readonly updates: Update[] = [];
  /** Called with `METHOD PATH` after the reply is computed, and before it is sent. */
  onRequest?: (request: string) => void;
  readonly #createdUpdates = new Map<string, Update>();
  #deployment: object | undefined;
  readonly #server = createServer((request, response) => {
    void this.#handleRequest(request).then(([status, body]) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body)),
    );
  });

  /** Returns the backend URL. */
  async listen(): Promise<string> {
    return `http://127.0.0.1:${await listenOnLoopback(this.#server)}`;
  }

  [Symbol.dispose](): void {
    this.#server.close().closeAllConnections();
  }

  async #handleRequest(request: IncomingMessage): Promise<Reply> {
    const bytes = await buffer(request);
    const text = String(request.headers["content-encoding"] === "gzip" ? gunzipSync(bytes) : bytes);
    const route = `${request.method} ${request.url?.replace(/\?.*/, "")}`;
    const isAuthorized = request.headers.authorization?.endsWith(`token ${CLOUD_TOKEN}`);
    const reply = isAuthorized
      ? this.#buildReply(route, JSON.parse(text || "{}") as RequestBody)
      : buildError(401, "Unauthorized");
    this.onRequest?.(route);
    return reply;
  }

  #buildReply(route: string, body: RequestBody): Reply {
    const staticBody = STATIC_REPLIES[route];
    if (staticBody) return [200, staticBody];
    const latest = this.updates.at(-1);
    const version = this.updates.length;
    switch (route) {
      case `GET ${STACK_PATH}`: {
        const names = { orgName: "acme", projectName: "runbooks", stackName: "test" };
        return [200, { ...names, activeUpdate: latest?.updateID, version }];
      }
      case `GET ${STACK_PATH}/export`:
        return [200, { version: 3, deployment: this.#deployment ?? { manifest: {} } }];
      case `GET ${STACK_PATH}/updates/latest`:
        return latest ? [200, { ...latest, version, latestVersion: version }] : buildError(404, "Not Found");
      case `POST ${STACK_PATH}/update`: {
        const updateID = randomUUID();
        const info = { result: "not-started", environment: body.metadata?.environment };
        this.#createdUpdates.set(updateID, { updateID, info });
        return [200, { updateID }];
      }
    }
    const [, id = "", action = "start"] = /\/update\/([^/]+)(?:\/(.*))?$/.exec(route) ?? [];
    const update = this.#createdUpdates.get(id);
    return update ? this.#changeUpdate(update, action, body) : buildError(404, "Not Found");
  }

  #changeUpdate(update: Update, action: string, { status = "failed", deployment }: RequestBody): Reply {
    if (action === "start") {
      if (this.updates.at(-1)?.info.result === "in-progress")
        return buildError(409, "Conflict: Another update is currently in progress.");
      update.info.result = "in-progress";
      return [200, { version: this.updates.push(update), token: CLOUD_TOKEN }];
    }
    if (update.info.result !== "in-progress") return buildError(409, "Conflict: The update has ended.");
    if (action === "checkpoint") this.#deployment = deployment;
    if (action === "cancel" || action === "complete") update.info.result = status;
    return [200, { token: CLOUD_TOKEN }];
  }
}

function buildError(code: number, message: string): Reply {
  return [code, { code, message }];
}
