// State lists the direct dependencies of each resource, so N entries after a section of M entries would store N * M
// URNs. With a barrier between them, they store N + M.
import { computeDigest } from "../reconciler/approval.ts";
import { type Predecessors, type StepResourceInfo, toPredecessors } from "./resources.ts";
import * as pulumi from "./sdk.ts";
import type { StackState } from "./stack-state.ts";

const BARRIER_TYPE = "runbooks:index:Barrier";
/** Below this count of saved dependencies, a barrier is not worth a resource that `--target` must name. */
const MIN_SAVED_DEPENDENCY_COUNT = 1000;

type EntryComponent = pulumi.Resource & { steps: StepResourceInfo[] };

/**
 * A dependency on an empty component that depends on `components`. The SDK would replace a dependency on the component
 * itself with one on its children.
 */
export class Barrier extends pulumi.DependencyResource {
  readonly predecessors: Predecessors;

  constructor(components: EntryComponent[]) {
    const predecessors = toPredecessors(components.flatMap(({ steps }) => steps));
    // The engine orders deletions only through deleted resources, so a dropped predecessor must replace the barrier.
    const name = `after-${computeDigest(predecessors.stepNames.toSorted()).slice(0, 12)}`;
    const { urn } = new pulumi.ComponentResource(BARRIER_TYPE, name, {}, { dependsOn: components });
    super("");
    Object.assign(this, { urn });
    this.predecessors = { ...predecessors, resources: [this] };
  }
}

/** The lists of predecessors that get a barrier. An unchanged stack of an earlier release gets none, and so no diff. */
export async function selectBarrierLists(
  entries: { name: string; after: string[] }[],
  state: StackState,
): Promise<Set<string[]>> {
  const lists = [...Map.groupBy(entries, ({ after }) => after)].flatMap(([after, followers]) =>
    (after.length - 1) * (followers.length - 1) >= MIN_SAVED_DEPENDENCY_COUNT ? [after] : [],
  );
  if (lists.length === 0) return new Set();
  // The preflight reports a failed read.
  const resources = await state.resources.catch(() => undefined);
  if (!resources) return new Set();
  const storedEntries = new Set((await state.steps).map(({ entry }) => entry));
  const hasBarrier = Object.values(resources).some(({ type }) => type === BARRIER_TYPE);
  return new Set(hasBarrier || entries.some(({ name }) => !storedEntries.has(name)) ? lists : []);
}
