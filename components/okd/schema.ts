import * as z from "zod";
import { booleanSchema, checksumSchema, durationSchema } from "../../config/schema.ts";
import * as libvirt from "../../integrations/libvirt/schema.ts";

const { hostnameSchema, imageSchema, ipv4Schema } = libvirt;
const cidrSchema = z.cidrv4("expected an IPv4 range such as 10.0.0.0/24");
const versionSchema = z.string().regex(/^\w[\w.+-]*$/, "expected a release version");
const mirrorSchema = libvirt.httpUrlSchema.optional().describe("The URL of the archive on a mirror.");
const placementFields = {
  address: ipv4Schema.describe("The node's IP address. Immutable."),
  hypervisor: hostnameSchema.optional().describe("A key of `hypervisors`. Required if there are several."),
};
const controllerSchema = z.strictObject({ ...placementFields, ...libvirt.buildHardwareFields(4, "16GiB", "100GiB") });
const computeSchema = z.strictObject({ ...placementFields, ...libvirt.buildHardwareFields(2, "8GiB", "100GiB") });
const extraNodeSchema = z
  .strictObject({
    ...placementFields,
    ...libvirt.buildHardwareFields(2, "2GiB", "20GiB"),
    image: imageSchema.describe("The base image."),
    ...libvirt.bootConfigFields,
  })
  .refine(...libvirt.SINGLE_BOOT_CONFIG_RULE);

const loadBalancerSchema = z.strictObject({
  address: ipv4Schema.optional().describe("HAProxy's address for the nodes. Default: the managed network's gateway."),
  publicAddress: ipv4Schema.optional().describe("HAProxy's address for other clients. Does not serve port 22623."),
  ssh: z
    .string()
    .regex(/^(\w[\w.-]*@)?\w[\w.-]*(:\d+)?$/, "expected [user@]host[:port]")
    .optional()
    .describe("HAProxy's host as `[user@]host[:port]`, with a known host key. Default: this machine."),
  identityFile: z.string().optional().describe("The SSH private key. Default: from the SSH config."),
  knownHostsFile: z.string().optional().describe("The SSH known hosts file. Default: from the SSH config."),
  sudo: booleanSchema.default(false).describe("Run commands on HAProxy's host with `sudo -n`."),
  configFile: z
    .string()
    .default("/etc/haproxy/haproxy.cfg")
    .describe("HAProxy's config file, to which the run adds this cluster's frontends and backends."),
  masterSocket: z
    .string()
    .regex(/^\/[\w./-]+$/, "expected an absolute path of letters, digits, ., _ and -")
    .default("/run/haproxy-master.sock")
    .describe("The master socket, as passed to HAProxy's `-S`."),
  drainTimeout: durationSchema.default("30s").describe("The timeout for draining the bootstrap node's connections."),
});

const installerSchema = z
  .strictObject({
    path: z.string().optional().describe("The path of the executable. Default: `openshift-install` on `PATH`."),
    version: versionSchema.optional().describe("The OKD release to download instead. Requires `sha256`."),
    sha256: checksumSchema.optional().describe("The checksum of the release's `openshift-install-linux` archive."),
    url: mirrorSchema,
  })
  .refine(
    ({ path, version, url, sha256 }) => ((version ?? url) ? sha256 && !path : !sha256),
    "set either path, or version and sha256",
  );

const networkSchema = z.strictObject({
  cidr: cidrSchema.describe("The nodes' subnet."),
  bridge: libvirt.nameSchema.optional().describe("An existing bridge with DHCP and DNS. Default: a managed network."),
  name: libvirt.nameSchema.optional().describe("The name of the managed network. Default: the cluster's name."),
  gateway: ipv4Schema.optional().describe("The hypervisor's address in `cidr`. Default: the first host address."),
  forward: z.enum(["nat", "route", "open"]).default("nat").describe("libvirt's forward mode."),
  pods: cidrSchema.default("10.128.0.0/14").describe("The range for pods. Each node gets a /23. Immutable."),
  services: cidrSchema.default("172.30.0.0/16").describe("The range for Services. Immutable."),
});

const kustomizeSchema = z.strictObject({
  version: versionSchema.describe("The release, such as `5.1.0`."),
  sha256: checksumSchema.describe("The checksum of the release's archive for this platform."),
  path: z.string().describe("The path at which to install the executable."),
  url: mirrorSchema,
});

export const okdSchema = z.strictObject({
  name: hostnameSchema.max(30).describe("The cluster's name, and the prefix of its libvirt domains."),
  baseDomain: z
    .string()
    .toLowerCase()
    .regex(/^(?=.{1,180}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/, "expected a DNS name")
    .describe("The parent DNS domain. The API is at `api.NAME.BASEDOMAIN`."),
  installDir: z.string().default("okd-install").describe("The directory for the installer's files, including secrets."),
  installer: installerSchema.prefault({}).describe("`openshift-install`. Required only until bootstrap completes."),
  image: imageSchema.optional().describe("The base image of new nodes. Default: the installer's CoreOS image."),
  pullSecret: z
    .string()
    .optional()
    .describe("JSON text, stored as a secret. A change is applied. Default: a placeholder, which OKD accepts."),
  sshKey: z
    .string()
    .trim()
    .regex(/^(ssh|ecdsa|sk)-\S+ \S/, "expected a public SSH key")
    .optional()
    .describe("A public key for the user `core`. A change is applied. Required to gather bootstrap logs."),
  hypervisors: z
    .record(hostnameSchema, z.strictObject(libvirt.hypervisorFields).prefault({}))
    .prefault({ local: {} })
    .describe("The hypervisors, by any name. Default: this machine. Several require `network.bridge`."),
  network: networkSchema.describe("The cluster's network. Immutable once guests exist."),
  loadBalancer: loadBalancerSchema.prefault({}).describe("A running HAProxy, 2.5 or later, in master-worker mode."),
  bootstrap: controllerSchema.describe("The temporary bootstrap node."),
  controllers: z
    .record(hostnameSchema, controllerSchema)
    .refine((nodes) => [1, 3, 5].includes(Object.keys(nodes).length), "expected 1, 3 or 5 controllers")
    .describe("1, 3 or 5 control plane nodes, by Node name. The set is immutable."),
  computes: z
    .record(hostnameSchema, computeSchema)
    .default({})
    .describe("The compute nodes, by Node name. A removed node is drained and deleted."),
  extraNodes: z
    .record(hostnameSchema, extraNodeSchema)
    .default({})
    .describe("Guests on the cluster's network that do not join the cluster."),
  approveRenewals: booleanSchema
    .default(false)
    .describe(
      "Approve a client CSR even if its Node object exists or its guest is over two hours old, as after a long shutdown.",
    ),
  kubeconfigFile: z.string().optional().describe("A kubeconfig to merge the cluster's context into."),
  kustomize: kustomizeSchema.optional().describe("Installs kustomize on this machine."),
  ...libvirt.safetyFields,
  bootstrapTimeout: durationSchema.default("65m").describe("The timeout of bootstrap, after which logs are gathered."),
  timeout: durationSchema.default("3h").describe("The timeout of the whole install."),
});

export interface OkdClusterOutputs {
  /** The URL of the Kubernetes API. */
  apiUrl: string;
  /** The URL of the web console, once its Route exists. */
  consoleUrl?: string;
  /** The nodes, by host name. */
  nodes: Record<string, { role: string; address: string; mac: string }>;
  /** The records that clients need, as lines of a zone file. */
  dnsRecords: string[];
}
