// Detects a config change that would leave guests on a hypervisor that the entry no longer names.
import { createError, type Diagnostic, getErrorMessage } from "../../lib/diagnostics.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import { isOwnedBy } from "../../reconciler/ownership.ts";
import type { EntrySettings } from "./context.ts";
import { type Domain, type Host, readDomains } from "./host.ts";
import { Virsh } from "./virsh.ts";

/** The hypervisors and the domain names of a config in the stack's state. */
export interface StoredPlacement {
  uris: string[];
  domainNames: string[];
}

/** Two URIs can name one hypervisor, so a former URI is contacted only if a stored guest is on none of `hosts`. */
export async function checkFormerHosts(
  settings: EntrySettings & { storedPlacements: StoredPlacement[] },
  hosts: { uri: string; host: Host }[],
  signal: AbortSignal,
): Promise<Diagnostic[]> {
  const { entry, storedPlacements, abandonUris } = settings;
  const listOwnedNames = (domains: Domain[]): string[] =>
    domains.filter(({ metadata }) => isOwnedBy(settings, metadata)).map(({ name }) => name);
  const currentNames = new Set(hosts.flatMap(({ host }) => listOwnedNames(host.domains)));
  const formerUris = new Set(
    storedPlacements
      .filter(({ domainNames }) => !currentNames.isSupersetOf(new Set(domainNames)))
      .flatMap(({ uris }) => uris),
  ).difference(new Set([...hosts.map(({ uri }) => uri), ...abandonUris]));

  const checkUri = async (uri: string): Promise<Diagnostic[]> => {
    const hint = `Restore the URI, and remove or migrate its guests first. To leave them unmanaged, add ${uri} to abandonUris.`;
    const reportOrphans = (cause: string): Diagnostic[] => [
      createError(
        "libvirt/guests-orphaned",
        `${entry} no longer names the hypervisor ${uri}, which ${cause}.`,
        hint,
        uri,
      ),
    ];
    try {
      const orphans = listOwnedNames(await readDomains(new Virsh(uri, signal))).filter(
        (name) => !currentNames.has(name),
      );
      return orphans.length > 0 ? reportOrphans(`still has the guests ${formatList(orphans)}`) : [];
    } catch (error) {
      signal.throwIfAborted();
      return reportOrphans(`could not be checked for guests: ${toSingleLine(getErrorMessage(error))}`);
    }
  };
  return (await Promise.all([...formerUris].map(checkUri))).flat();
}
