// Builds the Job of one attempt.
import { JOB } from "../../kubernetes/kinds.ts";
import { buildCreateRequest, type WriteRequest } from "../../kubernetes/objects.ts";
import type { Metadata } from "../owned-metadata.ts";
import type { TaskContext } from "../task.ts";
import type { JobSpec } from "./schema.ts";

interface Container {
  image?: string;
  env?: unknown[];
}

export interface JobTemplate {
  metadata?: Metadata;
  spec: {
    backoffLimitPerIndex?: number;
    ttlSecondsAfterFinished?: number;
    template: { metadata?: Metadata; spec: { containers: Container[]; initContainers?: Container[] } };
  };
}

/** On the Jobs and pods of all attempts. The value is `TaskContext.id`. */
export const TASK_LABEL = "pulumi-runbooks/task";
/** The template's `ttlSecondsAfterFinished`, which is set only after the procedure has recorded the Job's success. */
export const TTL_ANNOTATION = "pulumi-runbooks/ttl-seconds-after-finished";
/** The largest int32. Unlike an absent TTL, it satisfies a policy that requires the field. */
export const MAX_TTL_SECONDS = 2 ** 31 - 1;
/** With label tracking, Argo CD would prune a Job that has this label and is not in Git. */
const ARGO_TRACKING_LABEL = "app.kubernetes.io/instance";
/** Leaves room in a 63-character label for the id, the attempt, and the index of an indexed Job's pod. */
const MAX_PREFIX_LENGTH = 36;

/** It does not depend on the step's config, which may be corrected while the Job exists. */
export function getJobName({ entry, id }: TaskContext, attempt: number): string {
  const procedure = entry.replace(/^procedures\.|\.steps\.\d+\.job$/g, "").toLowerCase();
  const words = procedure.slice(0, MAX_PREFIX_LENGTH).match(/[a-z\d]+/g) ?? ["job"];
  return [...words, id, attempt].join("-");
}

export function buildJobRequest(
  { namespace }: JobSpec,
  { metadata, spec }: JobTemplate,
  attempt: number,
  context: TaskContext,
): WriteRequest {
  // The kubelet expands $(NAME) in a value, and reduces $$ to $.
  const itemEnv = Object.entries(context.environment).map(([name, value]) => ({
    name,
    value: value.split("$").join("$$"),
  }));
  const addItemEnv = (container: Container): Container =>
    itemEnv.length > 0 ? { ...container, env: [...itemEnv, ...(container.env ?? [])] } : container;
  const { template, ttlSecondsAfterFinished: ttl } = spec;
  const hasTtl = typeof ttl === "number";
  const labels = Object.entries(metadata?.labels ?? {}).filter(([key]) => key !== ARGO_TRACKING_LABEL);
  const fields = {
    metadata: {
      labels: { ...Object.fromEntries(labels), [TASK_LABEL]: context.id },
      annotations: { ...metadata?.annotations, ...(hasTtl && { [TTL_ANNOTATION]: String(ttl) }) },
    },
    spec: {
      ...(spec.backoffLimitPerIndex === undefined && { backoffLimit: 0 }),
      ...spec,
      ...(hasTtl && ttl >= 0 && { ttlSecondsAfterFinished: MAX_TTL_SECONDS }),
      template: {
        metadata: { ...template.metadata, labels: { ...template.metadata?.labels, [TASK_LABEL]: context.id } },
        spec: {
          restartPolicy: "Never",
          ...template.spec,
          initContainers: template.spec.initContainers?.map(addItemEnv),
          containers: template.spec.containers.map(addItemEnv),
        },
      },
    },
  };
  return { ...buildCreateRequest({ ...JOB, namespace, name: getJobName(context, attempt) }, fields), isStrict: true };
}
