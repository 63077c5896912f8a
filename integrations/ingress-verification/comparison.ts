// Compares the responses of the two controllers to one request. Each side has one response for each attempt.
import {
  type AspectValue,
  HEADER_ASPECTS,
  isProxyPage,
  mayBeProxyPage,
  normalizeUrlToken,
  readCertificate,
  readContent,
  readContentType,
  ROUTING_ASPECTS,
} from "./aspects.ts";
import { type ControllerResponse, hasFailed } from "./client.ts";
import type { Pair } from "./endpoints.ts";
import type { RequestGroup, VerificationRequest } from "./requests.ts";

export interface Mismatch extends Pair<string> {
  aspect: string;
}

type Responses = Pair<ControllerResponse[]>;

/** Occurs in each value, so that a value whose other tokens all vary still differs from a missing value. */
const PRESENCE_TOKEN = " ";

export function compareResponses(
  group: Pick<RequestGroup, "host" | "isProtected">,
  request: Pick<VerificationRequest, "kind" | "scheme" | "method">,
  responses: Responses,
): Mismatch[] {
  const mismatches = compareCertificates(responses);
  const getOutcome = ({ status }: ControllerResponse): number =>
    // Rejecting an unusual spelling as malformed protects the route as well as denying it does.
    request.kind === "encoded" && status === 400 && responses.old.every(isDenied)
      ? (responses.old[0]?.status ?? 0)
      : status;
  const shared = responses.old.find(
    (old) =>
      isConclusive(old) && responses.new.some((other) => isConclusive(other) && getOutcome(other) === old.status),
  );
  const statusAspect = findStatusAspect(group, responses, shared !== undefined);
  if (statusAspect) {
    const describe = (list: ControllerResponse[]): string =>
      [...new Set(list.map(({ status, error }) => error ?? status))].join(" or ");
    return [{ aspect: statusAspect, old: describe(responses.old), new: describe(responses.new) }, ...mismatches];
  }

  const selectShared = (list: ControllerResponse[]): ControllerResponse[] =>
    list.filter(({ status, error }) => status === shared?.status && !error);
  const comparable = { old: selectShared(responses.old), new: selectShared(responses.new) };
  const normalizeToken = request.kind === "encoded" ? normalizeUrlToken : undefined;
  for (const [aspect, readAspect] of Object.entries(selectAspects(request.method, comparable))) {
    const readValues = (list: ControllerResponse[]): (AspectValue | undefined)[] =>
      list.map((response) => readAspect(response, `${request.scheme}://${group.host}`));
    mismatches.push(...compareValues(aspect, readValues(comparable.old), readValues(comparable.new), normalizeToken));
  }
  return mismatches;
}

function isConclusive(response: ControllerResponse): boolean {
  return !hasFailed(response) && response.status !== 429;
}

function isDenied({ status }: ControllerResponse): boolean {
  return status === 401 || status === 403;
}

function findStatusAspect(
  { isProtected }: Pick<RequestGroup, "isProtected">,
  responses: Responses,
  hasSharedStatus: boolean,
): "exposed" | "status" | "unverified" | undefined {
  const conclusive = responses.old.filter(isConclusive);
  if (conclusive.length === 0) return "unverified";
  const isServed = responses.new.some(({ status }) => status >= 200 && status < 300);
  // One served response is enough: a canary or a replica may lack the protection.
  if (isServed && conclusive.every(isDenied)) return "exposed";
  if (hasSharedStatus) return undefined;
  const isBlocked = ({ status }: ControllerResponse): boolean =>
    status === 0 || (status >= (isProtected ? 300 : 400) && status < 500);
  return isServed && conclusive.every(isBlocked) ? "exposed" : "status";
}

/** A certificate for another host is the old controller's placeholder, which no client accepts. */
function compareCertificates(responses: Responses): Mismatch[] {
  if (!responses.old.some(({ certificate }) => certificate?.matchesHost)) return [];
  const readValues = (list: ControllerResponse[]): AspectValue[] => list.flatMap((item) => readCertificate(item) ?? []);
  return compareValues("certificate", readValues(responses.old), readValues(responses.new));
}

function selectAspects(method: string, responses: Responses): typeof ROUTING_ASPECTS {
  const [first] = responses.old;
  if (!first || responses.new.length === 0) return {};
  if (responses.old.every(isProxyPage) && responses.new.every(mayBeProxyPage)) return ROUTING_ASPECTS;
  // Without a body, a proxy's redirect cannot be distinguished from an application's.
  if (method === "HEAD") return ROUTING_ASPECTS;
  const isRedirect = first.status >= 300 && first.status < 400;
  // A stream has no content to compare, and equal bodies need no tokens.
  const isContentSettled = responses.old.some(
    ({ body }) => !body || responses.new.some((other) => other.body?.equals(body)),
  );
  const contentAspects = { ...(isContentSettled ? {} : { content: readContent }), "content-type": readContentType };
  return { ...ROUTING_ASPECTS, ...HEADER_ASPECTS, ...(isRedirect ? {} : contentAspects) };
}

/**
 * The values differ if a token is in every old value and in no new value. The converse is a difference only if the old
 * values do not vary, because a token of a varying value may be new in each response.
 */
function compareValues(
  aspect: string,
  oldValues: (AspectValue | undefined)[],
  newValues: (AspectValue | undefined)[],
  normalizeToken?: (token: string) => string,
): Mismatch[] {
  if (newValues.length === 0 || [...oldValues, ...newValues].every((value) => !value)) return [];
  const summarize = (values: (AspectValue | undefined)[]): { always: Set<string>; ever: Set<string> } => {
    const sets = values.map(
      (value) =>
        new Set(value && [PRESENCE_TOKEN, ...(normalizeToken ? value.tokens.map(normalizeToken) : value.tokens)]),
    );
    return { always: sets.reduce((a, b) => a.intersection(b)), ever: sets.reduce((a, b) => a.union(b)) };
  };
  const [oldTokens, newTokens] = [summarize(oldValues), summarize(newValues)];
  const isOldConstant = oldTokens.always.size === oldTokens.ever.size;
  if (oldTokens.always.isSubsetOf(newTokens.ever) && (!isOldConstant || newTokens.always.isSubsetOf(oldTokens.ever)))
    return [];
  const missingText = aspect === "content" ? "an incomplete body" : "none";
  const [oldText, newText] = [oldValues[0]?.text ?? missingText, newValues[0]?.text ?? missingText];
  return [{ aspect, old: oldText, new: oldText === newText ? `${newText}, with other values` : newText }];
}
