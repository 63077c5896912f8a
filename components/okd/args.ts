// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `OkdCluster`, which are also the keys of an entry of `runbooks:okd`. */
export interface OkdClusterArgs {
  /** The cluster's name, and the prefix of its libvirt domains. */
  name: Input<string>;
  /** The parent DNS domain. The API is at `api.NAME.BASEDOMAIN`. */
  baseDomain: Input<string>;
  /** The directory for the installer's files, including secrets. @default "okd-install" */
  installDir?: Input<string | undefined>;
  /** `openshift-install`. Required only until bootstrap completes. */
  installer?: Input<Installer | undefined>;
  /** The base image of new nodes. Default: the installer's CoreOS image. */
  image?: Input<Image | undefined>;
  /** JSON text, stored as a secret. A change is applied. Default: a placeholder, which OKD accepts. */
  pullSecret?: Input<string | undefined>;
  /** A public key for the user `core`. A change is applied. Required to gather bootstrap logs. */
  sshKey?: Input<string | undefined>;
  /** The hypervisors, by any name. Default: this machine. Several require `network.bridge`. @default {"local":{}} */
  hypervisors?: Input<Partial<Record<string, Hypervisors>> | undefined>;
  /** The cluster's network. Immutable once guests exist. */
  network: Input<Network>;
  /** A running HAProxy, 2.5 or later, in master-worker mode. */
  loadBalancer?: Input<LoadBalancer | undefined>;
  /** The temporary bootstrap node. */
  bootstrap: Input<Bootstrap>;
  /** 1, 3 or 5 control plane nodes, by Node name. The set is immutable. */
  controllers: Input<Partial<Record<string, Bootstrap>>>;
  /** The compute nodes, by Node name. A removed node is drained and deleted. */
  computes?: Input<Partial<Record<string, Computes>> | undefined>;
  /** Guests on the cluster's network that do not join the cluster. */
  extraNodes?: Input<Partial<Record<string, ExtraNodes>> | undefined>;
  /** Approve a client CSR even if its Node object exists or its guest is over two hours old, as after a long shutdown. @default false */
  approveRenewals?: Input<boolean | undefined>;
  /** A kubeconfig to merge the cluster's context into. */
  kubeconfigFile?: Input<string | undefined>;
  /** Installs kustomize on this machine. */
  kustomize?: Input<Kustomize | undefined>;
  /** Destroying or removing the entry fails. A change to this key takes effect with the next `up`. @default true */
  protect?: Input<boolean | undefined>;
  /** Guests whose disk may be deleted when the guest is removed, or its image or boot config changes. */
  allowDiscard?: Input<string[] | undefined>;
  /** Stopped domains with a qcow2 disk outside any pool, verified not to be backed by a guest's disk. */
  allowUncheckedDomains?: Input<string[] | undefined>;
  /** Former hypervisor URIs, whose guests are left in place and no longer managed. */
  abandonUris?: Input<string[] | undefined>;
  /** Start guests despite insufficient memory or pool space. @default false */
  allowOvercommit?: Input<boolean | undefined>;
  /** Adopt declared guests from another stack, or after this stack's state was lost. @default false */
  takeOver?: Input<boolean | undefined>;
  /** The timeout of a graceful shutdown. A guest that is being deleted is then powered off. @default "2m" */
  shutdownTimeout?: Input<string | undefined>;
  /** The timeout of bootstrap, after which logs are gathered. @default "65m" */
  bootstrapTimeout?: Input<string | undefined>;
  /** The timeout of the whole install. @default "3h" */
  timeout?: Input<string | undefined>;
}

interface Installer {
  /** The path of the executable. Default: `openshift-install` on `PATH`. */
  path?: string;
  /** The OKD release to download instead. Requires `sha256`. */
  version?: string;
  /** The checksum of the release's `openshift-install-linux` archive. */
  sha256?: string;
  /** The URL of the archive on a mirror. */
  url?: string;
}

interface Image {
  /** The path of a qcow2 or raw image: uncompressed, gz or xz. */
  file?: string;
  /** The URL of a qcow2 or raw image. Requires `sha256`. */
  url?: string;
  /** The checksum of the image file, before decompression. */
  sha256?: string;
  /** The path or URL of a CoreOS stream. New guests use its current release. */
  stream?: string;
}

