// HAProxy that follows a sandbox's API server, as an installed controller does.
import { CONFIG_MAP, type DataObject, INGRESS, SECRET, SERVICE } from "../../../kubernetes/kinds.ts";
import { type KubeObject, parseNamespacedName } from "../../../kubernetes/objects.ts";
import { getErrorMessage } from "../../../lib/diagnostics.ts";
import type { ControlPlane } from "../../control-plane.ts";
import { LOOPBACK } from "../../processes.ts";
import { runSimulator, type Simulator } from "../../simulator.ts";
import type { DataPlane } from "../data-plane.ts";
import { Controller } from "./controller.ts";
import type { HAProxyOptions } from "./options.ts";
import { createSimulatedHAProxy } from "./simulated.ts";

export interface FollowerOptions extends Omit<HAProxyOptions, "settings" | "files"> {
  /** The values of `--configmap` and `--configmap-patternfiles`. */
  configMaps: { settings: string; files: string };
  /** The renderer's source of EndpointSlices, because the API server rejects loopback endpoints. */
  buildEndpointSlices: (services: KubeObject[]) => KubeObject[];
}

export interface Follower extends Omit<DataPlane, "update"> {
  /** The messages of the syncs that HAProxy rejected as a whole. It then keeps its previous configuration. */
  listSyncErrors(): string[];
}

/** Uses the controller in RUNBOOKS_HAPROXY_CONTROLLER if it is set. `directory` gets the configuration and the logs. */
export function followCluster(
  controlPlane: ControlPlane,
  directory: string,
  options: FollowerOptions,
): Promise<Follower> {
  const program = process.env.RUNBOOKS_HAPROXY_CONTROLLER;
  return program
    ? followWithController(program, controlPlane, directory, options)
    : followWithRenderer(controlPlane, directory, options);
}

async function followWithController(
  program: string,
  controlPlane: ControlPlane,
  directory: string,
  options: FollowerOptions,
): Promise<Follower> {
  const { settings, files } = options.configMaps;
  const kubeconfig = controlPlane.getKubeconfigPath("admin");
  // The controller signals HAProxy without waiting for it, so the period must exceed the time that a reload takes.
  const flags = { kubeconfig, configmap: settings, "configmap-patternfiles": files, "sync-period": "2s" };
  const controller = await Controller.create(program, directory, flags, options);
  await controller.restart();
  return {
    address: LOOPBACK,
    httpPort: controller.ports["http-bind-port"],
    httpsPort: controller.ports["https-bind-port"],
    listSyncErrors: () => controller.listSyncErrors(),
    stop: () => controller.close(),
  };
}

async function followWithRenderer(
  { client }: ControlPlane,
  directory: string,
  options: FollowerOptions,
): Promise<Follower> {
  const current: HAProxyOptions = { ...options };
  const haproxy = await createSimulatedHAProxy(directory, current);
  await haproxy.update([]);
  const errors: string[] = [];
  const simulateController: Simulator = async (cache) => {
    const [settings, files] = await Promise.all(
      [options.configMaps.settings, options.configMaps.files].map((path) =>
        cache.get<DataObject>({ ...CONFIG_MAP, ...parseNamespacedName(path) }),
      ),
    );
    const objects = (await Promise.all([INGRESS, SERVICE, SECRET].map((kind) => cache.list(kind)))).flat();
    Object.assign(current, { settings: settings?.data, files: files?.data });
    await haproxy.sync([...objects, ...options.buildEndpointSlices(objects)]).catch((error: unknown) => {
      errors.push(getErrorMessage(error));
    });
  };
  const abort = new AbortController();
  const simulation = runSimulator(client, simulateController, abort.signal);
  return {
    ...haproxy,
    listSyncErrors: () => errors,
    async stop() {
      abort.abort();
      await simulation;
      await haproxy.stop();
    },
  };
}
