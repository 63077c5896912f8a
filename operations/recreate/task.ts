// The step `recreate`.
import { parseSection } from "../../config/schema.ts";
import { resolvePatch } from "../patch/resolve.ts";
import { patchSchema } from "../patch/schema.ts";
import type { Task } from "../task.ts";
import { observeRecreate, type RecreateObservation } from "./observe.ts";
import { planRecreate, type RecreateState } from "./plan.ts";
import { recreateSchema, type RecreateSpec } from "./schema.ts";

export const recreateTask: Task<RecreateSpec, RecreateObservation, RecreateState> = {
  resolve(config, { entry, isSecret }) {
    const { set, remove, ...target } = parseSection(entry, recreateSchema, config);
    const patch = parseSection(entry, patchSchema, { kind: target.kind, name: target.name, set, remove });
    const { fields, assignments } = resolvePatch(patch, { entry, isSecret });
    return { ...target, entry, fields, assignments };
  },
  describe: ({ kind, namespace, name }) => `recreate ${kind} ${namespace ? `${namespace}/` : ""}${name}`,
  observe: observeRecreate,
  plan: planRecreate,
};
