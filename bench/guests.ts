// Defines stopped guests, each with a disk and a cloud-init image, on a new hypervisor.
import assert from "node:assert";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildDomainXml } from "../integrations/libvirt/domain-xml.ts";
import type { Host } from "../integrations/libvirt/host.ts";
import { deriveMac, deriveUuid } from "../integrations/libvirt/names.ts";
import { buildSeedImage } from "../integrations/libvirt/seed-image.ts";
import { buildTestImage, getUnavailableReason, Hypervisor } from "../sandbox/libvirt/hypervisor.ts";
import {
  compareCandidates,
  generateNames,
  type Job,
  type Sample,
  timeProcess,
  withTemporaryDirectory,
} from "./measure.ts";
import { settings } from "./settings.ts";
import { forEachInterface, Stack } from "./stack.ts";

const CLOUD_INIT = "#cloud-config";

/** The guests' reserved addresses, by name. */
type Guests = Map<string, string | undefined>;
type Definer = (hypervisor: Hypervisor, directory: string) => Promise<Sample>;

export const runJob: Job = async (scale) => {
  if (getUnavailableReason()) return console.log(`\nGuests are skipped: ${getUnavailableReason()}.`);
  const names = generateNames("guest", 10 * scale);
  await compareDefiners(
    `Defining ${names.length} guests`,
    new Map(names.map((name, index) => [name, `10.77.0.${index + 2}`])),
  );
  // libvirt rebuilds the network's firewall rules for each DHCP reservation, which takes longer than all other work.
  await compareDefiners(
    `Defining ${names.length} guests without addresses`,
    new Map(names.map((name) => [name, undefined])),
  );
};

function compareDefiners(title: string, guests: Guests): Promise<void> {
  const domains = Object.fromEntries(
    [...guests].map(([name, address]) => [name, { running: false, disk: "64MiB", address, cloudInit: CLOUD_INIT }]),
  );
  return compareCandidates(
    title,
    forEachInterface((interfaceName) =>
      withNewHypervisor(guests, async ({ uri, commandPrefix }, directory) => {
        const lab = { uri, network: "lab", image: { file: buildTestImage() }, domains };
        const stack = await Stack.create(directory, interfaceName, { guests: { lab } }, commandPrefix);
        const { seconds } = await stack.run("up");
        if (settings.targets) return { seconds };
        return { seconds, note: `no-op preview ${(await stack.runNoOpPreview()).seconds.toFixed(1)} s` };
      }),
    ),
    {
      virsh: () =>
        withNewHypervisor(guests, ({ uri, pool }, directory) =>
          timeProcess(["virsh", "--quiet", "--connect", uri, prepareScript(guests, pool, directory)], {
            cwd: directory,
          }),
        ),
    },
  );
}

/** Throws unless `defineGuests` creates every domain, volume and reservation. */
function withNewHypervisor(guests: Guests, defineGuests: Definer): Promise<Sample> {
  return withTemporaryDirectory(async (directory) => {
    await using cleanup = new AsyncDisposableStack();
    const hypervisor = cleanup.adopt(await Hypervisor.start(), (resource) => resource.stop());
    await hypervisor.addNetwork("lab", "10.77.0");
    const sample = await defineGuests(hypervisor, directory);
    const domains = (await hypervisor.runVirsh("list", "--all", "--name")).split("\n");
    const reservations = (await hypervisor.runVirsh("net-dumpxml", "lab")).match(/<host /g) ?? [];
    assert.deepEqual(
      [domains.length, readdirSync(hypervisor.pool).length, reservations.length],
      [guests.size, 2 * guests.size + 1, [...guests.values()].filter(Boolean).length],
    );
    return sample;
  });
}

/** Returns the commands for one virsh process, which makes no checks. Writing their input files is not timed. */
function prepareScript(guests: Guests, poolPath: string, directory: string): string {
  const host = { hasKvm: false, pool: { path: poolPath } } as Host;
  const buildUpload = (volume: string, file: string): string =>
    `vol-create-as default ${volume} 0 --format raw; vol-upload --pool default ${volume} ${file}`;
  const guestCommands = [...guests].flatMap(([name, address]) => {
    const [uuid, mac, disk, config] = [deriveUuid("", name), deriveMac("", name), `${name}.qcow2`, `${name}.iso`];
    const metadata = { stack: "", entry: "", pool: "default", link: "lab", disk, config, createdAt: "" };
    const definition = { name, uuid, mac, cpus: 2, memoryBytes: 2 ** 31, isBridged: false, metadata };
    writeFileSync(join(directory, `${name}.xml`), buildDomainXml(definition, host));
    writeFileSync(
      join(directory, config),
      buildSeedImage({ "user-data": CLOUD_INIT, "meta-data": `instance-id: ${name}` }),
    );
    const reservation = `"<host mac='${mac}' name='${name}' ip='${address}'/>"`;
    return [
      buildUpload(config, config),
      `vol-create-as default ${disk} 64MiB --format qcow2 --backing-vol base --backing-vol-format qcow2`,
      ...(address ? [`net-update lab add ip-dhcp-host ${reservation} --live --config`] : []),
      `define ${name}.xml`,
    ];
  });
  return [buildUpload("base", buildTestImage()), "pool-refresh default", ...guestCommands].join("; ");
}
