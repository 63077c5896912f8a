import * as z from "zod";
import { booleanSchema, durationSchema, namespacedNameSchema, objectNameSchema } from "../../config/schema.ts";
import { acceptUnknownSyncWindows } from "../../integrations/argocd/schema.ts";
import { parseControllerVersion } from "../../integrations/haproxy/controller.ts";
import { ADDRESS_SYNTAX, parseControllerAddress } from "../../integrations/ingress-verification/address.ts";
import { DEFAULT_RATE } from "../../integrations/ingress-verification/defaults.ts";
import { ACCEPTANCE_SYNTAX, isValidAcceptance } from "../../integrations/ingress-verification/differences.ts";
import type { Diagnostic } from "../../lib/diagnostics.ts";

/** In `acceptDifferences`, accepts that the controllers cannot be compared. */
export const UNVERIFIED = "unverified";

const acceptanceSchema = z
  .string()
  .refine((name) => name === UNVERIFIED || isValidAcceptance(name), `expected ${UNVERIFIED}, ${ACCEPTANCE_SYNTAX}`);
const addressSchema = z.string().refine(parseControllerAddress, `expected ${ADDRESS_SYNTAX}`).optional();
const findingKeysSchema = z.record(z.string(), z.array(z.string())).default({});
const portSchema = z.int().min(1).max(65_535);
const pathSchema = z.string().regex(/^\/[!-~]*$/, "expected a URL path that starts with /");

const probeSchema = z.strictObject({
  host: z.hostname("expected a host name").describe("The Host header, and the name that TLS verifies."),
  path: pathSchema.default("/").describe("The request path."),
  status: z.int().min(100).max(599).default(200).describe("The expected status code. Redirects are not followed."),
  tls: booleanSchema.default(true).describe("Uses HTTPS."),
  port: portSchema.optional().describe("The port. Default: 443 or 80, or its node port for a NodePort Service."),
  caFile: z.string().optional().describe("A PEM file with the CAs to trust instead of the default ones."),
});

export const cutoverSchema = z
  .strictObject({
    phase: z
      .enum(["parallel", "retire"])
      .default("parallel")
      .describe("`parallel` serves converted copies of the Ingresses while nginx runs. `retire` removes nginx."),
    nginxClass: objectNameSchema.default("nginx").describe("The ingress class of the nginx controller to replace."),
    nginxApplications: z
      .array(namespacedNameSchema)
      .default([])
      .describe("nginx's Argo CD Applications, as `namespace/name`. `retire` deletes them and their resources."),
    haproxyClass: objectNameSchema.max(63).default("haproxy").describe("The ingress class of HAProxy."),
    haproxyApplication: namespacedNameSchema.optional().describe("HAProxy's Argo CD Application, as `namespace/name`."),
    chartVersion: z
      .string()
      .optional()
      .describe("Installs this version of the haproxytech chart: as `haproxyApplication`, or else as a Helm release."),
    controllerVersion: z
      .string()
      .refine(parseControllerVersion, "expected a version such as 3.2.1")
      .optional()
      .describe("The version of HAProxy's controller to convert for. Default: the tag of its image."),
    chartValues: z.record(z.string(), z.unknown()).default({}).describe("The chart's Helm values."),
    chartRepository: z.string().default("https://haproxytech.github.io/helm-charts").describe("The Helm repository."),
    chartNamespace: objectNameSchema.default("haproxy-controller").describe("The namespace to install the chart in."),
    project: objectNameSchema.default("default").describe("The AppProject, if this entry creates the Application."),
    acceptOffline: findingKeysSchema.describe(
      "The keys of findings that may take routes offline, by Ingress (`namespace/name`) or object (`Kind namespace/name`).",
    ),
    acceptUnprotected: findingKeysSchema.describe(
      "The keys of findings that may leave routes without a protection, in the format of `acceptOffline`.",
    ),
    acceptDifferences: z
      .array(acceptanceSchema)
      .default([])
      .describe(
        "The names of accepted differences in HAProxy's responses. `unverified` accepts that none can be compared.",
      ),
    acceptUnknownSyncWindows,
    keepCopies: booleanSchema
      .default(false)
      .describe("Retires nginx although externally managed Ingresses still have its class. Their copies keep serving."),
    probes: z.array(probeSchema).default([]).describe("Requests that HAProxy must answer before and after `retire`."),
    probeAddress: z.string().optional().describe("The address to probe. Default: HAProxy's load balancer."),
    verifyAddresses: z
      .strictObject({
        nginx: addressSchema.describe("nginx's address, as for `ingress verify --old`. Default: its load balancer."),
        haproxy: addressSchema.describe("HAProxy's address. Default: `probeAddress`, or its load balancer."),
      })
      .default({})
      .describe("The addresses at which `retire` compares the two controllers."),
    verifyRate: z.int().min(1).default(DEFAULT_RATE).describe("The maximum requests per second to each controller."),
    dnsServers: z
      .array(z.string())
      .default([])
      .describe("The DNS servers that resolve the Ingress hosts, as `ip` or `ip:port`. Default: the system resolver."),
    protect: booleanSchema
      .default(true)
      .describe("Prevents a destroy from deleting the Helm release, or copies that may serve traffic."),
    timeout: durationSchema.default("20m").describe("Timeout for the cutover."),
    patience: durationSchema.default("1m").describe("How long a probe may fail, or HAProxy's Application be Degraded."),
  })
  .refine((config) => config.nginxClass !== config.haproxyClass, "expected nginxClass and haproxyClass to differ")
  .refine(
    (config) => config.nginxApplications.every((application) => application !== config.haproxyApplication),
    "expected nginxApplications not to include haproxyApplication",
  )
  .refine(
    (config) => config.chartVersion !== undefined || Object.keys(config.chartValues).length === 0,
    "expected chartVersion together with chartValues",
  );

type CutoverConfig = z.output<typeof cutoverSchema>;

/** `ca` is the content of `caFile`. */
export type Probe = z.output<typeof probeSchema> & { ca?: string };

export interface Settings extends Omit<CutoverConfig, "protect" | "patience"> {
  entry: string;
  stack?: string;
  /** The key `protect`. Unlike `StepArgs.protect`, it blocks only the deletion of copies that may serve traffic. */
  protectsCopies: boolean;
  /** The key `patience`. */
  degradedTimeoutMs: number;
  probes: Probe[];
  /** The errors from reading the probes' CA files. */
  fileErrors: Diagnostic[];
}

export interface HAProxyIngressOutputs {
  /** The address to point DNS at: the first of `addresses`. */
  address?: string;
  /** The load balancer addresses and external IPs of HAProxy's Services. */
  addresses: string[];
  /** The node ports of HAProxy's Services. */
  nodePorts: number[];
  /** The maximum downtime, if HAProxy took over a node port or an address of nginx. */
  gapSeconds?: number;
}

export function isHelmRelease(config: Pick<CutoverConfig, "chartVersion" | "haproxyApplication">): boolean {
  return config.chartVersion !== undefined && config.haproxyApplication === undefined;
}
