// The fields of the Ironic spec that this section reads. All other fields pass through unvalidated.
import * as z from "zod";
import { booleanSchema, objectNameSchema } from "../../config/schema.ts";

const QUOTE_HINT = "expected a string; put the value in quotes";
/** Converts integers and booleans to strings. Rejects other numbers, because YAML turns 1.10 into 1.1. */
export const stringMapSchema = z.record(
  z.string(),
  z
    .union([z.string(), z.int(QUOTE_HINT), z.boolean()], QUOTE_HINT)
    .optional()
    .transform((value) => String(value ?? "")),
);
export const metadataSchema = z.strictObject({
  labels: stringMapSchema.optional(),
  annotations: stringMapSchema.optional(),
});
export const topologyRefSchema = z.looseObject({ name: objectNameSchema.optional(), namespace: z.string().optional() });
export const messagingBusSchema = z.looseObject({ cluster: objectNameSchema.optional() });

const optionalName = objectNameSchema.optional();
const placementFields = {
  nodeSelector: stringMapSchema
    .optional()
    .describe("The labels of the nodes for the pods. Default: the enclosing selector."),
  topologyRef: topologyRefSchema.optional().describe("The Topology that places the pods. Default: the enclosing one."),
};
const busFields = {
  messagingBus: messagingBusSchema
    .optional()
    .describe("RabbitMQ's `cluster`, `user` and `vhost`. Default: the enclosing bus."),
  rabbitMqClusterName: optionalName.describe("Deprecated and immutable. Use `messagingBus.cluster`."),
};
const replicas = z.int().min(0).max(32).default(1).describe("The number of pods.");
const address = z.string().trim();
const dhcpRangeSchema = z.looseObject({ cidr: address, start: address, end: address, gateway: address.optional() });
const dhcpRanges = z
  .array(dhcpRangeSchema)
  .max(1000)
  .optional()
  .describe("The DHCP pools, each with `cidr`, `start`, `end` and optionally `gateway`.");

const serviceType = z.enum(["ClusterIP", "LoadBalancer", "NodePort", "ExternalName"]);
const serviceOverrideSchema = z.looseObject({
  endpointURL: z.url({ protocol: /^https?$/, error: "expected an http or https URL" }).optional(),
  metadata: metadataSchema.optional(),
  spec: z.looseObject({ type: serviceType.optional() }).optional(),
});
const tlsSecret = z.looseObject({ secretName: optionalName }).optional();
const tlsSecrets = z.looseObject({ public: tlsSecret, internal: tlsSecret }).optional();
const serviceSchema = z.looseObject({
  ...placementFields,
  replicas,
  override: z
    .looseObject({ service: z.record(z.string(), serviceOverrideSchema.prefault({})).optional() })
    .optional()
    .describe(
      "Under `service.public` and `service.internal`: the Service's `metadata` and `spec`, and the `endpointURL` for Keystone.",
    ),
  tls: z
    .looseObject({ api: tlsSecrets, caBundleSecretName: optionalName })
    .optional()
    .describe(
      "Your own Secrets for the pods: `api.public.secretName`, `api.internal.secretName` and `caBundleSecretName`.",
    ),
});
const conductorSchema = z.looseObject({
  ...placementFields,
  replicas,
  conductorGroup: z.string().optional().describe("The conductor group of the bare metal nodes to manage."),
  storageRequest: z.string("expected a size such as 10G").describe("The size of each pod's volume, such as `10G`."),
  dhcpRanges,
});

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- zod infers the type
function buildKeystoneUserFields(userName: string, passwordKey: string) {
  return {
    serviceUser: z.string().default(userName).describe("The name of the Keystone user."),
    passwordSelectors: z
      .looseObject({ service: z.string().default(passwordKey) })
      .prefault({})
      .describe(`\`service\` is the key of the user's password in \`secret\`. Default: \`${passwordKey}\`.`),
    preserveJobs: booleanSchema
      .default(true)
      .describe("Keep finished Jobs, such as database migrations, for their logs."),
    auth: z
      .looseObject({ applicationCredentialSecret: optionalName })
      .optional()
      .describe("`applicationCredentialSecret` names your own Secret with `AC_ID` and `AC_SECRET`."),
  };
}

export const templateSchema = z.looseObject({
  ...placementFields,
  ...busFields,
  ...buildKeystoneUserFields("ironic", "IronicPassword"),
  secret: optionalName.describe("The Secret with the service passwords. Default: the top-level `secret`."),
  storageClass: optionalName.describe(
    "The StorageClass of the conductors' volumes. Default: the top-level `storageClass`.",
  ),
  images: z.never("expected in images, beside template").optional(),
  databaseInstance: objectNameSchema.default("openstack").describe("The Galera instance for Ironic's databases."),
  rpcTransport: z.enum(["json-rpc", "oslo"]).default("json-rpc").describe("The RPC transport. `oslo` uses RabbitMQ."),
  standalone: booleanSchema.default(false).describe("Run without Keystone. The neutron agent must have 0 replicas."),
  apiTimeout: z.int().min(10).default(60).describe("The timeout of the API and of the Routes, in seconds."),
  ironicAPI: serviceSchema.prefault({}).describe("The bare metal API."),
  ironicConductors: z
    .array(conductorSchema)
    .max(1000)
    .default([])
    .describe("At least one conductor. Each needs a `storageRequest` and a unique `conductorGroup`."),
  ironicInspector: serviceSchema
    .extend({
      ...buildKeystoneUserFields("ironic-inspector", "IronicInspectorPassword"),
      replicas: z
        .int()
        .min(0)
        .max(1)
        .default(1)
        .describe("With 0, the inspector has no Route, Certificate or credential."),
      dhcpRanges,
    })
    .prefault({})
    .describe("The hardware inspection service. It does not run with `inspectInterface: agent`."),
  ironicNeutronAgent: z
    .looseObject({ ...placementFields, ...busFields, replicas })
    .prefault({})
    .describe("The agent that reports bare metal ports to Neutron."),
});

export type Template = z.output<typeof templateSchema>;
export type ServiceOverride = z.output<typeof serviceOverrideSchema>;
