// Converts the limits on request rates, concurrent requests and body sizes.
import { createHash } from "node:crypto";
import { splitList } from "../../../ingress-nginx/annotations.ts";
import { addAddressMatch } from "./addresses.ts";
import type { RuleBuilder } from "./builder.ts";
import { addError } from "./responses.ts";

/** A frontend declares the table, because the backends of one Ingress share its limits. */
export const LIMIT_TABLE_REFERENCE = "track-sc1 var(txn.rb_limit_key) table http";
export const LIMIT_TABLE = "stick-table type string len 64 size 1m expire 1h store conn_cur,gpt(4)";

const BYTES_BY_UNIT: Record<string, number> = { k: 2 ** 10, m: 2 ** 20, g: 2 ** 30 };
/** A table stores 32 bits of a value. */
const MAX_STORED = 2 ** 32 - 1;
/** The clock of a thread may be behind that of the thread which stored the time. */
const CLOCK_SKEW_MS = 60_000;

export function parseSize(text = ""): number | undefined {
  const [, count, unit = ""] = /^(\d{1,15})([kmg]?)$/i.exec(text) ?? [];
  return count === undefined ? undefined : Math.min(Number(count) * (BYTES_BY_UNIT[unit.toLowerCase()] ?? 1), 2 ** 52);
}

/** nginx compares Content-Length with the limit as soon as it has selected the location. */
export function addContentLengthLimit(builder: RuleBuilder, maxBytes: number): void {
  // `req.hdr_val` would truncate the length to 32 bits.
  if (maxBytes > 0) addError(builder, 413, `{ req.hdr(content-length) -m int gt ${maxBytes} }`);
}

/** For a body of unknown length, HAProxy sees one buffer and the size of the chunk that it ends in. */
export function addChunkedBodyLimit(builder: RuleBuilder, maxBytes: number): void {
  if (maxBytes === 0) return;
  builder.addRequestRule("wait-for-body time 60s", "!{ req.hdr(content-length) -m found }");
  addError(builder, 413, `{ req.body_size gt ${maxBytes} }`);
}

/** nginx's leaky bucket, in thousandths of a request. Returns the actions that store the state of the bucket. */
function addLeakyBucket(
  builder: RuleBuilder,
  index: number,
  ratePerSecond: number,
  burst: number,
  status: number,
): string[] {
  const [excess, lastTime] = [`txn.rb_excess${index}`, `sc_get_gpt(${index + 1},1)`];
  const elapsed = `${lastTime},neg,add(txn.rb_now),add(${CLOCK_SKEW_MS}),and(${MAX_STORED}),sub(${CLOCK_SKEW_MS})`;
  builder.addRequestRule(`set-var(${excess}) ${elapsed},mul(${ratePerSecond}),div(1000)`);
  builder.addRequestRule(`set-var(${excess}) sc_get_gpt(${index},1),sub(${excess}),add(1000)`);
  builder.addRequestRule(`set-var(${excess}) int(0)`, `{ var(${excess}) -m int lt 0 }`);
  builder.addRequestRule(`set-var(${excess}) int(0)`, `{ ${lastTime} eq 0 }`);
  addError(builder, status, `{ var(${excess}) -m int gt ${Math.min(burst * 1000, MAX_STORED)} }`);
  return [`sc-set-gpt(${index},1) var(${excess})`, `sc-set-gpt(${index + 1},1) var(txn.rb_now)`];
}

export function addRequestLimits(builder: RuleBuilder): void {
  const { nginx, settings } = builder.context;
  const [perSecond = 0, perMinute = 0, connections = 0] = ["rps", "rpm", "connections"].map((name) =>
    Math.min(Math.max(Number(nginx[`limit-${name}`] ?? 0), 0), 1e6),
  );
  if (perSecond + perMinute + connections === 0) return;
  builder.guard = "always";
  const getStatus = (key: string): number => Number(/^[45]\d\d$/.exec(settings[key] ?? "")?.[0] ?? 503);
  const multiplier = Math.max(Number(nginx["limit-burst-multiplier"] ?? 5), 0);
  const { ingress } = builder.context;
  const zone = createHash("sha256").update(`${ingress.metadata.namespace}/${ingress.metadata.name}`).digest("hex");
  const allowList = nginx["limit-allowlist"] ?? nginx["limit-whitelist"];
  const isExempt = builder.attempt(
    "limit-allowlist",
    () => allowList && addAddressMatch(builder, "txn.rb_exempt", splitList(allowList)),
  );

  builder.withConditions(isExempt ? [`!${isExempt}`] : [], () => {
    builder.addRequestRule(`set-var-fmt(txn.rb_limit_key) ${zone.slice(0, 16)}/%[src]`);
    builder.addRequestRule(LIMIT_TABLE_REFERENCE);
    if (perSecond + perMinute > 0) builder.addRequestRule(`set-var(txn.rb_now) date(0,ms),and(${MAX_STORED})`);
    const buckets = [
      { index: 0, count: perSecond, rate: perSecond * 1000 },
      { index: 2, count: perMinute, rate: Math.floor((perMinute * 1000) / 60) },
    ].filter(({ count }) => count > 0);
    // A request that one bucket rejects counts in neither.
    const updates = buckets.flatMap(({ index, count, rate }) =>
      addLeakyBucket(builder, index, rate, count * multiplier, getStatus("limit-req-status-code")),
    );
    for (const update of updates) builder.addRequestRule(update);
    if (connections > 0) addError(builder, getStatus("limit-conn-status-code"), `{ sc1_conn_cur gt ${connections} }`);
  });
}
