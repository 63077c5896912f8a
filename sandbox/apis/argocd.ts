// Source: argoproj/argo-cd, manifests/crds/application-crd.yaml.
import type { Condition, Kind, KubeObject } from "../../kubernetes/objects.ts";

export const APPLICATION: Kind = { apiVersion: "argoproj.io/v1alpha1", kind: "Application" };

export interface Application extends KubeObject {
  spec: object;
  operation?: object;
  status?: {
    sync?: { status?: string };
    health?: { status?: string };
    conditions?: Condition[];
    operationState?: { phase: string; startedAt: string; message?: string };
  };
}
