// Writes the record of one run. The names are fixed, so the count is bounded without the permission to delete.
import { ApiError } from "../../kubernetes/api-error.ts";
import type { Client } from "../../kubernetes/client.ts";
import { CONFIG_MAP, type DataObject } from "../../kubernetes/kinds.ts";
import { buildCreateRequest, buildPatchRequest, getObjectRef, type KubeObject } from "../../kubernetes/objects.ts";
import { encodeRecord } from "../records.ts";
import {
  buildHistoryQuery,
  decodeRunRecord,
  HISTORY_LABELS,
  HISTORY_PREFIX,
  MAX_RUN_COUNT,
  type RunRecord,
} from "./record.ts";

/** The value is `SEQUENCE/ID`. The sequence number orders the runs without relying on clocks. */
const RUN_ANNOTATION = "pulumi-runbooks/run";
const MAX_CONFLICT_COUNT = 5;

interface Claim {
  name: string;
  sequence: number;
  object?: KubeObject;
}

export class HistorySlot {
  readonly #client: Client;
  readonly #runId: string;
  #claim: Claim | undefined;

  constructor(client: Client, runId: string) {
    this.#client = client;
    this.#runId = runId;
  }

  /** Selects the slot. Returns the record that another process of the same run has stored in it, if any. */
  async open(signal: AbortSignal): Promise<RunRecord | undefined> {
    const { object } = (this.#claim = await this.#selectSlot(signal));
    if (!object || parseRunAnnotation(object).runId !== this.#runId) return undefined;
    return decodeRunRecord(await this.#client.get<DataObject>(getObjectRef(object), signal));
  }

  /** Each write is conditional, so concurrent runs never overwrite each other. */
  async write(record: RunRecord, signal: AbortSignal): Promise<void> {
    for (let conflictCount = 0; ; conflictCount++) {
      const claim = this.#claim ?? (await this.#selectSlot(signal));
      const annotations = { [RUN_ANNOTATION]: `${claim.sequence}/${this.#runId}` };
      const fields = { metadata: { labels: HISTORY_LABELS, annotations }, data: { record: encodeRecord(record) } };
      const ref = { ...CONFIG_MAP, namespace: this.#client.stateNamespace, name: claim.name };
      const request = claim.object ? buildPatchRequest(claim.object, fields) : buildCreateRequest(ref, fields);
      this.#claim = undefined;
      try {
        this.#claim = { ...claim, object: await this.#client.write(request, { signal }) };
        return;
      } catch (error) {
        if (!(error instanceof ApiError && error.isStale) || conflictCount >= MAX_CONFLICT_COUNT) throw error;
      }
    }
  }

  /** The slot of this run, or else a free slot, or else the slot of the oldest run. */
  async #selectSlot(signal: AbortSignal): Promise<Claim> {
    const query = { ...buildHistoryQuery(this.#client.stateNamespace), isMetadataOnly: true };
    const { items } = await this.#client.list(query, signal);
    const objectsByName = new Map(items.map((object) => [object.metadata.name, object]));
    const slots = Array.from({ length: MAX_RUN_COUNT }, (_, index) => {
      const name = `${HISTORY_PREFIX}${index}`;
      const object = objectsByName.get(name);
      return { name, object, ...parseRunAnnotation(object) };
    });
    const oldest = slots.reduce((first, second) => (second.sequence < first.sequence ? second : first));
    const sequence = Math.max(...slots.map((slot) => slot.sequence)) + 1;
    return slots.find(({ runId }) => runId === this.#runId) ?? { ...oldest, sequence };
  }
}

/** The sequence number is 0 for a free slot. */
export function parseRunAnnotation(object: KubeObject | undefined): { sequence: number; runId?: string } {
  const [sequence, runId] = object?.metadata.annotations?.[RUN_ANNOTATION]?.split("/") ?? [];
  return { sequence: Number(sequence) || 0, runId };
}
