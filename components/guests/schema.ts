import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import * as libvirt from "../../integrations/libvirt/schema.ts";

const domainSchema = z
  .strictObject({
    ...libvirt.buildHardwareFields(2, "2GiB", "20GiB"),
    image: libvirt.imageSchema.optional().describe("The base image. Default: the entry's `image`."),
    ...libvirt.bootConfigFields,
    address: libvirt.ipv4Schema.optional().describe("The address to reserve in the network's DHCP server."),
    running: booleanSchema.default(true).describe("If `false`, the guest is shut down."),
    autostart: booleanSchema
      .default(true)
      .describe("Start the guest with the hypervisor, unless `running` is `false`."),
  })
  .refine(...libvirt.SINGLE_BOOT_CONFIG_RULE);

export const guestsSchema = z.strictObject({
  ...libvirt.hypervisorFields,
  network: libvirt.nameSchema.optional().describe("An active libvirt network. Default: `default`."),
  bridge: libvirt.nameSchema.optional().describe("A bridge on the hypervisor, instead of `network`."),
  image: libvirt.imageSchema.optional().describe("The default base image of the guests."),
  domains: z.record(libvirt.hostnameSchema, domainSchema.prefault({})).describe("The guests, by domain name."),
  ...libvirt.safetyFields,
  timeout: durationSchema.default("30m").describe("The timeout of the entry, including downloads."),
});

/** The guests, by domain name. */
export interface LibvirtGuestOutputs {
  [name: string]: {
    /** The domain's UUID. */
    uuid: string;
    /** The MAC address of the domain's network interface. */
    mac: string;
    /** The reserved IP address, if the config has one. */
    address?: string;
  };
}
