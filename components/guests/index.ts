import { defineStandaloneComponent } from "../runbook.ts";
import type { LibvirtGuestArgs } from "./args.ts";
import type { LibvirtGuestOutputs } from "./schema.ts";

export type { LibvirtGuestArgs, LibvirtGuestOutputs };

/** Manages the guests of one libvirt hypervisor. */
export class LibvirtGuest extends defineStandaloneComponent<LibvirtGuestArgs, LibvirtGuestOutputs>("guests") {}
