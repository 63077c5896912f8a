// Source: kyverno/kyverno, config/crds/kyverno/kyverno.io_clusterpolicies.yaml.
import type { Kind } from "../../kubernetes/objects.ts";
import type { CustomKind } from "../crds.ts";

export const CLUSTER_POLICY: Kind = { apiVersion: "kyverno.io/v1", kind: "ClusterPolicy" };
export const CLUSTER_POLICY_CRD: CustomKind = { ...CLUSTER_POLICY, plural: "clusterpolicies", scope: "Cluster" };
