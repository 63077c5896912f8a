import type { Guest } from "./context.ts";
import type { Host } from "./host.ts";
import { buildMetadataXml, type DomainMetadata } from "./metadata.ts";
import { xml } from "./xml.ts";

type DomainDefinition = Pick<Guest, "name" | "uuid" | "mac" | "cpus" | "memoryBytes"> & {
  isBridged: boolean;
  metadata: DomainMetadata;
};

/** SELinux and AppArmor let QEMU read the volumes only if the XML names them by path, and Ignition through `sysinfo`. */
export function buildDomainXml(definition: DomainDefinition, { hasKvm, pool }: Host): string {
  const { name, uuid, mac, cpus, memoryBytes, isBridged, metadata } = definition;
  const configPath = `${pool.path}/${metadata.config}`;
  const ignition = xml`<sysinfo type="fwcfg"><entry name="opt/com.coreos/config" file="${configPath}"/></sysinfo>`;
  const seedDisk = xml`<disk type="file" device="disk">
      <driver name="qemu" type="raw"/><source file="${configPath}"/><target dev="vdb" bus="virtio"/><readonly/>
    </disk>`;
  const interfaceType = isBridged ? "bridge" : "network";
  return xml`<domain type="${hasKvm ? "kvm" : "qemu"}">
  <name>${name}</name>
  <uuid>${uuid}</uuid>
  <metadata>${buildMetadataXml(metadata)}</metadata>
  <memory unit="b">${memoryBytes}</memory>
  <vcpu>${cpus}</vcpu>
  <cpu mode="${hasKvm ? "host-passthrough" : "maximum"}"/>
  <os><type arch="x86_64" machine="q35">hvm</type><boot dev="hd"/></os>
  <features><acpi/><apic/></features>
  ${metadata.config?.endsWith(".ign") && ignition}
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" discard="unmap"/>
      <source file="${pool.path}/${metadata.disk}"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    ${metadata.config?.endsWith(".iso") && seedDisk}
    <interface type="${interfaceType}">
      <source ${interfaceType}="${metadata.link}"/><mac address="${mac}"/><model type="virtio"/>
    </interface>
    <console type="pty"/>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
  </devices>
</domain>`.text;
}
