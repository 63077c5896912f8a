import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { createInterface } from "node:readline";
import { json, text } from "node:stream/consumers";
import { setTimeout as delay } from "node:timers/promises";
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import pLimit from "p-limit";
import pRetry from "p-retry";
import { getErrorMessage } from "../lib/diagnostics.ts";
import { ApiError, ignoreNotFound, NO_RESPONSE } from "./api-error.ts";
import { getBuiltInResourceName } from "./built-in-kinds.ts";
import type { EndpointOptions } from "./credentials.ts";
import { AGGREGATED_DISCOVERY_TYPES, type DiscoveryDocument, listServedKinds, type ServedKind } from "./discovery.ts";
import type { ExecRequest, ExecResult } from "./exec.ts";
import { hasKind, LEASE } from "./kinds.ts";
import { type Connection, type Endpoint, loadKubeconfig } from "./kubeconfig.ts";
import { ListBatcher, type ListResult } from "./list-batcher.ts";
import {
  buildCreateRequest,
  getApiGroup,
  getDisplayName,
  type Kind,
  type KubeObject,
  type ObjectRef,
  type WriteRequest,
} from "./objects.ts";
import type { ObjectQuery } from "./query.ts";
import { RequestBatcher } from "./request-batcher.ts";
import { formatSelector } from "./selector.ts";

export type { ObjectQuery };

export interface AccessRequest extends ObjectQuery {
  verb: string;
  /** Overrides the resource of `kind`, for a resource that exists only in RBAC rules, such as `signers`. */
  resource?: string;
  subresource?: string;
}

export interface WatchEvent {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: KubeObject;
}

interface ApiRequest {
  /** Completes the error message "Could not …". */
  action: string;
  /** The display name of the target, for errors. */
  object?: string;
  path: string;
  method?: string;
  body?: object;
  accept?: string;
  /** The server answers with 304 and no body if the document still has this ETag. */
  etag?: string;
  acceptsGzip?: boolean;
  signal?: AbortSignal;
}

type ApiResourceList = { resources?: { name: string; kind: string; storageVersionHash?: string }[] };
type ListPage = { items: KubeObject[] | null; metadata: { resourceVersion: string; continue?: string } };

/**
 * The limit for the writes of a step, and for the lists or the dry runs of a client. A higher limit would only fill the
 * API server's queues.
 */
export const MAX_CONCURRENT_REQUESTS = 32;

/** The default state namespace. */
export const SYSTEM_NAMESPACE = "kube-system";

const METHODS = { create: "POST", update: "PUT", patch: "PATCH", delete: "DELETE" };
const PAGE_SIZE = 500;
const NOT_MODIFIED = 304;
const WATCH_TIMEOUT_SECONDS = 25;
/** The socket's idle timeout exceeds the watch timeout by this factor, so only a dead connection reaches it. */
const IDLE_TIMEOUT_FACTOR = 1.2;
const MAX_LIST_RESTARTS = 3;
const MAX_RESEND_COUNT = 2;
/** If any response is faster than this, the server is so near that compression costs more time than it saves. */
const MIN_COMPRESSION_LATENCY_MS = 15;
const MAX_LOG_BYTES = 2 ** 20;
/** The Date header has a resolution of one second, so a smaller clock offset is ignored. */
const CLOCK_TOLERANCE_MS = 2000;

