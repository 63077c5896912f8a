import { defineClusterComponent } from "../runbook.ts";
import type { HAProxyIngressArgs } from "./args.ts";
import type { HAProxyIngressOutputs } from "./schema.ts";

export type { HAProxyIngressArgs, HAProxyIngressOutputs };

/** Installs HAProxy beside ingress-nginx, and later retires ingress-nginx. */
export class HAProxyIngress extends defineClusterComponent<HAProxyIngressArgs, HAProxyIngressOutputs>(
  "ingressCutovers",
) {}
