import * as z from "zod";
import { durationSchema, objectNameSchema } from "../../config/schema.ts";
import { showOutputSchema } from "../command/schema.ts";
import { namespaceSchema } from "../targets/syntax.ts";

export const jobSchema = z
  .strictObject({
    namespace: namespaceSchema.describe("The namespace of the Job."),
    fromCronJob: objectNameSchema.optional().describe("The CronJob whose template to run. Set either this or `spec`."),
    spec: z
      .record(z.string(), z.unknown())
      .refine(
        (spec) => z.object({ template: z.object({ spec: podSpecSchema }) }).safeParse(spec).success,
        "expected a JobSpec in which template.spec.containers is a list of containers, and each env is a list",
      )
      .optional()
      .describe("A JobSpec. `restartPolicy` defaults to `Never`, and `backoffLimit` to 0."),
    showOutput: showOutputSchema,
    timeout: durationSchema.default("30m").describe("Timeout for the wait. It does not stop the Job."),
  })
  .refine(({ fromCronJob, spec }) => Boolean(fromCronJob) !== Boolean(spec), "expected either fromCronJob or spec");

const containersSchema = z.array(z.object({ env: z.array(z.unknown()).nullish() }));
const podSpecSchema = z.object({ containers: containersSchema.min(1), initContainers: containersSchema.nullish() });

export type JobSpec = z.output<typeof jobSchema>;
