import * as z from "zod";
import { durationSchema } from "../../config/schema.ts";
import { kindSchemaFields } from "../targets/kind.ts";
import { targetNameSchema } from "../targets/syntax.ts";

const controllerSchema = z.enum(["argocd", "flux", "hpa", "keda"]);

export const pauseSchema = z.strictObject({
  ...kindSchemaFields,
  name: targetNameSchema.describe("The object whose changes no controller may revert."),
  ignore: z
    .array(controllerSchema)
    .default([])
    .describe("Controllers that are neither checked nor suspended. Accepts the risk that they revert a change."),
  timeout: durationSchema.default("10m").describe("Timeout for the controllers' running syncs to end."),
});

export type Controller = z.output<typeof controllerSchema>;
export type PauseSpec = z.output<typeof pauseSchema> & { entry: string };
