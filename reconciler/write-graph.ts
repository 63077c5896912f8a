// The planned writes of a step and of its transitive predecessors. A list for each step would be quadratic in a chain.
import type { WriteRequest } from "../kubernetes/objects.ts";

export interface WriteGraph {
  own: WriteRequest[];
  earlier: WriteGraph[];
}

/** Each write once, after the writes of its predecessors. It does not recurse, because a chain can have any length. */
export function listWrites(graph: WriteGraph): WriteRequest[] {
  const writes: WriteRequest[] = [];
  const visited = new Set([graph]);
  const path = [{ node: graph, index: 0 }];
  for (let frame; (frame = path.at(-1));) {
    const next = frame.node.earlier[frame.index++];
    if (!next) {
      for (const write of frame.node.own) writes.push(write);
      path.pop();
    } else if (!visited.has(next)) {
      visited.add(next);
      path.push({ node: next, index: 0 });
    }
  }
  return writes;
}
