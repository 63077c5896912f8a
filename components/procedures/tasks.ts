// The kinds of overrides and steps, by their key in a procedure's config.
import { commandSchema } from "../../operations/command/schema.ts";
import { commandTask } from "../../operations/command/task.ts";
import { drainSchema } from "../../operations/drain/schema.ts";
import { drainTask } from "../../operations/drain/task.ts";
import { deleteSchema } from "../../operations/delete/schema.ts";
import { deleteTask } from "../../operations/delete/task.ts";
import { execSchema } from "../../operations/exec/schema.ts";
import { execTask } from "../../operations/exec/task.ts";
import { jobSchema } from "../../operations/job/schema.ts";
import { jobTask } from "../../operations/job/task.ts";
import { pauseSchema } from "../../operations/pause/schema.ts";
import { pauseTask } from "../../operations/pause/task.ts";
import { recreateSchema } from "../../operations/recreate/schema.ts";
import { recreateTask } from "../../operations/recreate/task.ts";
import { storageVersionSchema } from "../../operations/storage-version/schema.ts";
import { storageVersionTask } from "../../operations/storage-version/task.ts";
import { patchSchema } from "../../operations/patch/schema.ts";
import { patchOverrideSchema, patchOverrideTask, patchTask } from "../../operations/patch/task.ts";
import { restartTaskSchema } from "../../operations/restart/schema.ts";
import { restartTask } from "../../operations/restart/task.ts";
import type { AnyTask, TaskDefinition } from "../../operations/task.ts";
import { waitTaskSchema } from "../../operations/wait/schema.ts";
import { waitTask } from "../../operations/wait/task.ts";
import { throwError } from "../../lib/diagnostics.ts";

/** The custom steps that a procedure may use, by name. They store no state in the record. */
export type CustomTasks = Record<string, TaskDefinition>;

export const OVERRIDE_TASKS: Record<string, TaskDefinition> = {
  // pause, patch, drain
  pause: { schema: pauseSchema, task: pauseTask },
  drain: { schema: drainSchema, task: drainTask },
  patch: { schema: patchOverrideSchema, task: patchOverrideTask },
};

export const STEP_TASKS: Record<string, TaskDefinition> = {
  patch: { schema: patchSchema, task: patchTask },
  delete: { schema: deleteSchema, task: deleteTask },
  restart: { schema: restartTaskSchema, task: restartTask },
  wait: { schema: waitTaskSchema, task: waitTask },
  job: { schema: jobSchema, task: jobTask },
  exec: { schema: execSchema, task: execTask },
  command: { schema: commandSchema, task: commandTask },
  recreate: { schema: recreateSchema, task: recreateTask },
  migrateStorageVersion: { schema: storageVersionSchema, task: storageVersionTask },
};

/** `key` is a config path in an entry, such as `steps.1.job`. It may come from a record. */
export function getTask(key: string, customTasks: CustomTasks = {}): AnyTask {
  const [list, , kind = ""] = key.split(".");
  const definitions = list === "overrides" ? OVERRIDE_TASKS : { ...STEP_TASKS, ...customTasks };
  const task = definitions[kind]?.task;
  if (task) return task;
  throwError(
    "record/unreadable",
    `The record of a procedure names the unknown task ${key}.`,
    "Use the release that wrote the record.",
  );
}
