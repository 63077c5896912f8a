import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import type { DataPlane } from "../data-plane.ts";
import { readControllerVersion } from "./controller.ts";
import type { HAProxyOptions } from "./options.ts";
import { createRealHAProxy } from "./real.ts";
import { createSimulatedHAProxy } from "./simulated.ts";

/** The version whose behaviour the renderer reproduces. */
const RENDERED_VERSION = "3.0.1";

export interface HAProxy extends DataPlane {
  /** Holds haproxy.cfg, `maps` and `patterns`, until `stop`. */
  configDirectory: string;
}

/** The controller version of `startHAProxy`. */
export function getControllerVersion(): string {
  const program = process.env.RUNBOOKS_HAPROXY_CONTROLLER;
  return program ? readControllerVersion(program) : RENDERED_VERSION;
}

/** Starts HAProxy with the renderer, or with the controller in RUNBOOKS_HAPROXY_CONTROLLER. Each update reads `options` again. */
export async function startHAProxy(objects: KubeObject[], options: HAProxyOptions = {}): Promise<HAProxy> {
  const program = process.env.RUNBOOKS_HAPROXY_CONTROLLER;
  const directory = mkdtempSync(join(tmpdir(), "runbooks-haproxy-"));
  const dataPlane = await (program
    ? createRealHAProxy(program, directory, options)
    : createSimulatedHAProxy(directory, options));
  const stop = async (): Promise<void> => {
    await dataPlane.stop();
    rmSync(directory, { recursive: true, force: true });
  };
  try {
    await dataPlane.update(objects);
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...dataPlane, configDirectory: join(directory, "config"), stop };
}
