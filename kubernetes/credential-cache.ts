// Caches a short-lived credential until it expires or the API server rejects it.

/** The status of an ExecCredential. */
export interface Credential {
  token?: string;
  clientCertificateData?: string;
  clientKeyData?: string;
  expirationTimestamp?: string;
}

export type CredentialSource = (signal?: AbortSignal) => Promise<Credential>;

interface CredentialCache {
  /** Concurrent requests share one call of the source. */
  get: CredentialSource;
  /** Discards a credential that was issued before `sentAt`, a value of `performance.now()`. */
  invalidate(sentAt: number): void;
}

/** Both times are `Infinity` while the call is pending. `expiresAtEpochMs` stays so if the credential never expires. */
interface SourceCall {
  result: Promise<Credential>;
  issuedAtMonotonicMs: number;
  expiresAtEpochMs: number;
  signal?: AbortSignal;
}

export function cacheCredential(source: CredentialSource): CredentialCache {
  let cachedCall: SourceCall | undefined;

  async function get(signal?: AbortSignal): Promise<Credential> {
    if (!cachedCall || cachedCall.expiresAtEpochMs <= Date.now())
      cachedCall = { result: source(signal), issuedAtMonotonicMs: Infinity, expiresAtEpochMs: Infinity, signal };
    const call = cachedCall;
    try {
      const credential = await call.result;
      call.issuedAtMonotonicMs = Math.min(call.issuedAtMonotonicMs, performance.now());
      call.expiresAtEpochMs = Date.parse(credential.expirationTimestamp ?? "") || Infinity;
      return credential;
    } catch (error) {
      call.expiresAtEpochMs = 0;
      // The request that started the shared call was aborted, but this request was not.
      if (call.signal?.aborted && !signal?.aborted) return get(signal);
      throw error;
    }
  }

  return {
    get,
    invalidate(sentAt) {
      if (cachedCall && cachedCall.issuedAtMonotonicMs < sentAt) cachedCall = undefined;
    },
  };
}
