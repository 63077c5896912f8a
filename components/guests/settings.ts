import * as z from "zod";
import { parseSection, throwIfInvalid } from "../../config/schema.ts";
import type { EntrySettings, GuestSpec } from "../../integrations/libvirt/context.ts";
import type { StoredPlacement } from "../../integrations/libvirt/former-hosts.ts";
import { checkDuplicateAddresses } from "../../integrations/libvirt/preflight.ts";
import { parseSize } from "../../integrations/libvirt/sizes.ts";
import type { SourceSettings } from "../../integrations/libvirt/sources.ts";
import { guestsSchema } from "./schema.ts";

export type Settings = z.output<typeof guestsSchema> &
  EntrySettings & { guests: (GuestSpec & SourceSettings)[]; storedPlacements: StoredPlacement[] };

/** Reads only these keys, because an older release may have accepted other values for the rest. */
const storedSchema = z.object({ uri: guestsSchema.shape.uri, domains: z.record(z.string(), z.unknown()) });

export function resolveSettings(
  entry: string,
  input: unknown,
  stack: string,
  stackId?: string,
  storedConfigs: unknown[] = [],
): Settings {
  const config = parseSection(entry, guestsSchema, input);
  const { network, bridge } = config;
  const violations = [network && bridge && "the entry has both a network and a bridge"];
  const guests = Object.entries(config.domains).flatMap(([name, { image = config.image, memory, disk, ...domain }]) => {
    if (!image) violations.push(`.domains.${name} has no image`);
    if (bridge && domain.address) violations.push(`.domains.${name}.address cannot be reserved on a bridge`);
    return image
      ? { ...domain, name, hostname: name, image, memoryBytes: parseSize(memory), diskBytes: parseSize(disk) }
      : [];
  });
  throwIfInvalid(entry, violations, checkDuplicateAddresses(guests));
  const storedPlacements = storedConfigs
    .flatMap((stored) => storedSchema.safeParse(stored).data ?? [])
    .map(({ uri, domains }) => ({ uris: [uri], domainNames: Object.keys(domains) }));
  const networkName = bridge ?? network ?? "default";
  return { ...config, stack, stackId, entry, guests, storedPlacements, networkName, isBridged: !!bridge };
}
