// The sandbox as a user's test sees it.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { ObjectQuery } from "../kubernetes/client.ts";
import { CRD, DEPLOYMENT } from "../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject, type MergePatch, type ObjectRef } from "../kubernetes/objects.ts";
import { evaluateReadiness } from "../operations/wait/readiness.ts";
import { IMAGES } from "../sandbox/kubelet.ts";
import { createObjects, installCrds, type Manifest } from "../sandbox/manifests.ts";
import { waitUntil } from "../sandbox/processes.ts";
import { type Sandbox, startSandbox } from "../sandbox/sandbox.ts";
import type { LiveObject } from "../sdk/types.ts";

export interface ClusterContents {
  /** Created in order, after the CustomResourceDefinitions among them. */
  objects?: Manifest[];
}

const READY_TIMEOUT_MS = 60_000;

/**
 * Starts a real etcd, API server and controller manager on loopback. The first call on a machine installs them.
 *
 * @example
 * ```ts
 * await using cluster = await startTestCluster({ objects: [node] });
 * ```
 */
export async function startTestCluster({ objects = [] }: ClusterContents = {}): Promise<TestCluster> {
  const directory = mkdtempSync(join(tmpdir(), "runbooks-test-cluster-"));
  // If the start fails, the directory is kept, because the error refers to the logs in it.
  const cluster = new TestCluster(await startSandbox(directory, { crds: objects.filter(isCrd) }));
  try {
    // Until then the API server creates its default objects, which a test would attribute to the step.
    await waitUntil(
      "the API server is ready",
      () => cluster.sandbox.controlPlane.isServed("/readyz"),
      READY_TIMEOUT_MS,
    );
    await cluster.create(...objects.filter((manifest) => !isCrd(manifest)));
    return cluster;
  } catch (error) {
    await cluster.stop();
    throw error;
  }
}

/** A running sandbox. Its methods act as an administrator, and are never counted as writes of a step. */
export class TestCluster implements AsyncDisposable {
  /** @internal */
  readonly sandbox: Sandbox;

  /** @internal */
  constructor(sandbox: Sandbox) {
    this.sandbox = sandbox;
  }

  /** The path of an administrator's kubeconfig, for `kubectl` or another client. */
  get kubeconfig(): string {
    return this.sandbox.controlPlane.getKubeconfigPath("admin");
  }

  /** Returns undefined if the object does not exist. */
  get<T extends KubeObject = LiveObject>(ref: ObjectRef): Promise<NoInfer<T> | undefined> {
    return this.sandbox.client.get<T>(ref);
  }

  async list<T extends KubeObject = LiveObject>(query: ObjectQuery): Promise<NoInfer<T>[]> {
    return (await this.sandbox.client.list<T>(query)).items;
  }

  /** Waits until each CRD is served, and until each Deployment that can become ready is ready. */
  async create(...manifests: Manifest[]): Promise<void> {
    const { client } = this.sandbox;
    for (const manifest of manifests) await (isCrd(manifest) ? installCrds : createObjects)(client, manifest);
    for (const { metadata } of manifests.filter(isStartingDeployment)) {
      const ref = { ...DEPLOYMENT, namespace: metadata.namespace, name: metadata.name };
      const isReady = async (): Promise<boolean> => {
        const deployment = await this.get(ref);
        return deployment !== undefined && evaluateReadiness(deployment) === undefined;
      };
      await waitUntil(`${getDisplayName(ref)} is ready`, isReady, READY_TIMEOUT_MS);
    }
  }

  /** Applies a JSON merge patch. With the subresource `status`, a test can act as the object's controller. */
  async patch(ref: ObjectRef, patch: MergePatch, subresource?: "status"): Promise<void> {
    await this.sandbox.client.write({ verb: "patch", ref, subresource, body: patch });
  }

  async delete(ref: ObjectRef): Promise<void> {
    await this.sandbox.client.write({ verb: "delete", ref, body: { propagationPolicy: "Background" } });
  }

  /** Stops the servers, and deletes their files. The servers also stop if this process is killed. */
  async stop(): Promise<void> {
    await this.sandbox.stop();
    rmSync(this.sandbox.controlPlane.directory, { recursive: true, force: true, maxRetries: 5 });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}

function isCrd({ kind }: Manifest): boolean {
  return kind === CRD.kind;
}

function isStartingDeployment({ apiVersion, kind, spec }: Manifest): boolean {
  if (apiVersion !== DEPLOYMENT.apiVersion || kind !== DEPLOYMENT.kind) return false;
  return !(spec as { paused?: boolean }).paused && !JSON.stringify(spec).includes(IMAGES.neverReady);
}
