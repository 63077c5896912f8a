// A proxy in front of the API server that records each request, and lets a test inject faults.
import { writeFileSync } from "node:fs";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { Agent, createServer, request as httpsRequest } from "node:https";
import { buffer } from "node:stream/consumers";
import { parseJson } from "../lib/json.ts";
import { HISTORY_USER_AGENT } from "../reconciler/history/record.ts";
import type { ControlPlane, User } from "../sandbox/control-plane.ts";
import { listenOnLoopback, LOOPBACK } from "../sandbox/processes.ts";

/** The fields of a request body from which `describeWrite` derives a name. */
interface RequestBody {
  metadata?: { name?: string; finalizers?: unknown; annotations?: Record<string, unknown> };
  spec?: { syncPolicy?: { automated?: unknown }; replicas?: number; template?: unknown };
  status?: { operationState?: { phase?: string } };
  operation?: unknown;
}

interface Request {
  method: string;
  url: URL;
  headers: IncomingHttpHeaders;
  body?: RequestBody;
  isWatch: boolean;
  isWrite: boolean;
}

export interface Exchange extends Request {
  /** Equal for requests with the same effect on the same object. */
  requestName: string;
  /** `requestName`, and the number of the request among those with that name. */
  id: string;
  /** The API server's status code, after `forward`. */
  status?: number;
  clientResponse: ServerResponse;
  dropConnection: () => undefined;
  /** Sends the request to the API server, and returns the response without passing it to the client. */
  forward(): Promise<IncomingMessage | undefined>;
  respond(code: number, headers?: Record<string, string>): void;
}

export interface ApiProxy extends Disposable {
  /** Gets each exchange. The proxy then forwards the request, unless the interceptor has answered or dropped it. */
  interceptor?: (exchange: Exchange) => unknown;
  /** Replaces `interceptor` for the requests for the run history and for Events, which are not recorded. */
  historyInterceptor?: (exchange: Exchange) => unknown;
  writes: Exchange[];
  reads: Exchange[];
  kubeconfig: string;
}

/** Writes the proxy's kubeconfig to the path `kubeconfig`. */
export async function startApiProxy(
  controlPlane: ControlPlane,
  kubeconfig: string,
  user: User = "operator",
): Promise<ApiProxy> {
  const agent = new Agent({ ca: controlPlane.tls.cert, keepAlive: true });
  const proxy: ApiProxy = {
    writes: [],
    reads: [],
    kubeconfig,
    [Symbol.dispose]() {
      server.close().closeAllConnections();
      agent.destroy();
    },
  };

  const handleRequest = async (clientRequest: IncomingMessage, clientResponse: ServerResponse): Promise<void> => {
    const dropConnection = (): undefined => void clientResponse.destroy();
    const payload = await buffer(clientRequest).catch(dropConnection);
    const request = parseRequest(clientRequest, payload);
    const { method, url, headers, isWrite, isWatch } = request;
    const history = isWrite ? proxy.writes : proxy.reads;
    const requestName = isWrite ? describeWrite(request) : describeRead(request);
    let upstreamResponse: Promise<IncomingMessage | undefined> | undefined;
    const exchange: Exchange = {
      ...request,
      requestName,
      id: `${requestName} #${history.filter((earlier) => earlier.requestName === requestName).length + 1}`,
      clientResponse,
      dropConnection,
      forward: () =>
        (upstreamResponse ??= new Promise((resolve) => {
          const path = url.pathname + url.search;
          const options = { host: LOOPBACK, port: controlPlane.ports.api, method, path, headers, agent };
          const forwarded = httpsRequest(options, (response) => {
            exchange.status = response.statusCode;
            resolve(response.on("error", dropConnection));
          });
          if (isWatch) clientResponse.on("close", () => forwarded.destroy());
          forwarded.on("error", () => resolve(dropConnection())).end(payload);
        })),
      respond(code, extraHeaders = {}) {
        const status = JSON.stringify({ kind: "Status", code, message: `injected ${code}` });
        clientResponse.writeHead(code, { "content-type": "application/json", ...extraHeaders }).end(status);
      },
    };
    if (headers["user-agent"] === HISTORY_USER_AGENT) await proxy.historyInterceptor?.(exchange);
    else {
      history.push(exchange);
      await proxy.interceptor?.(exchange);
    }
    if (clientResponse.headersSent || clientResponse.destroyed) return void (await upstreamResponse)?.resume();
    const response = await exchange.forward();
    if (!response) return;
    clientResponse.writeHead(response.statusCode ?? 502, response.headers).flushHeaders();
    response.pipe(clientResponse);
  };

  const server = createServer(controlPlane.tls, (request, response) => void handleRequest(request, response));
  writeFileSync(kubeconfig, controlPlane.renderKubeconfig(user, await listenOnLoopback(server)), { mode: 0o600 });
  return proxy;
}

export function isLeaseRequest({ url }: Request): boolean {
  return url.pathname.includes("/leases");
}

function parseRequest({ method = "GET", url: path = "/", headers }: IncomingMessage, payload?: Buffer): Request {
  const url = new URL(path, "https://proxy");
  return {
    method,
    url,
    headers,
    // Undefined for protobuf, in which Go programs send built-in kinds.
    body: parseJson(String(payload)) as RequestBody | undefined,
    isWatch: url.searchParams.has("watch"),
    isWrite: method !== "GET" && !url.searchParams.has("dryRun"),
  };
}

function describeRead({ method, url, isWatch }: Request): string {
  return `${isWatch ? "WATCH" : method === "GET" ? "GET" : "DRY RUN"} ${url.pathname.split("/").at(-1)}`;
}

/** Names a write by its effect, because the order of concurrent writes differs between runs. */
function describeWrite({ method, url, body = {} }: Request): string {
  const name = body.metadata?.name;
  if (url.pathname.endsWith("/eviction")) return `POST pods/${name}/eviction`;
  const segments = url.pathname.split("/");
  if (method === "POST") return `POST ${segments.at(-1)}/${name ?? ""}`;
  return `${method === "PATCH" ? describePatch(body) : method} ${segments.slice(-2).join("/")}`;
}

function describePatch({ metadata, spec, status, operation }: RequestBody): string {
  const effects = {
    "terminate operation": status?.operationState?.phase,
    sync: operation,
    "pause auto-sync": spec?.syncPolicy?.automated === null,
    "resume auto-sync": spec?.syncPolicy?.automated,
    "scale down": spec?.replicas === 0,
    "scale up": spec?.replicas,
    restart: spec?.template,
    "remove finalizer": metadata?.finalizers,
    refresh: metadata?.annotations?.["argocd.argoproj.io/refresh"],
  };
  return Object.entries(effects).find(([, isPresent]) => isPresent)?.[0] ?? "patch";
}
