// Sends the same requests to two ingress controllers, and reports how their responses differ.
import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import pLimit from "p-limit";
import type { Ingress } from "../../kubernetes/kinds.ts";
import { getNamespacedName } from "../../kubernetes/objects.ts";
import { createWarning, type Diagnostic, throwError } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { getNginxAnnotations } from "../ingress-nginx/annotations.ts";
import type { ControllerAddress } from "./address.ts";
import { isProxyPage } from "./aspects.ts";
import { type ClientOptions, ControllerClient, type ControllerResponse, type HostSession } from "./client.ts";
import { compareResponses, type Mismatch } from "./comparison.ts";
import { CONTROLLER_SUBJECT, type Difference } from "./differences.ts";
import { type Pair, resolveEndpoints, type Side, throwUnreachable } from "./endpoints.ts";
import { deriveRequests, type RequestGroup, type VerificationRequest } from "./requests.ts";

export interface VerificationResult {
  /** Sorted by name. */
  differences: Difference[];
  /** Describe what was not compared. */
  warnings: Diagnostic[];
  /** The total for both controllers. */
  requestCount: number;
}

interface Run {
  clients: Pair<ControllerClient>;
  differences: Map<string, Difference>;
  /** The old controller's responses to the declared paths, without their bodies, by subject. */
  outcomes: Map<string, ("served" | "redirected" | "unserved")[]>;
  /** The subjects for which the old controller answered a declared path with 403. */
  forbiddenSubjects: Set<string>;
  /** The controller that stopped responding, which ended the run. */
  failedSide?: Side;
  signal?: AbortSignal;
}

const SIDES: Side[] = ["old", "new"];
const ALLOW_LIST_ANNOTATION = /^(allow|white)list-source-range$/;
const MAX_CONCURRENT_GROUPS = 32;
/** A mismatch is a difference once it has persisted for this many attempts. Random responses need more attempts. */
const ATTEMPT_COUNTS = { timeout: 2, constant: 3, random: 8 };
const MAX_THROTTLED_ATTEMPTS = 2;
const MAX_RETRY_AFTER_MS = 10_000;

/** A difference in these aspects is named after its URL. A header normally differs for all URLs of an Ingress. */
const URL_ASPECTS = ["exposed", "status", "unverified", "redirect", "content"];

/** Throws a RunbookError if the controllers cannot be compared at all. */
export async function verifyIngresses(
  ingresses: Ingress[],
  addresses: Pair<ControllerAddress>,
  options: ClientOptions,
): Promise<VerificationResult> {
  const { endpoints, warnings, differences: portDifferences } = await resolveEndpoints(addresses, options);
  const { groups, differences: inputDifferences } = deriveRequests(ingresses, [...endpoints.keys()]);
  const signal = options.signal && AbortSignal.any([options.signal]);
  if (signal) setMaxListeners(0, signal);
  const createClient = (side: Side): ControllerClient =>
    new ControllerClient(new Map(endpoints.entries().map(([scheme, pair]) => [scheme, pair[side]])), {
      ...options,
      signal,
    });
  const clients = { old: createClient("old"), new: createClient("new") };
  const differences = new Map([...portDifferences, ...inputDifferences].map((item) => [item.name, item]));
  const run: Run = { clients, differences, outcomes: new Map(), forbiddenSubjects: new Set(), signal };
  await pLimit(MAX_CONCURRENT_GROUPS).map(groups, (group) => verifyGroup(run, group));

  for (const side of SIDES) {
    const { requestCount, responseCount, lastError } = clients[side];
    if (requestCount > 0 && responseCount === 0) throwUnreachable(side, `no request got a response (${lastError})`);
  }
  if (run.failedSide) {
    const name = `${CONTROLLER_SUBJECT}:unverified`;
    const failure = `stopped responding (${clients[run.failedSide].lastError})`;
    differences.set(name, { name, request: "the remaining requests", old: "-", new: "-", [run.failedSide]: failure });
  }
  return {
    differences: [...differences.values()].toSorted((a, b) => (a.name < b.name ? -1 : 1)),
    warnings: [...warnings, ...checkCoverage(run), ...checkAllowLists(ingresses, run)],
    requestCount: clients.old.requestCount + clients.new.requestCount,
  };
}

/** Two controllers that both answer 404 or 503 are equal, but that shows nothing about the route. */
function checkCoverage({ outcomes, differences }: Run): Diagnostic[] {
  const unserved = [...outcomes].filter(([, list]) => list.includes("unserved") && !list.includes("served"));
  if (unserved.length === 0) return [];
  const subjects = formatList(unserved.map(([subject]) => subject).toSorted());
  const message = `The old controller answers the paths of ${subjects} with its own error page, so no backend was compared.`;
  const hint = "Check that the old address serves these Ingresses, and that their Services have endpoints.";
  if (unserved.length === outcomes.size && differences.size === 0) throwError("ingress/not-compared", message, hint);
  return [createWarning("ingress/not-compared", message, hint)];
}

/** From an allowed address, a controller that has lost the allow-list gives the same responses. */
function checkAllowLists(ingresses: Ingress[], { outcomes, forbiddenSubjects }: Run): Diagnostic[] {
  const subjects = ingresses
    .filter((ingress) => Object.keys(getNginxAnnotations(ingress)).some((key) => ALLOW_LIST_ANNOTATION.test(key)))
    .map(getNamespacedName)
    .filter((subject) => outcomes.has(subject) && !forbiddenSubjects.has(subject));
  if (subjects.length === 0) return [];
  const message = `The old controller did not deny this machine, so the allow-list of ${formatList(subjects.toSorted())} was not tested.`;
  return [createWarning("ingress/not-compared", message, "Repeat the verification from an address outside the list.")];
}

