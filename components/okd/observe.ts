import { join } from "node:path";
import { observeLoadBalancer } from "../../integrations/haproxy/load-balancer.ts";
import { observeEntryHost } from "../../integrations/libvirt/context.ts";
import { type Image, observeSource, resolveImage } from "../../integrations/libvirt/sources.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { retryAfterFirstSuccess } from "../../lib/io-errors.ts";
import { observeApi } from "./api.ts";
import { readCredentials } from "./credentials.ts";
import { checkFormerLocations } from "./former-locations.ts";
import { checkInstallerMissing, readInstallDirectory, STREAM_FILE } from "./installer.ts";
import { getNodesByRole, type Settings } from "./settings.ts";
import { buildState, type Infrastructure, type InfrastructureState, type Observation } from "./state.ts";
import { observeWorkstation } from "./workstation.ts";

export function observeInfrastructure(settings: Settings, cache: ObjectCache): Promise<Infrastructure> {
  const readAll = async (signal: AbortSignal): Promise<Infrastructure> => {
    const pendingHypervisors = Object.entries(settings.hypervisors).map(async ([hypervisor, { uri, pool }]) => {
      return { hypervisor, uri, pool, host: await observeEntryHost({ ...settings, uri, pool }, signal) };
    });
    const [hypervisors, loadBalancer, credentials, installDirectory, workstation] = await Promise.all([
      Promise.all(pendingHypervisors),
      observeLoadBalancer(settings.loadBalancer, signal),
      readCredentials(settings, signal),
      readInstallDirectory(settings.installDir),
      observeWorkstation(settings),
    ]);
    return { hypervisors, loadBalancer, credentials, installDirectory, workstation };
  };
  return cache.poll("infrastructure", (signal) => retryAfterFirstSuccess(settings, signal, () => readAll(signal)));
}

export async function observe(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const infrastructure = await observeInfrastructure(settings, cache);
  const state = buildState(settings, infrastructure, { runId: "", startedAt: 0, attempts: [] });

  const hasApi = state.credentials && getNodesByRole(state, "controller").some(({ domain }) => domain?.isActive);
  const pendingSources = settings.nodes.map(async ({ name, image, ...node }) => {
    const configPath = `${settings.entry}.extraNodes.${node.hostname}`;
    return [name, image && (await observeSource(cache, configPath, { ...node, image }))] as const;
  });
  const [api, image, sources, isInstallerMissing, formerLocationDiagnostics] = await Promise.all([
    hasApi ? observeApi(settings, cache, state.undeclaredDomains.length > 0) : { apiError: "no controller is running" },
    observeNodeImage(state, cache),
    Promise.all(pendingSources),
    !state.credentials && cache.poll("installer", () => checkInstallerMissing(settings)),
    cache.poll("former locations", (signal) => checkFormerLocations(settings, infrastructure, signal)),
  ]);
  const extraNodeSources = Object.fromEntries(sources);
  const checks = { isInstallerMissing, formerLocationDiagnostics };
  return { ...infrastructure, ...api, ...checks, image, extraNodeSources, now: Date.now() };
}

async function observeNodeImage(state: InfrastructureState, cache: ObjectCache): Promise<Image | undefined> {
  const { settings, credentials, installDirectory } = state;
  const nodes = getNodesByRole(state, "controller", "compute");
  const installedImage = nodes.some(({ disk }) => disk) ? credentials?.image : undefined;
  // This machine may not have the image file, which only a new node requires.
  if (installedImage && (!settings.image || nodes.every(({ disk }) => disk))) return installedImage;
  if (settings.image) return resolveImage(cache, settings.image);
  const stream = join(settings.installDir, STREAM_FILE);
  return installDirectory.assets?.hasStream ? resolveImage(cache, { stream }) : undefined;
}
