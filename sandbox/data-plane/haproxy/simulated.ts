// Real HAProxy with a rendered configuration, in place of the controller.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import { listenOnLoopback, LOOPBACK, reservePorts, waitUntil } from "../../processes.ts";
import type { DataPlane } from "../data-plane.ts";
import { findFaultySnippets } from "./backends.ts";
import { startNameServer } from "./name-server.ts";
import type { HAProxyOptions } from "./options.ts";
import { CONFIG_FILE, countListeners, HAProxyProcess, validateConfig } from "./process.ts";
import { renderFiles } from "./render.ts";

export interface SimulatedHAProxy extends DataPlane {
  /** Applies `objects` to the running HAProxy, as one sync of the controller. `update` restarts HAProxy instead. */
  sync(objects: KubeObject[]): Promise<void>;
}

export async function createSimulatedHAProxy(root: string, options: HAProxyOptions): Promise<SimulatedHAProxy> {
  const directory = join(root, "config");
  const localServer = createServer(({ url = "" }, response) => {
    const isHealthCheck = /^\/health?z(\?|$)/.test(url);
    response.statusCode = isHealthCheck ? 200 : 404;
    response.setHeader("content-type", "text/plain; charset=utf-8").removeHeader("connection");
    response.end(isHealthCheck ? "" : "Not Found");
  });
  const localPort = await listenOnLoopback(localServer);
  const nameServer = await startNameServer(options, 0);
  const dnsPort = nameServer.address().port;
  const ports = await reservePorts("http", "https", "offload");
  const listeners = {
    http: `${LOOPBACK}:${ports.http}`,
    https: `${LOOPBACK}:${ports.https}`,
    offload: `${LOOPBACK}:${ports.offload}`,
  };
  const haproxy = new HAProxyProcess(root, directory);
  const faultySnippets = new Set<string>();
  let loadedFiles: unknown;

  /** Disables each backend snippet in which HAProxy reports an error, until its text changes, and tries again. */
  const sync = async (objects: KubeObject[]): Promise<void> => {
    const files = renderFiles(objects, { ...options, directory, listeners, localPort, dnsPort, faultySnippets });
    replaceFiles(directory, files);
    // The controller updates the maps of the running process before it validates and loads the new configuration.
    for (const [path, rows] of files)
      if (path.startsWith("maps/")) await haproxy.replaceMap(join(directory, path), rows);
    // A change of maps alone causes no reload.
    const otherFiles = new Map([...files].filter(([path]) => !path.startsWith("maps/")));
    if (isDeepStrictEqual(otherFiles, loadedFiles)) return;
    const errors = await validateConfig(directory);
    if (errors === undefined) {
      loadedFiles = otherFiles;
      return haproxy.load();
    }
    const origins = findFaultySnippets(files.get(CONFIG_FILE) ?? "", errors);
    if (origins.length === 0) throw new Error(`HAProxy rejected the configuration: ${errors}`);
    for (const origin of origins) faultySnippets.add(origin);
    return sync(objects);
  };
  const stopHAProxy = async (): Promise<void> => {
    await haproxy.stop();
    await waitUntil("HAProxy has exited", () => countListeners(ports.http) === 0);
  };

  return {
    address: LOOPBACK,
    httpPort: ports.http,
    httpsPort: ports.https,
    sync,
    async update(objects) {
      await stopHAProxy();
      faultySnippets.clear();
      loadedFiles = undefined;
      await sync(objects);
    },
    async stop() {
      await stopHAProxy();
      nameServer.close();
      localServer.close().closeAllConnections();
    },
  };
}

function replaceFiles(directory: string, files: Map<string, string>): void {
  for (const name of ["certs", "maps", "patterns"]) rmSync(join(directory, name), { recursive: true, force: true });
  for (const [path, contents] of files) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), contents);
  }
}