/** Sends one request at a time, so that a backend gets no burst, and `limit-connections` is not exceeded. */
async function verifyGroup(run: Run, group: RequestGroup): Promise<void> {
  using oldSession = run.clients.old.openSession(group.host);
  using newSession = run.clients.new.openSession(group.host);
  const timedOutRoutes = new Set<string>();
  for (const request of group.requests) {
    run.failedSide ??= SIDES.find((side) => run.clients[side].hasFailed);
    if (run.failedSide) return;
    // The route has a difference already, and each further request would take the whole timeout.
    const routeKey = `${request.scheme} ${request.routePath}`;
    if (timedOutRoutes.has(routeKey)) continue;
    const responses = await verifyRequest(run, group, request, { old: oldSession, new: newSession });
    if (request.kind !== "declared" || request.method !== "GET") continue;
    if (SIDES.some((side) => responses[side].every(hasTimedOut))) timedOutRoutes.add(routeKey);
    if (responses.old.some(({ status }) => status === 403)) run.forbiddenSubjects.add(group.subject);
    run.outcomes.getOrInsert(group.subject, []).push(...responses.old.map(classifyOutcome));
  }
}

function hasTimedOut({ error }: ControllerResponse): boolean {
  return error === "ETIMEDOUT";
}

function classifyOutcome(response: ControllerResponse): "served" | "redirected" | "unserved" {
  const { status, error } = response;
  if (!error && !isProxyPage(response)) return "served";
  if (error || status === 400 || status === 404 || status >= 500) return "unserved";
  return status < 400 ? "redirected" : "served";
}

/** Repeats `request` until the responses match or a difference is confirmed, and records each difference. */
async function verifyRequest(
  run: Run,
  group: RequestGroup,
  request: VerificationRequest,
  sessions: Pair<HostSession>,
): Promise<Pair<ControllerResponse[]>> {
  const responses: Pair<ControllerResponse[]> = { old: [], new: [] };
  const { method, scheme, path, variant } = request;
  const url = `${scheme}://${group.host}${path}${variant ? `#${variant}` : ""}`;
  const getName = ({ aspect }: Mismatch): string => {
    if (URL_ASPECTS.includes(aspect)) return `${group.subject}:${aspect}:${url}`;
    return `${group.subject}:${aspect}${aspect === "certificate" ? `:${group.host}` : ""}`;
  };
  let mismatches: Mismatch[];
  do {
    const [oldResponse, newResponse] = await sendToBoth(run, request, sessions);
    responses.old.push(oldResponse);
    responses.new.push(newResponse);
    mismatches = compareResponses(group, request, responses).filter((item) => !run.differences.has(getName(item)));
  } while (mismatches.length > 0 && responses.old.length < getAttemptCount(group, request, responses, mismatches));

  for (const mismatch of mismatches) {
    const [name, newStatus] = [getName(mismatch), Math.min(...responses.new.map(({ status }) => status || Infinity))];
    const difference = { name, request: `${method} ${url}`, old: mismatch.old, new: mismatch.new };
    run.differences.set(name, { ...difference, newStatus: Number.isFinite(newStatus) ? newStatus : undefined });
  }
  return responses;
}

function getAttemptCount(
  { hasCanary }: RequestGroup,
  { rateLimits }: VerificationRequest,
  responses: Pair<ControllerResponse[]>,
  mismatches: Mismatch[],
): number {
  if (SIDES.some((side) => responses[side].every((response) => hasTimedOut(response) || response.status === 429)))
    return ATTEMPT_COUNTS.timeout;
  if (rateLimits.some(({ periodMs }) => periodMs > 1000) && !hasCanary) return ATTEMPT_COUNTS.constant;
  // The replicas of a backend can have different content, and either controller may select them at random.
  const mayBeRandom =
    hasCanary ||
    mismatches.some(({ aspect }) => aspect === "content") ||
    SIDES.some((side) => new Set(responses[side].map(({ status }) => status)).size > 1);
  return mayBeRandom ? ATTEMPT_COUNTS.random : ATTEMPT_COUNTS.constant;
}

/** Repeats `request` after a delay if a rate limit has rejected it. */
async function sendToBoth(
  { signal }: Run,
  request: VerificationRequest,
  sessions: Pair<HostSession>,
): Promise<[ControllerResponse, ControllerResponse]> {
  for (let retryCount = 0; ; retryCount++) {
    const pair = await Promise.all([sessions.old.sendRequest(request), sessions.new.sendRequest(request)]);
    // nginx's limits answer 503, as does a Service without endpoints on both controllers.
    const mayBeLimit = request.rateLimits.length > 0 && pair[0].status !== pair[1].status;
    const throttled = pair.find(({ status }) => status === 429 || (status === 503 && mayBeLimit));
    if (!throttled || retryCount === MAX_THROTTLED_ATTEMPTS) return pair;
    const retryAfterMs = Math.min(Number(throttled.headers["retry-after"]) * 1000 || 0, MAX_RETRY_AFTER_MS);
    const intervalsMs = request.rateLimits.map(({ count, periodMs }) => periodMs / count);
    await delay(Math.max(1000, retryAfterMs, ...intervalsMs), undefined, { signal });
  }
}
