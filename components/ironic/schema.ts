import * as z from "zod";
import { booleanSchema, durationSchema, objectNameSchema, protectSchema } from "../../config/schema.ts";
import { isGoDuration } from "../../lib/duration.ts";
import { messagingBusSchema, metadataSchema, stringMapSchema, templateSchema, topologyRefSchema } from "./template.ts";

/** Maps each required key of `spec.images` to its key in an OpenStackVersion's `status.containerImages`. */
export const IMAGE_FIELDS = {
  api: "ironicAPIImage",
  conductor: "ironicConductorImage",
  inspector: "ironicInspectorImage",
  neutronAgent: "ironicNeutronAgentImage",
  pxe: "ironicPxeImage",
  ironicPythonAgent: "ironicPythonAgentImage",
};

/** As `IMAGE_FIELDS`, for the optional images. An OpenStackVersion of an older release lacks them. */
export const CONSOLE_IMAGE_FIELDS = { novncproxy: "ironicNovncImage", graphicalConsole: "ironicGraphicalConsoleImage" };

export const DEFAULT_OVN_ISSUER = "rootca-ovn";
export const DEFAULT_CA_BUNDLE = "combined-ca-bundle";

const optionalName = objectNameSchema.optional();
const image = z.string().trim().regex(/^\S+$/, "expected an image reference").optional();
const goDuration = z.string().toLowerCase().refine(isGoDuration, "expected hours, minutes or seconds, such as 2160h");

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- zod infers the type
function buildTlsLayerSchema(subject: string, defaultIssuer: string, endpoint: string) {
  const layer = z.strictObject({
    enabled: booleanSchema.default(true).describe(`Whether ${subject} serve HTTPS.`),
    issuer: objectNameSchema
      .default(defaultIssuer)
      .describe(`The cert-manager Issuer of the ${endpoint} certificates.`),
    duration: goDuration.default("43800h").describe("The validity period of the certificates."),
    renewBefore: goDuration.optional().describe("How long before expiry to renew. Default: cert-manager's default."),
  });
  return layer.prefault({}).describe(`TLS settings for ${subject}.`);
}

const routeTlsSchema = z.looseObject({
  termination: z.enum(["edge", "reencrypt", "passthrough"]).optional(),
  certificate: z.string().optional(),
  key: z.string().optional(),
});
const routeSpecSchema = z.looseObject({
  host: z.hostname("expected a host name, without a scheme or a port").toLowerCase().optional(),
  subdomain: z.string().optional(),
  tls: routeTlsSchema.optional(),
});
const overrideSchema = z.strictObject({
  route: z
    .strictObject({ metadata: metadataSchema.optional(), spec: routeSpecSchema.optional() })
    .optional()
    .describe("`metadata` and `spec` to merge into the Route. `spec.host` sets the host."),
  tls: z
    .strictObject({ secretName: optionalName.describe("A Secret with `tls.crt`, `tls.key` and optionally `ca.crt`.") })
    .optional()
    .describe("A custom certificate for the Route."),
});

const httpMethod = z.enum(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]);
const accessRuleSchema = z.strictObject({ service: z.string(), path: z.string(), method: httpMethod });
const credentialSchema = z.strictObject({
  enabled: booleanSchema.default(false).describe("Authenticate with application credentials instead of passwords."),
  expirationDays: z.int().min(2).default(730).describe("The validity period of a credential, in days."),
  gracePeriodDays: z.int().min(1).default(364).describe("How many days before expiry a credential is rotated."),
  roles: z.array(z.string()).min(1).default(["admin", "service"]).describe("The Keystone roles of the credentials."),
  unrestricted: booleanSchema.default(false).describe("Allow the credentials to create other credentials and trusts."),
  accessRules: z
    .array(accessRuleSchema)
    .default([])
    .describe("The allowed requests, by `service`, `path` and `method`."),
});

export const ironicSchema = z.strictObject({
  namespace: objectNameSchema
    .default("openstack")
    .describe("Ironic's namespace. A change deletes the previous Ironic."),
  enabled: booleanSchema.default(true).describe("`false` deletes Ironic and its data, and requires `protect: false`."),
  secret: optionalName.describe("The Secret with the service passwords. The default for `template.secret`."),
  storageClass: optionalName.describe("The default for `template.storageClass`."),
  nodeSelector: stringMapSchema.optional().describe("The default for `template.nodeSelector`."),
  topologyRef: topologyRefSchema.optional().describe("The default for `template.topologyRef`."),
  messagingBus: messagingBusSchema.optional().describe("The default bus: `cluster`, `user` and `vhost`."),
  openStackVersion: optionalName.describe("The OpenStackVersion that provides the images that `images` does not set."),
  images: z
    .strictObject({
      api: image,
      conductor: image,
      inspector: image,
      neutronAgent: image,
      pxe: image,
      ironicPythonAgent: image,
      novncproxy: image,
      graphicalConsole: image,
    })
    .default({})
    .describe(`\`${Object.keys(IMAGE_FIELDS).join("`, `")}\`; optionally \`novncproxy\` and \`graphicalConsole\`.`),
  inspectInterface: z
    .enum(["inspector", "agent"])
    .optional()
    .describe(
      "`agent`, for Ironic 32 and later, runs no inspector. Default: the OpenStackVersion's, then Ironic's current value.",
    ),
  template: templateSchema.prefault({}).describe("The spec of the Ironic resource. Any field of the CRD is allowed."),
  tls: z
    .strictObject({
      ingress: buildTlsLayerSchema("the Routes", "rootca-public", "public"),
      podLevel: buildTlsLayerSchema("the pods", "rootca-internal", "internal"),
      ovnIssuer: optionalName.describe(
        `The Issuer of the neutron agent's OVN client certificate. Default: \`${DEFAULT_OVN_ISSUER}\`.`,
      ),
      caBundle: optionalName.describe(`The Secret with the pods' trusted CAs. Default: \`${DEFAULT_CA_BUNDLE}\`.`),
    })
    .prefault({})
    .describe("TLS for the Routes and the pods. If both are enabled, the Routes re-encrypt."),
  apiOverride: overrideSchema.default({}).describe("Overrides for the API's Route."),
  inspectorOverride: overrideSchema.default({}).describe("Overrides for the inspector's Route."),
  applicationCredential: credentialSchema.prefault({}).describe("Keystone application credentials for both services."),
  protect: protectSchema,
  takeOver: booleanSchema.default(false).describe("Adopt an Ironic that another stack owns, as after state was lost."),
  timeout: durationSchema.default("30m").describe("Timeout for the deployment."),
});

/** A saved plan stores a digest of this object, so its field names must not change. */
export interface Settings extends z.output<typeof ironicSchema> {
  entry: string;
  stack?: string;
  stackId?: string;
  isSecret: boolean;
}
