// Makes the API server store each object of a kind again. It encodes every write in the current storage version.
import pLimit from "p-limit";
import pRetry from "p-retry";
import { ApiError, isTransientApiError } from "../../kubernetes/api-error.ts";
import { type Client, MAX_CONCURRENT_REQUESTS, type ObjectQuery } from "../../kubernetes/client.ts";
import {
  getDisplayName,
  getObjectRef,
  type Kind,
  type KubeObject,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { toSingleLine } from "../../lib/text.ts";

export interface Rewrite {
  client: Client;
  kind: Kind;
  /** The UID and the generation of the CRD before the rewrite. */
  revision: string;
}

export interface RewriteResult extends Pick<Rewrite, "revision"> {
  /** Empty only if every object has been rewritten or deleted. */
  failures: string[];
}

/** A webhook that denies every write would otherwise get one request for each object. */
const MAX_FAILURE_COUNT = 100;

export function buildListQuery(kind: Kind): ObjectQuery {
  return { ...kind, isMetadataOnly: true, omit: ["metadata.managedFields", "metadata.annotations"] };
}

/** An empty patch changes no field, and so cannot overwrite a concurrent write. */
export function buildRewriteRequest(object: KubeObject): WriteRequest {
  return { verb: "patch", ref: getObjectRef(object), body: {} };
}

export async function rewriteObjects({ client, kind, revision }: Rewrite, signal: AbortSignal): Promise<RewriteResult> {
  const failures: string[] = [];
  const shouldRetry = ({ error }: { error: Error }): boolean =>
    isTransientApiError(error) || (error instanceof ApiError && error.status === 409);
  const rewriteObject = async (object: KubeObject): Promise<void> => {
    if (signal.aborted || failures.length >= MAX_FAILURE_COUNT) return;
    const write = (): Promise<unknown> => client.write(buildRewriteRequest(object), { signal });
    await pRetry(write, { retries: 5, minTimeout: 100, signal, shouldRetry }).catch((error: unknown) => {
      if (!(error instanceof ApiError)) throw error;
      // A webhook, or a server that does not serve the version, can also return 404.
      const isDeleted =
        error.status === 404 && error.reason.endsWith(`"${object.metadata.name}" not found`) && !error.webhook;
      if (!isDeleted) failures.push(`${getDisplayName(object)}: ${toSingleLine(error.reason)}`);
    });
  };
  // Unlike a cached list, this list includes every object that was stored before the storage version changed.
  const { items, resourceVersion } = await client.list(buildListQuery(kind), signal);
  if (resourceVersion === undefined) failures.push(`the cluster does not serve ${kind.kind} in ${kind.apiVersion}`);
  await pLimit(MAX_CONCURRENT_REQUESTS).map(items, rewriteObject);
  signal.throwIfAborted();
  return { revision, failures };
}