interface Hypervisors {
  /** The libvirt connection URI: local, `qemu+ssh` or `qemu+tls`. @default "qemu:///system" */
  uri?: string;
  /** An active storage pool of type `dir`, `fs` or `netfs`. @default "default" */
  pool?: string;
}

interface Network {
  /** The nodes' subnet. */
  cidr: string;
  /** An existing bridge with DHCP and DNS. Default: a managed network. */
  bridge?: string;
  /** The name of the managed network. Default: the cluster's name. */
  name?: string;
  /** The hypervisor's address in `cidr`. Default: the first host address. */
  gateway?: string;
  /** libvirt's forward mode. @default "nat" */
  forward?: "nat" | "route" | "open";
  /** The range for pods. Each node gets a /23. Immutable. @default "10.128.0.0/14" */
  pods?: string;
  /** The range for Services. Immutable. @default "172.30.0.0/16" */
  services?: string;
}

interface LoadBalancer {
  /** HAProxy's address for the nodes. Default: the managed network's gateway. */
  address?: string;
  /** HAProxy's address for other clients. Does not serve port 22623. */
  publicAddress?: string;
  /** HAProxy's host as `[user@]host[:port]`, with a known host key. Default: this machine. */
  ssh?: string;
  /** The SSH private key. Default: from the SSH config. */
  identityFile?: string;
  /** The SSH known hosts file. Default: from the SSH config. */
  knownHostsFile?: string;
  /** Run commands on HAProxy's host with `sudo -n`. @default false */
  sudo?: boolean;
  /** HAProxy's config file, to which the run adds this cluster's frontends and backends. @default "/etc/haproxy/haproxy.cfg" */
  configFile?: string;
  /** The master socket, as passed to HAProxy's `-S`. @default "/run/haproxy-master.sock" */
  masterSocket?: string;
  /** The timeout for draining the bootstrap node's connections. @default "30s" */
  drainTimeout?: string;
}

interface Bootstrap {
  /** The node's IP address. Immutable. */
  address: string;
  /** A key of `hypervisors`. Required if there are several. */
  hypervisor?: string;
  /** The CPU count. A change applies at the next cold start. @default 4 */
  cpus?: number;
  /** The memory size. A change applies at the next cold start. @default "16GiB" */
  memory?: string;
  /** The disk size, raised to at least the image's size. A disk never shrinks. @default "100GiB" */
  disk?: string;
  /** The MAC address. Default: derived from the names of the stack and the guest. */
  mac?: string;
}

interface Computes {
  /** The node's IP address. Immutable. */
  address: string;
  /** A key of `hypervisors`. Required if there are several. */
  hypervisor?: string;
  /** The CPU count. A change applies at the next cold start. @default 2 */
  cpus?: number;
  /** The memory size. A change applies at the next cold start. @default "8GiB" */
  memory?: string;
  /** The disk size, raised to at least the image's size. A disk never shrinks. @default "100GiB" */
  disk?: string;
  /** The MAC address. Default: derived from the names of the stack and the guest. */
  mac?: string;
}

interface ExtraNodes {
  /** The node's IP address. Immutable. */
  address: string;
  /** A key of `hypervisors`. Required if there are several. */
  hypervisor?: string;
  /** The CPU count. A change applies at the next cold start. @default 2 */
  cpus?: number;
  /** The memory size. A change applies at the next cold start. @default "2GiB" */
  memory?: string;
  /** The disk size, raised to at least the image's size. A disk never shrinks. @default "20GiB" */
  disk?: string;
  /** The MAC address. Default: derived from the names of the stack and the guest. */
  mac?: string;
  /** The base image. */
  image: Image;
  /** An Ignition config, as JSON text. Stored as a secret. */
  ignition?: string;
  /** The path of an Ignition config. */
  ignitionFile?: string;
  /** cloud-init user data. Stored as a secret. */
  cloudInit?: string;
  /** The path of cloud-init user data. */
  cloudInitFile?: string;
}

interface Kustomize {
  /** The release, such as `5.1.0`. */
  version: string;
  /** The checksum of the release's archive for this platform. */
  sha256: string;
  /** The path at which to install the executable. */
  path: string;
  /** The URL of the archive on a mirror. */
  url?: string;
}
