// Simulates the admission webhooks of ingress-nginx and Kyverno. The real API server calls them.
import type { Server } from "node:https";
import { DEPLOYMENT, type Deployment, POD, VALIDATING_WEBHOOKS } from "../../kubernetes/kinds.ts";
import { buildDeleteRequest, isTerminating, type KubeObject } from "../../kubernetes/objects.ts";
import { LOOPBACK } from "../processes.ts";
import type { Simulator } from "../simulator.ts";
import { createReviewServer } from "../webhooks.ts";
import { buildSingleWebhookConfiguration } from "./releases.ts";

/** Tests may change these fields while the sandbox runs. */
export interface AdmissionBehaviour {
  /** The updates of a ClusterPolicy that Kyverno denies. */
  kyvernoDenies: "all" | "terminating" | "terminating, but not in a dry run" | "none";
  /** Kyverno removes its webhook when it stops cleanly. */
  kyvernoStopsCleanly: boolean;
}

interface AdmissionRequest {
  uid: string;
  operation: string;
  dryRun: boolean;
  object: KubeObject;
}

export function createAdmissionServer(behaviour: AdmissionBehaviour): { server: Server; caBundle: string } {
  const reviewAdmissionRequest = ({ operation, dryRun, object }: AdmissionRequest, path: string): object => {
    const isDenied = {
      all: true,
      terminating: isTerminating(object),
      "terminating, but not in a dry run": isTerminating(object) && !dryRun,
      none: false,
    }[path.startsWith("/nginx") ? "terminating" : behaviour.kyvernoDenies];
    return {
      allowed: operation !== "UPDATE" || !isDenied,
      status: { message: "the object is not valid for this version" },
    };
  };
  return createReviewServer(reviewAdmissionRequest, ["ingress-nginx-controller-admission.orch-boots.svc"]);
}

/** Kyverno registers its own webhook when it starts, and removes it when its last pod stops. */
export function simulateKyverno(behaviour: AdmissionBehaviour, port: number, caBundle: string): Simulator {
  const clientConfig = { url: `https://${LOOPBACK}:${port}/kyverno`, caBundle };
  const body = buildSingleWebhookConfiguration(
    "kyverno-policy-validating-webhook-cfg",
    "validate-policy.kyverno.svc",
    "kyverno.io/clusterpolicies",
    clientConfig,
  );
  const ref = { ...VALIDATING_WEBHOOKS, name: body.metadata.name };
  return async (cache) => {
    const [[controller], pods, webhook] = await Promise.all([
      cache.list<Deployment>({ ...DEPLOYMENT, namespace: "kyverno" }),
      cache.list({ ...POD, namespace: "kyverno" }),
      cache.get(ref),
    ]);
    if (!webhook && controller?.spec.replicas && controller.status?.availableReplicas)
      await cache.write({ verb: "create", ref, body });
    if (webhook && controller?.spec.replicas === 0 && pods.length === 0 && behaviour.kyvernoStopsCleanly)
      await cache.write(buildDeleteRequest(webhook));
  };
}
