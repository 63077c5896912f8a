import * as z from "zod";
import {
  booleanSchema,
  durationSchema,
  hostAddressSchema,
  namespacedNameSchema,
  objectNameSchema,
} from "../../config/schema.ts";
import { syncSchemaFields, type SyncSettings } from "../../integrations/argocd/schema.ts";

const optionalString = z.string().optional();

export const edgeUpgradeSchema = z.strictObject({
  targetEnv: optionalString.describe("The namespace of the Applications. Default: `TARGET_ENV`."),
  clusterFqdn: optionalString.describe("The domain, with `:port` unless that is 443. Default: `CLUSTER_FQDN`."),
  envFile: optionalString.describe(
    "A dotenv file with `TARGET_ENV` and `CLUSTER_FQDN`, which takes precedence over the environment. It is never executed.",
  ),
  artifactsDir: optionalString.describe(
    "The output directory for `Full_server.crt`, `db.der` and `signed_ipxe.efi`. If unset, the files are only verified.",
  ),
  allowAdmissionPause: booleanSchema
    .default(false)
    .describe("Scale Kyverno to zero while it blocks a policy's deletion. No policy is enforced meanwhile."),
  acceptOffline: z
    .array(namespacedNameSchema)
    .default([])
    .describe("Ingresses, as `namespace/name`, that may lose their controller."),
  ...syncSchemaFields,
  timeout: durationSchema.default("60m").describe("Timeout for each of the three steps."),
  patience: durationSchema
    .default("15m")
    .describe("Timeout for an Application that is Degraded or has an error that the run cannot repair."),
  rootApplication: objectNameSchema.default("root-app").describe("The name of the app-of-apps."),
  retiredApplications: z
    .array(objectNameSchema)
    .default(["ingress-nginx", "nginx-ingress-pxe-boots"])
    .describe("The Applications to delete, with the objects that they own."),
  haproxyApplication: objectNameSchema.default("ingress-haproxy").describe("The Application that deploys HAProxy."),
  ingressNamespace: objectNameSchema.default("orch-boots").describe("The namespace of both ingress controllers."),
  ingressClass: objectNameSchema.default("nginx").describe("The ingress class that nginx serves."),
  admissionWebhook: objectNameSchema
    .default("ingress-nginx-admission")
    .describe("The name of nginx's ValidatingWebhookConfiguration."),
  retiredPolicies: z
    .array(objectNameSchema)
    .default(["restart-mps-deployment-on-secret-change", "restart-rps-deployment-on-secret-change"])
    .describe("The ClusterPolicies to delete once no Application declares them."),
  admissionDeployment: namespacedNameSchema
    .default("kyverno/kyverno-admission-controller")
    .describe("The Deployment of Kyverno's admission controller."),
  bootHost: objectNameSchema
    .optional()
    .describe("The host that devices boot from. Default: `tinkerbell-haproxy.DOMAIN`."),
  bootAddress: hostAddressSchema
    .optional()
    .describe("The address to connect to, without DNS or a proxy. TLS is still verified against `bootHost`."),
  bootSecret: namespacedNameSchema
    .default("orch-boots/tls-boots")
    .describe("The TLS Secret whose certificate devices have enrolled."),
  bootSecretCopy: namespacedNameSchema
    .default("orch-infra/boots-ca-cert")
    .describe("The Secret from which DKAM reads that certificate."),
  restarts: z
    .array(namespacedNameSchema)
    .default(["orch-infra/os-resource-manager", "orch-infra/dkam"])
    .describe("The Deployments to restart once per upgrade, by name or by the pod label `app.kubernetes.io/name`."),
});

/** The config with its defaults, and with the values from the env file and the environment. */
export interface Settings extends Omit<SyncSettings<z.output<typeof edgeUpgradeSchema>>, "envFile" | "clusterFqdn"> {
  targetEnv: string;
  bootHost: string;
  bootPort: number;
  /** `bootHost` is derived from `clusterFqdn`, which may be mistyped. */
  isHostDerived: boolean;
}

export interface EdgeUpgradeOutputs {
  /** The SHA-256 of `Full_server.crt`, in hexadecimal. */
  certificateSha256: string;
  /** The SHA-256 of `db.der`, the certificate of the key that signed the image, in hexadecimal. */
  secureBootCertificateSha256: string;
  /** The SHA-256 of `signed_ipxe.efi`, in hexadecimal. */
  imageSha256: string;
  /** The expiry of the boot certificate, such as `2028-01-01T06:33:54Z`. */
  certificateExpiresAt: string;
}