/** A dynamic client: it sends single requests for objects of any kind. */
export class Client {
  /** The writes whose dry run RBAC denied to this identity. */
  readonly deniedDryRuns = new Set<string>();
  /** The namespace of the run's Lease and records. */
  readonly stateNamespace: string;
  readonly server: string;
  /** The namespace of the kubeconfig's context. */
  readonly namespace: string;
  /** The source of the credentials, for child processes. Undefined unless `connect` created the client. */
  connection: Connection | undefined;
  readonly #credentials: Endpoint;
  readonly #watchTimeoutSeconds: number;
  readonly #resourcesByApiVersion = new Map<string, Promise<ApiResourceList | undefined>>();
  readonly #openApiDocuments = new Map<string, Promise<unknown>>();
  /** The last response of aggregated discovery, by path. Each use of the whole document revalidates it. */
  readonly #discoveryDocuments = new Map<string, { etag?: string; kinds: ServedKind[] }>();
  readonly #discoveryBatcher = new RequestBatcher<string, ServedKind[]>((paths, signal) => {
    let kinds: Promise<ServedKind[]> | undefined;
    return paths.map((path) => (kinds ??= this.#discoverKinds(path, signal)));
  });
  readonly #limitLists = pLimit(MAX_CONCURRENT_REQUESTS);
  readonly #limitDryRuns = pLimit(MAX_CONCURRENT_REQUESTS);
  readonly #listBatcher = new ListBatcher((query, ...options) => {
    const sendList = (): Promise<ListResult> => this.#sendList(query, ...options);
    // The renewal of the run's Lease lists Leases, and must not time out in a queue of thousands of lists.
    return hasKind(query, LEASE) && query.namespace === undefined ? sendList() : this.#limitLists(sendList);
  });
  #hasReachedServer = false;
  #minLatencyMs = Infinity;
  #clockOffsetMs = 0;
  #userAgent = "pulumi-runbooks";

  static async connect(connection: Connection, options?: EndpointOptions): Promise<Client> {
    const client = new Client(
      await loadKubeconfig(connection, options),
      WATCH_TIMEOUT_SECONDS,
      connection.stateNamespace,
    );
    client.connection = connection;
    return client;
  }

  constructor(endpoint: Endpoint, watchTimeoutSeconds = WATCH_TIMEOUT_SECONDS, stateNamespace = SYSTEM_NAMESPACE) {
    this.stateNamespace = stateNamespace;
    this.server = endpoint.server;
    this.namespace = endpoint.namespace ?? "default";
    this.#credentials = endpoint;
    this.#watchTimeoutSeconds = watchTimeoutSeconds;
  }

  /** A client with the same credentials, which starts with this client's discovery results and clock offset. */
  withUserAgent(userAgent: string): Client {
    const client = new Client(this.#credentials, this.#watchTimeoutSeconds, this.stateNamespace);
    client.#userAgent = userAgent;
    client.#hasReachedServer = this.#hasReachedServer;
    client.#clockOffsetMs = this.#clockOffsetMs;
    for (const entry of this.#resourcesByApiVersion) client.#resourcesByApiVersion.set(...entry);
    return client;
  }

  /** The current time by the API server's clock, for comparisons with the timestamps of objects. */
  now(): number {
    return Date.now() + this.#clockOffsetMs;
  }

  async get<T extends KubeObject>(ref: ObjectRef, signal?: AbortSignal): Promise<T | undefined> {
    const collectionPath = await this.#findCollectionPath(ref, signal);
    if (collectionPath === undefined) return undefined;
    const object = getDisplayName(ref);
    const path = `${collectionPath}/${encodeURIComponent(ref.name)}`;
    return this.#requestWithRetries<T>({ action: `read ${object}`, object, path, signal }).catch(ignoreNotFound);
  }

  /**
   * For a kind that the cluster does not serve, the result has no items and no `resourceVersion`. Concurrent lists can
   * share their objects, so a caller must not mutate them.
   */
  list<T extends KubeObject>(query: ObjectQuery, signal?: AbortSignal): Promise<ListResult<T>> {
    return this.#listBatcher.list(query, signal) as Promise<ListResult<T>>;
  }

  async #sendList(query: ObjectQuery, signal: AbortSignal, maxCount = Infinity): Promise<ListResult> {
    for (let restartCount = 0; ; restartCount++) {
      const path = await this.#findCollectionPath(query, signal);
      if (path === undefined) return { items: [] };
      try {
        return await this.#listPages(path, query, signal, maxCount);
      } catch (error) {
        // 410: the continue token has expired. 404: the kind was removed after its discovery.
        if (!(error instanceof ApiError && [404, 410].includes(error.status))) throw error;
        this.#resourcesByApiVersion.delete(query.apiVersion);
        this.#discoveryDocuments.clear();
        if (restartCount < MAX_LIST_RESTARTS) continue;
        if (error.status === 404) return { items: [] };
        throw error;
      }
    }
  }

  async #listPages(path: string, query: ObjectQuery, signal: AbortSignal, maxCount: number): Promise<ListResult> {
    const items: KubeObject[] = [];
    const request = { action: `list ${query.kind} objects`, accept: getAcceptHeader(query, "List"), signal };
    let page: ListPage | undefined;
    do {
      const limit = String(Math.min(PAGE_SIZE, maxCount - items.length));
      const search = buildSearchParams(query, { limit, continue: page?.metadata.continue ?? "" });
      page = await this.#requestWithRetries<ListPage>({ ...request, path: `${path}?${search}` });
      for (const item of page.items ?? []) items.push(normalizeObject(item, query));
    } while (page.metadata.continue && items.length < maxCount);
    return { items, resourceVersion: page.metadata.resourceVersion, isTruncated: Boolean(page.metadata.continue) };
  }

  async *watch(query: ObjectQuery, resourceVersion: string, signal: AbortSignal): AsyncGenerator<WatchEvent> {
    const action = `watch ${query.kind} objects`;
    const timeoutSeconds = String(this.#watchTimeoutSeconds);
    const parameters = { watch: "true", resourceVersion, allowWatchBookmarks: "true", timeoutSeconds };
    const path = `${await this.#getCollectionPath(action, query, signal)}?${buildSearchParams(query, parameters)}`;
    const response = await this.#send({ action, path, accept: getAcceptHeader(query), signal });
    try {
      for await (const line of createInterface({ input: response })) {
        const event = JSON.parse(line) as WatchEvent | { type: "ERROR"; object: { code: number; message: string } };
        if (event.type === "ERROR") throw new ApiError(action, event.object.code, event.object.message);
        yield { ...event, object: normalizeObject(event.object, query) };
      }
    } finally {
      response.destroy();
    }
  }

  /** Only a dry run is retried. After a lost response, only a new read can show whether a write took effect. */
  async write<T = KubeObject>(
    { verb, ref, subresource, body, isStrict }: WriteRequest,
    { dryRun, signal }: { dryRun?: boolean; signal?: AbortSignal } = {},
  ): Promise<T> {
    const object = getDisplayName(ref);
    const action = `${verb} ${object}`;
    let path = await this.#getCollectionPath(action, ref, signal);
    if (verb !== "create" || subresource) path += `/${encodeURIComponent(ref.name)}`;
    if (subresource) path += `/${subresource}`;
    const queryParameters = `${dryRun ? "&dryRun=All" : ""}${isStrict ? "&fieldValidation=Strict" : ""}`;
    // A DELETE request with a body reads its options only from the body.
    if (verb === "delete") body = { ...body, ...(dryRun && { dryRun: ["All"] }) };
    else path += `?fieldManager=pulumi-runbooks${queryParameters}`;
    const request = { action, object, method: METHODS[verb], path, body, signal };
    return dryRun ? this.#limitDryRuns(() => this.#requestWithRetries<T>(request)) : this.#request<T>(request);
  }

  /** The last `lineCount` lines of the log of `container`. */
  async readLog(pod: ObjectRef, container: string, lineCount: number, signal?: AbortSignal): Promise<string> {
    const object = getDisplayName(pod);
    const search = new URLSearchParams({ container, tailLines: String(lineCount), limitBytes: String(MAX_LOG_BYTES) });
    const request = { action: `read the log of ${object}`, object, path: `${getPodPath(pod)}/log?${search}`, signal };
    return text(await this.#send(request)).catch((error: unknown) => throwNoResponse(request, error));
  }

  /** Runs a command in `pod`. An ApiError means that the command has not started. */
  async exec(pod: ObjectRef, request: ExecRequest, signal: AbortSignal): Promise<ExecResult> {
    const { execOverWebSocket } = await import("./exec.ts");
    const send = async (): Promise<ExecResult> => {
      const options = await this.#credentials.getRequestOptions(signal);
      return execOverWebSocket(`${this.server}${getPodPath(pod)}/exec`, options, getDisplayName(pod), request, signal);
    };
    const sentAt = performance.now();
    return send().catch((error: unknown) => {
      if (error instanceof ApiError && error.status === 401 && this.#credentials.invalidate(sentAt)) return send();
      throw error;
    });
  }

  /** Every kind that the cluster serves, in the server's order of preference. */
  async listKinds(signal?: AbortSignal): Promise<ServedKind[]> {
    return (await Promise.all(["/api", "/apis"].map((path) => this.#discoveryBatcher.read(path, path, signal)))).flat();
  }

  #discoverKinds(path: string, signal: AbortSignal): Promise<ServedKind[]> {
    const cached = this.#discoveryDocuments.get(path);
    const request = { action: "list the kinds", accept: AGGREGATED_DISCOVERY_TYPES, path, etag: cached?.etag, signal };
    return retryRequest(async () => {
      const response = await this.#send(request);
      if (cached && response.statusCode === NOT_MODIFIED) {
        response.resume();
        return cached.kinds;
      }
      const kinds = listServedKinds(await readJson<DiscoveryDocument>(request, response));
      this.#discoveryDocuments.set(path, { etag: response.headers.etag, kinds });
      return kinds;
    }, signal);
  }

  /** The OpenAPI v3 document of `apiVersion`, if it exists. It is cached, because it can have several megabytes. */
  getOpenApiDocument(apiVersion: string, isRefresh = false): Promise<unknown> {
    const path = `/openapi/v3${getApiPath(apiVersion)}`;
    if (isRefresh) this.#openApiDocuments.delete(path);
    return this.#openApiDocuments.getOrInsertComputed(path, () =>
      this.#requestWithRetries({ action: `read ${path}`, path, accept: "application/json" })
        .catch(ignoreNotFound)
        .catch((error: unknown) => {
          this.#openApiDocuments.delete(path);
          throw error;
        }),
    );
  }

  /** Identifies the version in which the API server now stores objects of the kind. It is never cached. */
  async getStorageVersionHash({ apiVersion, kind }: Kind, signal?: AbortSignal): Promise<string | undefined> {
    const request = { action: `discover ${apiVersion}`, path: getApiPath(apiVersion), signal };
    const list = await this.#requestWithRetries<ApiResourceList>(request).catch(ignoreNotFound);
    return list?.resources?.find((item) => item.kind === kind && !item.name.includes("/"))?.storageVersionHash;
  }

  async isServed(kind: Kind): Promise<boolean> {
    return (await this.#discoverResourceName(kind)) !== undefined;
  }

  async isAllowed(access: AccessRequest): Promise<boolean> {
    const resource = access.resource ?? (await this.#findResourceName(access));
    if (resource === undefined) return true;
    const { verb, subresource, namespace, name } = access;
    const review = buildCreateRequest(
      { apiVersion: "authorization.k8s.io/v1", kind: "SelfSubjectAccessReview", name: "" },
      { spec: { resourceAttributes: { verb, group: getApiGroup(access), resource, subresource, namespace, name } } },
    );
    // A review stores nothing. The dry run also keeps it from appearing as a write in the audit log.
    return (await this.write<{ status: { allowed: boolean } }>(review, { dryRun: true })).status.allowed;
  }

  async #findResourceName(target: Kind, signal?: AbortSignal): Promise<string | undefined> {
    const findDiscoveredKind = (): ServedKind | undefined =>
      this.#discoveryDocuments.get("/apis")?.kinds.find((served) => hasKind(served, target));
    return (
      getBuiltInResourceName(target) ?? findDiscoveredKind()?.resource ?? this.#discoverResourceName(target, signal)
    );
  }

  async #discoverResourceName({ apiVersion, kind }: Kind, signal?: AbortSignal): Promise<string | undefined> {
    const isShared = this.#resourcesByApiVersion.has(apiVersion);
    const request = { action: `reach ${this.server}`, path: getApiPath(apiVersion), signal };
    const discovery = this.#resourcesByApiVersion.getOrInsertComputed(apiVersion, () =>
      this.#requestWithRetries<ApiResourceList>(request).catch(ignoreNotFound),
    );
    let name: string | undefined;
    try {
      name = (await discovery)?.resources?.find((item) => item.kind === kind && !item.name.includes("/"))?.name;
      return name;
    } catch (error) {
      if (error instanceof ApiError || !isShared || signal?.aborted) throw error;
    } finally {
      // A miss is not cached, because the kind may be installed at any time.
      if (name === undefined) this.#resourcesByApiVersion.delete(apiVersion);
    }
    // The caller that started the shared request has aborted it.
    return this.#discoverResourceName({ apiVersion, kind }, signal);
  }

  async #findCollectionPath(query: ObjectQuery, signal?: AbortSignal): Promise<string | undefined> {
    const resource = await this.#findResourceName(query, signal);
    const namespace = query.namespace ? `/namespaces/${encodeURIComponent(query.namespace)}` : "";
    return resource && `${getApiPath(query.apiVersion)}${namespace}/${resource}`;
  }

  async #getCollectionPath(action: string, query: ObjectQuery, signal?: AbortSignal): Promise<string> {
    const path = await this.#findCollectionPath(query, signal);
    if (path === undefined) throw new ApiError(action, 404, `the cluster does not serve ${query.kind}`);
    return path;
  }

  #requestWithRetries<T>(request: ApiRequest): Promise<T> {
    return retryRequest(() => this.#request<T>(request), request.signal);
  }

  async #request<T>(request: ApiRequest): Promise<T> {
    const acceptsGzip = this.#minLatencyMs > MIN_COMPRESSION_LATENCY_MS;
    return readJson(request, await this.#send({ ...request, acceptsGzip }));
  }

  /** Returns a successful response with its body unread, or throws an ApiError. */
  async #send(request: ApiRequest, mayReauthenticate = true): Promise<IncomingMessage> {
    const sentAt = performance.now();
    // Until a request has been authenticated, a failure concerns the connection and not the request's target.
    const connecting = this.#hasReachedServer
      ? request
      : { ...request, action: `reach ${this.server}`, object: undefined };
    const response = await this.#sendHttpRequest(request).catch((error: unknown) => throwNoResponse(connecting, error));
    const { statusCode: status = NO_RESPONSE, headers } = response;
    this.#minLatencyMs = Math.min(this.#minLatencyMs, performance.now() - sentAt);
    const offsetMs = Date.parse(headers.date ?? "") - Date.now();
    this.#clockOffsetMs = Math.abs(offsetMs) > CLOCK_TOLERANCE_MS ? offsetMs : 0;
    this.#hasReachedServer ||= status !== 401;
    if ((status >= 200 && status < 300) || (status === NOT_MODIFIED && request.etag)) return response;
    const reason = await readErrorMessage(response).catch((error: unknown) => throwNoResponse(request, error));
    // The server does not process an unauthenticated request, so even a write may be sent again.
    if (status === 401 && mayReauthenticate && this.#credentials.invalidate(sentAt)) return this.#send(request, false);
    const retryAfterMs = (Number(headers["retry-after"]) || 0) * 1000;
    const { action, object } = status === 401 ? connecting : request;
    throw new ApiError(action, status, reason || `status ${status}`, retryAfterMs, object);
  }

  async #sendHttpRequest({
    path,
    method = "GET",
    body,
    accept,
    etag,
    acceptsGzip,
    signal,
  }: ApiRequest): Promise<IncomingMessage> {
    const options = await this.#credentials.getRequestOptions(signal);
    // With a string, Node would encode the headers as UTF-8 a second time.
    const payload = Buffer.from(body ? JSON.stringify(body) : "");
    const headers = {
      ...(acceptsGzip && { "accept-encoding": "gzip" }),
      ...options.headers,
      accept: accept ?? "application/json, */*",
      ...(etag && { "if-none-match": etag }),
      "user-agent": this.#userAgent,
      "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
      "content-length": payload.length,
    };
    const timeout = this.#watchTimeoutSeconds * 1000 * IDLE_TIMEOUT_FACTOR;
    const transport = /^http:/i.test(this.server) ? http : https;
    const { promise, resolve, reject } = Promise.withResolvers<IncomingMessage>();
    const sendRequest = (resendCount: number): void => {
      const request = transport.request(this.server + path, { ...options, method, headers, signal, timeout }, resolve);
      request.on("timeout", () => request.destroy(new Error("the API server stopped responding")));
      let hasSocket = false;
      request.once("socket", () => (hasSocket = true));
      request.on("error", (error: NodeJS.ErrnoException) => {
        // Node has rejected a spare connection before sending a byte, so even a write may be sent again.
        if (!hasSocket && error.code === "ECONNRESET" && resendCount < MAX_RESEND_COUNT) sendRequest(resendCount + 1);
        else reject(error);
      });
      request.end(payload);
    };
    sendRequest(0);
    return promise;
  }
}

