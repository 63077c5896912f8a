// A sandbox for the tests of one file, and helpers that read and write its objects.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect } from "vitest";
import * as kinds from "../../kubernetes/kinds.ts";
import { getObjectRef, parseNamespacedName } from "../../kubernetes/objects.ts";
import { HISTORY_PREFIX } from "../../reconciler/history/record.ts";
import { type Sandbox, startSandbox } from "../../sandbox/sandbox.ts";

export const LEASE = { ...kinds.LEASE, namespace: "kube-system", name: "pulumi-runbooks" };

/** Returns a getter for the sandbox. `argo` adds Argo CD, and may be an object with its options. */
export function useSandbox({ argo, ...sandboxOptions } = {}) {
  let sandbox;
  let directory;
  beforeAll(async () => {
    directory = mkdtempSync(join(tmpdir(), "runbooks-sandbox-"));
    const argoOptions = argo && { argoNamespace: "argocd", tracking: "annotation", waveDelaySeconds: 0, ...argo };
    sandbox = await startSandbox(directory, { ...sandboxOptions, argo: argoOptions });
  });
  afterAll(async () => {
    await sandbox?.stop();
    rmSync(directory, { recursive: true, force: true });
  });
  return (): Sandbox => sandbox;
}

/** The sections of a stack that targets the sandbox. */
export function buildStackConfig(sandbox, sections, kubeconfig = sandbox.controlPlane.getKubeconfigPath("operator")) {
  return { cluster: { kubeconfig }, ...sections };
}

export function buildRef(kind, path) {
  return path.includes("/") ? { ...kind, ...parseNamespacedName(path) } : { ...kind, name: path };
}

export async function patchObject(sandbox, target, body) {
  return sandbox.client.write({ verb: "patch", ref: target, body });
}

export async function deleteObject(sandbox, target) {
  return sandbox.client.write({ verb: "delete", ref: target, body: { propagationPolicy: "Background" } });
}

/** Lists the objects of `objectKinds`, except the run history, which differs between any two runs. */
export async function listObjects(sandbox, ...objectKinds) {
  const lists = await Promise.all(objectKinds.map((kind) => sandbox.client.list(kind)));
  return lists.flatMap(({ items }) => items).filter(({ metadata }) => !metadata.name.startsWith(HISTORY_PREFIX));
}

/** Like `listObjects`, but without the objects that Kubernetes creates. */
export async function listUserObjects(sandbox, ...objectKinds) {
  const objects = await listObjects(sandbox, ...objectKinds);
  return objects.filter(({ metadata }) => !/^(kube|system:|(extension-)?apiserver-)/.test(metadata.name));
}

/** Deletes every object of `objectKinds` in order, then the Leases. This is faster than restoring a snapshot. */
export async function deleteAllObjects(sandbox, ...objectKinds) {
  for (const kind of [...objectKinds, kinds.LEASE]) {
    await expect
      .poll(
        async () => {
          const remaining = await listUserObjects(sandbox, kind);
          const removals = remaining.map(async (object) => {
            if (object.metadata.finalizers)
              await patchObject(sandbox, getObjectRef(object), { metadata: { finalizers: null } });
            await deleteObject(sandbox, getObjectRef(object));
          });
          await Promise.allSettled(removals);
          return remaining;
        },
        { interval: 5 },
      )
      .toEqual([]);
  }
}

/** Runs `action`, and adds the `writes` that the API server's audit log recorded meanwhile to its result. */
export async function recordWrites(sandbox, action) {
  const initialCount = sandbox.controlPlane.readAuditedWrites().length;
  const result = await action();
  return { ...result, writes: sandbox.controlPlane.readAuditedWrites().slice(initialCount) };
}
