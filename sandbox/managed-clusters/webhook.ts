// Simulates the hub's admission webhook for ManagedClusters, as an HTTPS server that the real API server calls.
import type { Server } from "node:https";
import { MUTATING_WEBHOOKS } from "../../kubernetes/kinds.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import { CLUSTER_SET_LABEL, type ManagedCluster } from "../apis/ocm.ts";
import type { Manifest } from "../manifests.ts";
import { listenOnLoopback, LOOPBACK } from "../processes.ts";
import { encodeBase64 } from "../tls.ts";
import { buildWebhook, buildWebhookConfiguration, createReviewServer } from "../webhooks.ts";

interface AdmissionRequest {
  uid: string;
  object: ManagedCluster;
  oldObject: ManagedCluster | null;
  userInfo: { username: string };
}

/** Returns a message to deny the write of `cluster`. The policy does not apply to the user `admin`. */
export type AdmissionPolicy = (cluster: ManagedCluster) => string | undefined;

export async function startWebhook(policy: AdmissionPolicy): Promise<{ server: Server; configuration: Manifest }> {
  const { server, caBundle } = createReviewServer((request: AdmissionRequest) => reviewRequest(request, policy));
  const mutator = buildWebhook(
    "managedclustermutators.admission.cluster.open-cluster-management.io",
    "",
    { clientConfig: { url: `https://${LOOPBACK}:${await listenOnLoopback(server)}`, caBundle } },
    "cluster.open-cluster-management.io/managedclusters",
  );
  return { server, configuration: buildWebhookConfiguration("hub", [mutator], MUTATING_WEBHOOKS) };
}

function reviewRequest({ object, oldObject, userInfo }: AdmissionRequest, policy: AdmissionPolicy): object {
  const now = toKubernetesTimestamp(Date.now());
  const invalidKeys: string[] = [];
  const taints = object.spec?.taints?.map((taint) => {
    const oldTaint = oldObject?.spec?.taints?.find(({ key }) => key === taint.key);
    const isUnchanged = oldTaint && (oldTaint.value ?? "") === (taint.value ?? "") && oldTaint.effect === taint.effect;
    if (oldObject && (taint.timeAdded ?? null) !== (isUnchanged ? oldTaint.timeAdded : null))
      invalidKeys.push(taint.key);
    return isUnchanged ? taint : { ...taint, timeAdded: now };
  });
  const message =
    (invalidKeys.length > 0 && `It is not allowed to set TimeAdded of Taint "${invalidKeys.join()}".`) ||
    (object.spec?.managedClusterClientConfigs?.some(({ url }) => !url.startsWith("https:")) && "url is not https") ||
    (userInfo.username !== "admin" && policy(object));
  if (message) return { allowed: false, status: { code: 400, message } };
  const patch = [
    { op: "add", path: "/metadata/labels", value: { [CLUSTER_SET_LABEL]: "default", ...object.metadata.labels } },
    ...(taints ? [{ op: "add", path: "/spec/taints", value: taints }] : []),
  ];
  return { allowed: true, patchType: "JSONPatch", patch: encodeBase64(JSON.stringify(patch)) };
}