/** Retries for about 1.5 s. The caller handles a longer outage, within its own timeout. */
function retryRequest<T>(send: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  const shouldRetry = ({ error }: { error: Error }): false | Promise<boolean> =>
    error instanceof ApiError &&
    error.isServerUnavailable &&
    error.status !== 410 &&
    delay(error.retryAfterMs, true, { signal });
  return pRetry(send, { retries: 4, minTimeout: 100, signal, shouldRetry });
}

function decodeBody(response: IncomingMessage): Readable {
  // An error also destroys the returned stream, whose reader reports it.
  return response.headers["content-encoding"] === "gzip" ? pipeline(response, createGunzip(), () => {}) : response;
}

function readJson<T>(request: ApiRequest, response: IncomingMessage): Promise<T> {
  return json(decodeBody(response)).catch((error: unknown) => throwNoResponse(request, error)) as Promise<T>;
}

function getPodPath({ namespace = "", name }: ObjectRef): string {
  return `/api/v1/namespaces/${encodeURIComponent(namespace)}/pods/${encodeURIComponent(name)}`;
}

function getApiPath(apiVersion: string): string {
  return apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
}

/** Removes the fields in `omit`, and sets `apiVersion` and `kind`, which the items of a list do not have. */
function normalizeObject(object: KubeObject, { apiVersion, kind, omit = [] }: ObjectQuery): KubeObject {
  for (const path of omit) {
    const [outer = "", inner] = path.split(".");
    const parent = (inner ? object[outer as keyof KubeObject] : object) as Record<string, unknown> | undefined;
    // `delete` would make V8 switch the object to a larger representation.
    if (parent?.[inner ?? outer] !== undefined) parent[inner ?? outer] = undefined;
  }
  return Object.assign(object, { apiVersion, kind });
}

