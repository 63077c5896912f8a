// Saves and restores the keys of a running etcd, through its JSON gateway.
import assert from "node:assert";
import { LOOPBACK } from "./processes.ts";
import { encodeBase64 } from "./tls.ts";

/** Values by key, both in base64. */
export type EtcdKeys = Map<string, string>;

/** The API server maintains these keys for itself. */
const EXCLUDED_KEY = /^\/registry\/(events|masterleases|leases\/kube-system\/apiserver-)/;

/** The API server's objects. */
export async function readEtcdKeys(port: number): Promise<EtcdKeys> {
  const range = { key: encodeBase64("/registry/"), range_end: encodeBase64("/registry0") };
  const { kvs } = (await callEtcd(port, "range", range)) as { kvs: { key: string; value: string }[] };
  return new Map(kvs.filter(({ key }) => !EXCLUDED_KEY.test(atob(key))).map(({ key, value }) => [key, value]));
}

/** The API server sees each difference as an ordinary write, so it needs no restart. */
export async function restoreEtcdKeys(port: number, saved: EtcdKeys): Promise<void> {
  const current = await readEtcdKeys(port);
  for (const key of current.keys()) if (!saved.has(key)) await callEtcd(port, "deleterange", { key });
  for (const [key, value] of saved) if (current.get(key) !== value) await callEtcd(port, "put", { key, value });
}

async function callEtcd(port: number, method: string, body: object): Promise<unknown> {
  const response = await fetch(`http://${LOOPBACK}:${port}/v3/kv/${method}`, {
    method: "POST",
    body: JSON.stringify(body),
  });
  assert(response.ok, `etcd answered the ${method} request with status ${response.status}.`);
  return response.json();
}
