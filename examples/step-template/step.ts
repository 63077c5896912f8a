// A custom step: `observe` reads the live system, and `plan` returns the work that remains.
// This one keeps a message in a ConfigMap. Replace the schema and the functions with your own.
import { defineStep, objectNameSchema, planDelete, planObject, z } from "pulumi-runbooks/sdk";

const CONFIG_MAP = { apiVersion: "v1", kind: "ConfigMap" };

export default defineStep({
  name: "stepName",
  schema: z.object({
    namespace: objectNameSchema.default("default").describe("The namespace of the ConfigMap."),
    name: objectNameSchema.describe("The name of the ConfigMap."),
    message: z.string().describe("The value of the key message."),
  }),
  // Only reads. It also runs in a preview.
  observe: ({ namespace, name }, cluster) => cluster.get({ ...CONFIG_MAP, namespace, name }),
  // A pure function. planObject returns no work if the ConfigMap already has this data.
  plan: ({ namespace, name, message }, configMap) =>
    planObject({ ...CONFIG_MAP, namespace, name }, configMap, { data: { message } }),
  // Runs when the entry is removed or destroyed. It deletes only a ConfigMap that the entry has created.
  undo: (_args, configMap) => planDelete(configMap),
  // If an entry's subject changes, the previous subject is undone.
  getSubject: ({ namespace, name }) => `ConfigMap ${namespace}/${name}`,
});
