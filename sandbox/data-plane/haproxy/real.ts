// The real controller as a DataPlane, with an API server of its own.
import { isDeepStrictEqual } from "node:util";
import { join } from "node:path";
import type { Client } from "../../../kubernetes/client.ts";
import { CONFIG_MAP, INGRESS_CLASS, NAMESPACE } from "../../../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject, type ObjectRef } from "../../../kubernetes/objects.ts";
import { ControlPlane } from "../../control-plane.ts";
import { buildManifest, createObjects, type Manifest } from "../../manifests.ts";
import { LOOPBACK } from "../../processes.ts";
import type { DataPlane } from "../data-plane.ts";
import { Controller } from "./controller.ts";
import { CONTROLLER_NAMESPACE, DEFAULT_CLASS, getSettings, type HAProxyOptions } from "./options.ts";

const SETTINGS = `${CONTROLLER_NAMESPACE}/settings`;
const PATTERN_FILES = `${CONTROLLER_NAMESPACE}/pattern-files`;
const WATCHED_KINDS = ["Ingress", "Service", "EndpointSlice", "Secret"];

/** Each update restarts the controller, so that the result does not depend on earlier objects. */
export async function createRealHAProxy(
  program: string,
  directory: string,
  options: HAProxyOptions,
): Promise<DataPlane> {
  const controlPlane = await ControlPlane.create(join(directory, "control-plane"));
  const kubeconfig = controlPlane.getKubeconfigPath("admin");
  const flags = { kubeconfig, configmap: SETTINGS, "configmap-patternfiles": PATTERN_FILES, "sync-period": "300ms" };
  const controller = await Controller.create(program, directory, flags, options);
  controlPlane.startEtcd();
  await controlPlane.startApiServer();
  const className = options.ingressClass ?? DEFAULT_CLASS;
  const applied = new Map<string, Manifest>();
  return {
    address: LOOPBACK,
    httpPort: controller.ports["http-bind-port"],
    httpsPort: controller.ports["https-bind-port"],
    async update(objects) {
      await controller.stop();
      await replaceObjects(controlPlane.client, applied, [
        buildManifest(INGRESS_CLASS, className, {
          spec: { controller: `haproxy.org/ingress-controller/${className}` },
        }),
        buildManifest(CONFIG_MAP, SETTINGS, { data: getSettings(objects, options) }),
        buildManifest(CONFIG_MAP, PATTERN_FILES, { data: { ...options.files } }),
        ...objects.filter(({ kind }) => WATCHED_KINDS.includes(kind)).map(toManifest),
      ]);
      await controller.restart();
    },
    async stop() {
      await Promise.all([controller.close(), controlPlane.processes.stop()]);
    },
  };
}

/** Omits the fields that the API server assigns. */
function toManifest(object: KubeObject & { spec?: object }): Manifest {
  const { name, namespace = "default", labels, annotations } = object.metadata;
  const spec = object.spec && { ...object.spec, clusterIP: undefined, clusterIPs: undefined };
  return { ...object, metadata: { name, namespace, labels, annotations }, spec, status: undefined };
}

/** Makes the cluster hold `manifests`, and records them in `applied`. */
async function replaceObjects(client: Client, applied: Map<string, Manifest>, manifests: Manifest[]): Promise<void> {
  const toRef = ({ apiVersion, kind, metadata }: Manifest): ObjectRef => ({ apiVersion, kind, ...metadata });
  const desired = new Map(manifests.map((manifest) => [getDisplayName(toRef(manifest)), manifest]));
  for (const [key, manifest] of applied) {
    if (isDeepStrictEqual(desired.get(key), manifest)) continue;
    await client.write({ verb: "delete", ref: toRef(manifest), body: {} });
    applied.delete(key);
  }
  for (const name of new Set(manifests.flatMap(({ metadata }) => metadata.namespace ?? [])))
    if (!(await client.get({ ...NAMESPACE, name }))) await createObjects(client, buildManifest(NAMESPACE, name));
  for (const [key, manifest] of desired) {
    if (applied.has(key)) continue;
    await createObjects(client, manifest);
    applied.set(key, manifest);
  }
}
