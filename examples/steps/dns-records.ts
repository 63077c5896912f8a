// Keeps an address record in a DNS server's HTTP API. It needs no cluster.
import { defineStep, planChange, planError, planOutputs, planWait, z } from "pulumi-runbooks/sdk";

const schema = z.object({
  api: z.url().describe("The base URL of the API."),
  token: z.string().describe("The API's bearer token."),
  host: z.hostname().describe("The name of the record."),
  address: z.ipv4().describe("The address of the record."),
});
const recordSchema = z.object({ address: z.string(), owner: z.string(), isPropagated: z.boolean() });

async function sendRequest({ api, token, host }: z.output<typeof schema>, init: RequestInit): Promise<Response> {
  const response = await fetch(`${api}/records/${host}`, { ...init, headers: { authorization: `Bearer ${token}` } });
  if (response.ok || response.status === 404) return response;
  throw new Error(`${init.method} ${response.url} returned status ${response.status}.`);
}

/** An owner is `ENTRY in PROJECT/STACK`. A renamed entry of the same stack adopts the record. */
const getStack = (owner: string): string | undefined => owner.split(" in ").at(-1);

export default defineStep({
  name: "dnsRecords",
  schema,
  isStandalone: true,
  secretKeys: ["token"],
  async observe(args, _cluster, { signal }) {
    const response = await sendRequest(args, { method: "GET", signal });
    return response.ok ? recordSchema.parse(await response.json()) : undefined;
  },
  plan({ host, address }, record, { owner }) {
    const object = `DNS record ${host}`;
    if (record && getStack(record.owner) !== getStack(owner))
      return planError("dns/foreign-record", `${object} belongs to ${record.owner}.`, "Choose another host.");
    if (record?.address === address && record.owner === owner)
      return record.isPropagated ? planOutputs({ host }) : planWait(object, "propagating", { pollIntervalMs: 200 });
    const change = { method: "PUT", body: { address, owner } };
    const reason = `${record?.address ?? "no address"} → ${address}`;
    return planChange({ verb: record ? "patch" : "create", object, reason, change });
  },
  undo({ host }, record, { owner }) {
    if (record?.owner !== owner) return [];
    const change = { method: "DELETE", body: undefined };
    return planChange({ verb: "delete", object: `DNS record ${host}`, reason: "the entry is removed", change });
  },
  apply: ({ method, body }, signal, args) => sendRequest(args, { method, body: JSON.stringify(body), signal }),
  getSubject: ({ api, host }) => `${api}/records/${host}`,
});