function getAcceptHeader({ isMetadataOnly }: ObjectQuery, kindSuffix = ""): string | undefined {
  if (!isMetadataOnly) return undefined;
  return `application/json;as=PartialObjectMetadata${kindSuffix};g=meta.k8s.io;v=v1, application/json`;
}

function buildSearchParams(query: ObjectQuery, extra: Record<string, string>): string {
  const { name, labels = {}, selector, fields } = query;
  const labelSelector = formatSelector(labels, selector);
  const fieldSelector = Object.entries({ ...fields, ...(name && { "metadata.name": name }) })
    .map(([path, value]) => `${path}=${value.replace(/[\\,=]/g, "\\$&")}`)
    .join();
  const parameters = Object.entries({ labelSelector, fieldSelector, ...extra });
  return new URLSearchParams(parameters.filter(([, value]) => value)).toString();
}

async function readErrorMessage(response: IncomingMessage): Promise<string> {
  const isStatusObject = response.headers["content-type"] === "application/json";
  const body = decodeBody(response);
  return isStatusObject ? ((await json(body)) as { message: string }).message : text(body);
}

function throwNoResponse({ action, object, signal }: ApiRequest, error: unknown): never {
  signal?.throwIfAborted();
  throw new ApiError(action, NO_RESPONSE, getErrorMessage(error), 0, object);
}
