import * as z from "zod";
import { objectNameSchema } from "../../config/schema.ts";
import { processSchemaFields } from "../command/schema.ts";
import { labelMapSchema, namespaceSchema, selectorSchema } from "../targets/syntax.ts";

export const execSchema = z
  .strictObject({
    namespace: namespaceSchema.describe("The namespace of the pods."),
    name: objectNameSchema.optional().describe("The pod. Set either this or `selector`."),
    selector: z
      .union([selectorSchema, labelMapSchema])
      .optional()
      .describe("A label selector in kubectl's syntax, or a map of labels. The command runs in one pod at a time."),
    node: objectNameSchema.optional().describe("Selects only the pods on this node."),
    maxPods: z.int().min(1).optional().describe("Runs the command in at most this many of the selected pods."),
    container: objectNameSchema.optional().describe("Default: the pod's default container, as for kubectl."),
    run: z.string().optional().describe("A script for the container's `sh -e`. Set either this or `command`."),
    command: z
      .array(z.string())
      .min(1)
      .optional()
      .describe("A program and its arguments, for an image without a shell. It gets no additional variables."),
    ...processSchemaFields,
  })
  .refine(({ name, selector }) => Boolean(name) !== Boolean(selector), "expected either name or selector")
  .refine(({ run, command }) => Boolean(run) !== Boolean(command), "expected either run or command")
  .refine(({ command, env }) => !command || Object.keys(env).length === 0, "env requires run");

export type ExecSpec = z.output<typeof execSchema>;
