import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";

const ENV_VALUE_ERROR = "expected a string; put a decimal fraction in quotes";

export const envSchema = z
  .record(
    z.string().regex(/^[a-z_]\w*$/i, "expected a variable name"),
    // Fractions are rejected, because YAML has already converted 1.10 to 1.1.
    z.union([z.string(), z.int(ENV_VALUE_ERROR), z.boolean()], ENV_VALUE_ERROR).default(""),
  )
  .default({})
  .describe("Environment variables. The values are passed verbatim, and appear in no process list.");

export const showOutputSchema = booleanSchema
  .optional()
  .describe("Shows the last lines of output after a failure. Default: true unless the entry has a secret.");

/** The keys that the steps `command` and `exec` share. */
export const processSchemaFields = {
  env: envSchema,
  idempotent: booleanSchema.default(false).describe("The next `up` repeats an interrupted command without asking."),
  showOutput: showOutputSchema,
  timeout: durationSchema.default("10m").describe("Timeout for the step."),
};

export const commandSchema = z.strictObject({
  run: z.string("expected a shell command").describe("A script for `sh -e`. Its standard input is empty."),
  dir: z.string().optional().describe("The working directory. Default: the Pulumi project."),
  ...processSchemaFields,
});

export type CommandSpec = z.output<typeof commandSchema>;
