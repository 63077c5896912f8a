// A sandbox with one Node, whose kubelet runs processes and serves logs and exec.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect } from "vitest";
import { NAMESPACE, POD } from "../../kubernetes/kinds.ts";
import { KubeletServer } from "../../sandbox/kubelet-server.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { buildRef, useSandbox } from "./sandbox.ts";

export const NODE_NAME = "worker";

export function useKubeletSandbox() {
  const getSandbox = useSandbox({ nodes: [], objects: [buildManifest(NAMESPACE, "shop")] });
  let kubelet;
  beforeAll(async () => {
    kubelet = await KubeletServer.start(getSandbox().controlPlane);
    await createObjects(getSandbox().client, kubelet.buildNode(NODE_NAME));
    getSandbox().startSimulators((cache) => kubelet.syncContainers(cache));
  });
  afterAll(() => kubelet?.stop());
  /** The sandbox's directory is the working directory of each container. */
  const getPath = (name) => join(getSandbox().controlPlane.directory, name);
  return {
    getSandbox,
    getKubelet: () => kubelet,
    getPath,
    readLines: (name) =>
      existsSync(getPath(name)) ? readFileSync(getPath(name), "utf8").split("\n").slice(0, -1) : [],
    async startPod(name, labels = {}, containers = [{ name: "app", image: "app" }]) {
      const { client } = getSandbox();
      const fields = { metadata: { labels }, spec: { nodeName: NODE_NAME, containers } };
      await createObjects(client, buildManifest(POD, `shop/${name}`, fields));
      const ref = buildRef(POD, `shop/${name}`);
      await expect.poll(async () => (await client.get(ref)).status.phase).not.toBe("Pending");
      return ref;
    },
  };
}
