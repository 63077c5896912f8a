import { createError, type DiagnosticCode, RunbookError } from "../lib/diagnostics.ts";

/** The status of a request without a response. A write with this status may have taken effect. */
export const NO_RESPONSE = 0;

/** The server may quote the whole object that it rejects, and a Route contains its private key. */
const PRIVATE_KEY = /-----BEGIN [A-Z ]*PRIVATE KEY-----[^]*?(-----END [A-Z ]*PRIVATE KEY-----|$)/g;

/** A failed request. */
export class ApiError extends RunbookError {
  readonly status: number;
  /** The server's message. */
  readonly reason: string;
  readonly retryAfterMs: number;
  /** The admission webhook that denied the request, or that could not be reached. */
  readonly webhook: string | undefined;

  /** `action` completes the sentence "Could not …". `object` is the display name of the request's target. */
  constructor(action: string, status: number, serverMessage: string, retryAfterMs = 0, object?: string) {
    const reason = serverMessage.replace(PRIVATE_KEY, "[a private key]");
    const webhook = /(?:admission|calling) webhook "([^"]+)"/.exec(reason)?.[1];
    const [code, hint] = getCodeAndHint(status, webhook);
    super(createError(code, `Could not ${action}: ${reason}`, hint, object));
    this.status = status;
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
    this.webhook = webhook;
  }

  /** RBAC denied the request, as opposed to an admission controller. */
  get isRbacDenied(): boolean {
    return this.status === 403 && !this.webhook && /cannot \w+ resource/.test(this.reason);
  }

  /** The webhook that denied the request. Undefined if the API server could not reach the webhook. */
  get denyingWebhook(): string | undefined {
    return this.reason.includes("denied the request") ? this.webhook : undefined;
  }

  /** The admission policy that denied the request, as `AdmissionPolicy 'NAME'`, or `policy 'NAME'` for a mutating policy. */
  get denyingPolicy(): string | undefined {
    return /AdmissionPolicy '[^']+'|^policy (['"])[^'"]+\1(?=.* denied request: )/.exec(this.reason)?.[0];
  }

  /** Authorization or admission rejected the request, as opposed to the validation of the object's schema. */
  get isDenial(): boolean {
    return this.status === 403 || this.webhook !== undefined || this.reason.includes("AdmissionPolicy");
  }

  /** For a create request: the namespace does not exist, or is being deleted. */
  get isNamespaceUnavailable(): boolean {
    return this.status === 404 || (this.status === 403 && this.reason.includes("because it is being terminated"));
  }

  get isTransient(): boolean {
    return [NO_RESPONSE, 410, 429].includes(this.status) || this.status >= 500;
  }

  /** A transient failure of the API server itself. An unreachable webhook may be permanent, so it does not count. */
  get isServerUnavailable(): boolean {
    return this.isTransient && !this.webhook;
  }

  /** The object was modified or deleted after it was read. */
  get isStale(): boolean {
    return this.status === 404 || this.status === 409;
  }
}

function getCodeAndHint(status: number, webhook: string | undefined): [DiagnosticCode, string] {
  if (status === NO_RESPONSE) return ["api/unreachable", "Check cluster.kubeconfig and the network."];
  if (status === 401) return ["api/unauthorized", "Renew the credentials in the kubeconfig."];
  if (status === 403 && !webhook) return ["rbac/forbidden", "Grant this permission, or use another identity."];
  return ["api/request-failed", "Fix the cause that the API server reports, then run again."];
}

export function isTransientApiError(error: unknown): error is ApiError {
  return error instanceof ApiError && error.isTransient;
}

/** The exponential backoff after `failureCount` consecutive failures, or the Retry-After of `error` if that is longer. */
export function computeBackoffMs(failureCount: number, error?: ApiError): number {
  return Math.max(Math.min(25 * 2 ** failureCount, 2000), error?.retryAfterMs ?? 0);
}

/** An error handler for an optional read. The caller must not treat `undefined` as proof that no object exists. */
export const ignoreForbidden = ignoreStatus(403);
export const ignoreNotFound = ignoreStatus(404);

function ignoreStatus(status: number): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof ApiError && error.status === status)) throw error;
  };
}

/** The field paths that failed strict field validation. */
export function getUnknownFields({ reason }: ApiError): string[] {
  return [...reason.matchAll(/unknown field "([^"]+)"/g)].flatMap(([, path]) => path ?? []);
}

/** The paths below `spec` whose values failed validation. */
export function getInvalidSpecFields({ reason }: ApiError): string[] {
  return [...new Set(reason.match(/\bspec(\.\w+|\[\d+\])+(?=: )/g))];
}
