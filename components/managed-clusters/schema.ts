import * as z from "zod";
import { booleanSchema, DNS_LABEL, durationSchema, objectNameSchema } from "../../config/schema.ts";
import { ACCEPTED, AVAILABLE, CLUSTER_SET_LABEL, JOINED } from "./api.ts";
import { REASON_FORMAT, REASON_PATTERN } from "./conditions.ts";
import { HUB_TAINT_KEYS } from "./taints.ts";
import { isHttpsUrl } from "./urls.ts";

export const NAME_FORMAT = "expected a valid namespace name: at most 63 lowercase letters, digits and -";
const MAX_ITEMS = 100;
const QUALIFIED_NAME = /^([a-z0-9]([a-z0-9.-]{0,250}[a-z0-9])?\/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/;

/** Adds the JSON types of a field's short forms to stack.schema.json, so that editors accept them. */
const allowTypes = (...shortForms: string[]): z.GlobalMeta => ({ shortForms });

export const stringSchema = z.string("expected a string; put the value in quotes");
export const qualifiedNameSchema = stringSchema
  .regex(QUALIFIED_NAME, "expected a key such as example.com/wave")
  .refine((key) => !key.startsWith("pulumi-runbooks/"), "the prefix pulumi-runbooks/ is reserved");
const nameSchema = stringSchema.regex(DNS_LABEL, NAME_FORMAT);
const nameListSchema = z.array(nameSchema).default([]);
const labelValueSchema = stringSchema.regex(
  /^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$/,
  "expected at most 63 letters, digits, -, _ and ., with a letter or digit at both ends",
);
const httpsUrlSchema = stringSchema
  .refine(isHttpsUrl, { error: "expected https:// and a host", abort: true })
  .refine((url) => !new URL(url).username && !new URL(url).password, "expected a URL without credentials");

function buildUniqueListSchema<T extends z.ZodObject>(item: T, key: keyof z.output<T> & string): z.ZodArray<T> {
  return z
    .array(item.meta(allowTypes("string")))
    .max(MAX_ITEMS)
    .refine((items) => new Set(items.map((value) => value[key])).size === items.length, `expected each ${key} once`);
}

function buildConditionsSchema(reservedTypes: string[]): z.ZodOptional<z.ZodArray<typeof conditionSchema>> {
  const message = `expected custom condition types: the hub and the agent manage ${reservedTypes.join(", ")}`;
  return buildUniqueListSchema(conditionSchema, "type")
    .refine((conditions) => conditions.every(({ type }) => !reservedTypes.includes(type)), message)
    .optional()
    .meta(allowTypes("string"))
    .describe("Status conditions to set. The short form of a condition is `Type=True:Reason`.");
}

const conditionSchema = z.strictObject({
  type: qualifiedNameSchema.describe("A custom condition type."),
  status: z
    .enum(["True", "False", "Unknown"])
    .default("True")
    .meta(allowTypes("boolean"))
    .describe("The status. `lastTransitionTime` changes only when the status changes."),
  reason: stringSchema.regex(REASON_PATTERN, REASON_FORMAT).default("Declared").describe("One word, without hyphens."),
  message: stringSchema.max(32_768).default("").describe("A human-readable message."),
});

const taintSchema = z.strictObject({
  key: qualifiedNameSchema
    .refine((key) => !HUB_TAINT_KEYS.includes(key), "expected a custom key: the hub manages this taint")
    .describe("The taint's key."),
  value: stringSchema.max(1024).optional().meta(allowTypes("integer", "boolean")).describe("The taint's value."),
  effect: z
    .enum(["NoSelect", "PreferNoSelect", "NoSelectIfNew"])
    .describe("The effect on placements. `NoSelect` also removes the cluster from existing placements."),
});

const addOnConfigSchema = z.strictObject({
  group: stringSchema.default("").describe("The API group."),
  resource: stringSchema.describe("The plural resource name."),
  namespace: objectNameSchema.optional().describe("The namespace, if the resource is namespaced."),
  name: objectNameSchema.describe("The object's name."),
});

const addOnSchema = z.strictObject({
  installNamespace: nameSchema.optional().describe("The namespace of the add-on's agent on the managed cluster."),
  configs: z.array(addOnConfigSchema).optional().describe("References to the add-on's configuration objects."),
  conditions: buildConditionsSchema(["Available", "Degraded", "Configured", "Progressing"]),
});

const labelKeySchema = qualifiedNameSchema.refine((key) => key !== CLUSTER_SET_LABEL, "use clusterSet for this label");
const defaultsSchema = z.strictObject({
  labels: z
    .record(labelKeySchema, labelValueSchema.default("").meta(allowTypes("integer", "boolean")))
    .optional()
    .describe("Labels to set on the ManagedCluster. Other labels are kept."),
  clusterSet: labelValueSchema.optional().describe("The cluster's ManagedClusterSet."),
  taints: buildUniqueListSchema(taintSchema, "key")
    .optional()
    .meta(allowTypes("string"))
    .describe("Taints to set, at most one for each key. The short form of a taint is `key=value:Effect`."),
  conditions: buildConditionsSchema([ACCEPTED, JOINED, AVAILABLE, "ManagedClusterConditionClockSynced", "Deleting"]),
  addOns: z
    .record(objectNameSchema, addOnSchema.prefault({}))
    .optional()
    .meta(allowTypes("array", "string"))
    .describe("Add-ons by name, or a list of names. `up` waits until each add-on is Available."),
  manifests: z
    .array(z.unknown())
    .optional()
    .meta(allowTypes("string"))
    .describe("Namespaces, roles and bindings, inline or as YAML files. `{{ .ManagedClusterName }}` is the name."),
});

export const clusterSchema = defaultsSchema.extend({
  urls: z
    .array(httpsUrlSchema)
    .max(MAX_ITEMS)
    .optional()
    .meta(allowTypes("string"))
    .describe("The URLs of the cluster's API server. URLs that the agent adds are kept."),
  caBundle: stringSchema
    .refine(
      (pem) => pem.includes("-----BEGIN CERTIFICATE-----") && !pem.includes("PRIVATE KEY"),
      "expected PEM certificates, and no private key",
    )
    .optional()
    .describe("The CA certificates for `urls`, in PEM format."),
  agent: stringSchema
    .regex(/^[^:]+$/, "expected the last segment of the certificate's common name, without a colon")
    .optional()
    .describe("The only agent to approve. Set it to replace the recorded agent, as after a reinstall."),
  without: z
    .array(stringSchema)
    .max(MAX_ITEMS)
    .optional()
    .describe("The label keys, taint keys, condition types and add-ons of `defaults` to omit for this cluster."),
});

export const managedClustersSchema = z.strictObject({
  clusters: z
    .record(nameSchema, clusterSchema.prefault({}))
    .default({})
    .meta(allowTypes("array"))
    .describe("Settings by cluster name, or a list of names. These settings override `file` and `defaults`."),
  file: stringSchema.optional().describe("The path of a YAML or CSV file with more clusters."),
  defaults: defaultsSchema.prefault({}).describe("Settings for every cluster. Maps and lists are merged by key."),
  requesters: z
    .array(stringSchema.regex(/^[^*]+\*?$/, "expected a user name, or a prefix followed by *"))
    .default([
      "system:bootstrap:*",
      "system:serviceaccount:open-cluster-management:agent-registration-bootstrap",
      "system:serviceaccount:open-cluster-management-hub:grpc-server-sa",
    ])
    .describe("The users whose registration CSRs may be approved. A trailing `*` matches any suffix."),
  requesterGroups: z
    .array(stringSchema)
    .default([
      "system:bootstrappers:managedcluster",
      "system:serviceaccounts:open-cluster-management",
      "system:serviceaccounts:open-cluster-management-hub",
    ])
    .describe("A CSR's requester must also be in one of these groups."),
  allowGrpc: booleanSchema.default(false).describe("Also approve the CSRs of agents that register over gRPC."),
  hubUrl: httpsUrlSchema.optional().describe("The hub's URL in the join commands. Default: the kubeconfig's server."),
  waitForPending: booleanSchema
    .default(false)
    .describe("Count unregistered clusters as unavailable, and wait for them."),
  maxUnavailable: stringSchema
    .regex(/^(\d{1,9}|(100|\d\d?) ?%)$/, "expected a non-negative integer, or a percentage such as 5%")
    .default("0")
    .meta(allowTypes("integer"))
    .describe("The number or percentage of clusters that may be unavailable when `up` ends, such as `5%`."),
  detach: nameListSchema.describe("Clusters to delete from the hub, with their workloads. They must not be listed."),
  deleteNamespaces: nameListSchema.describe("The clusters in `detach` whose namespaces on the hub are also deleted."),
  abandonWorkloads: nameListSchema.describe(
    "The clusters in `detach` to delete even if their agent is unreachable. Their workloads keep running.",
  ),
  takeOver: booleanSchema.default(false).describe("Adopt clusters that another stack owns."),
  joinTimeout: durationSchema
    .default("2m")
    .describe("How long to wait for a cluster or add-on that this run set up, even within `maxUnavailable`."),
  timeout: durationSchema.default("15m").describe("Timeout for reconciling all clusters."),
});

export type ClusterSettings = z.output<typeof clusterSchema>;
export type AddOnSettings = z.output<typeof addOnSchema>;
