// Runs real nginx with the configuration that ingress-nginx would give it.
import { hash } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import { LOOPBACK, ProcessSupervisor, reservePorts, waitUntil } from "../../processes.ts";
import { createCertificate } from "../../tls.ts";
import { sendRequest } from "../client.ts";
import type { DataPlane, DataPlaneOptions } from "../data-plane.ts";
import { MODULE_PATHS, renderConfig } from "./config.ts";

const NGINX_PATH = "/usr/sbin/nginx";
const TIMEOUT_MS = 30_000;

/** The supervisor kills only this shell. The master process then gets SIGTERM, and stops its workers. */
const LAUNCH_SCRIPT = 'setpriv --pdeathsig TERM "$@" & wait';

/** Undefined if nginx can run on this machine. */
export function getNginxUnavailableReason(): string | undefined {
  const missingPath = [NGINX_PATH, ...MODULE_PATHS].find((path) => !existsSync(path));
  return missingPath && `${missingPath} is missing; .ci/run installs Debian's nginx with its modules`;
}

/** `startNginx` and `update` reject with nginx's message if the configuration is invalid. */
export async function startNginx(objects: KubeObject[], options: DataPlaneOptions = {}): Promise<DataPlane> {
  const directory = mkdtempSync(join(tmpdir(), "runbooks-nginx-"));
  const processes = new ProcessSupervisor(directory);
  const ports = await reservePorts("http", "https", "terminator", "internal");
  const { cert, key } = createCertificate("Default certificate", ["ingress.local"], 365);
  const baseArgs = ["-p", directory, "-c"];
  const pidPath = join(directory, "nginx.pid");
  let generation = 0;
  let workerPid: string | undefined;

  const writeFile = (content: string): string => {
    const path = join(directory, hash("sha1", content));
    if (!existsSync(path)) writeFileSync(path, content);
    return path;
  };
  const readWorkerPid = async (): Promise<string | undefined> => {
    const internal = { address: LOOPBACK, httpPort: ports.internal, httpsPort: 0 };
    const [servedGeneration, pid] = (await sendRequest(internal, { url: "http://nginx/generation" })).body.split(" ");
    return Number(servedGeneration) === generation ? pid : undefined;
  };
  const update = async (newObjects: KubeObject[]): Promise<void> => {
    const config = renderConfig(newObjects, {
      ...options,
      ports,
      writeFile,
      defaultPem: cert + key,
      generation: ++generation,
    });
    writeFileSync(join(directory, "next.conf"), config);
    const check = await execa(NGINX_PATH, ["-t", "-q", ...baseArgs, "next.conf"], { reject: false });
    if (check.failed) throw new Error(`nginx rejected the configuration: ${check.stderr}`);
    renameSync(join(directory, "next.conf"), join(directory, "nginx.conf"));
    const oldWorkerPid = workerPid;
    if (oldWorkerPid) process.kill(Number(readFileSync(pidPath, "utf8")), "SIGHUP");
    else processes.start("nginx", "/bin/sh", ["-c", LAUNCH_SCRIPT, "sh", NGINX_PATH, ...baseArgs, "nginx.conf"]);
    workerPid = await waitUntil(`nginx serves the configuration (logs: ${directory})`, readWorkerPid, TIMEOUT_MS);
    await waitUntil("nginx's old worker stops accepting connections", () => !isAccepting(oldWorkerPid), TIMEOUT_MS);
  };
  const stop = async (): Promise<void> => {
    await processes.stop();
    if (workerPid) await waitUntil("nginx exits", () => !existsSync(pidPath), TIMEOUT_MS);
    rmSync(directory, { recursive: true, force: true });
  };

  try {
    await update(objects);
  } catch (error) {
    await stop();
    throw error;
  }
  return { address: LOOPBACK, httpPort: ports.http, httpsPort: ports.https, update, stop };
}

function isAccepting(workerPid: string | undefined): boolean {
  const path = `/proc/${workerPid}/cmdline`;
  return existsSync(path) && !readFileSync(path, "utf8").includes("shutting down");
}
