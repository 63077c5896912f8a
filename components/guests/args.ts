// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `LibvirtGuest`, which are also the keys of an entry of `runbooks:guests`. */
export interface LibvirtGuestArgs {
  /** The libvirt connection URI: local, `qemu+ssh` or `qemu+tls`. @default "qemu:///system" */
  uri?: Input<string | undefined>;
  /** An active storage pool of type `dir`, `fs` or `netfs`. @default "default" */
  pool?: Input<string | undefined>;
  /** An active libvirt network. Default: `default`. */
  network?: Input<string | undefined>;
  /** A bridge on the hypervisor, instead of `network`. */
  bridge?: Input<string | undefined>;
  /** The default base image of the guests. */
  image?: Input<Image | undefined>;
  /** The guests, by domain name. */
  domains: Input<Partial<Record<string, Domains>>>;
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
  /** The timeout of the entry, including downloads. @default "30m" */
  timeout?: Input<string | undefined>;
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

interface Domains {
  /** The CPU count. A change applies at the next cold start. @default 2 */
  cpus?: number;
  /** The memory size. A change applies at the next cold start. @default "2GiB" */
  memory?: string;
  /** The disk size, raised to at least the image's size. A disk never shrinks. @default "20GiB" */
  disk?: string;
  /** The MAC address. Default: derived from the names of the stack and the guest. */
  mac?: string;
  /** The base image. Default: the entry's `image`. */
  image?: Image;
  /** An Ignition config, as JSON text. Stored as a secret. */
  ignition?: string;
  /** The path of an Ignition config. */
  ignitionFile?: string;
  /** cloud-init user data. Stored as a secret. */
  cloudInit?: string;
  /** The path of cloud-init user data. */
  cloudInitFile?: string;
  /** The address to reserve in the network's DHCP server. */
  address?: string;
  /** If `false`, the guest is shut down. @default true */
  running?: boolean;
  /** Start the guest with the hypervisor, unless `running` is `false`. @default true */
  autostart?: boolean;
}
