import type { KubeObject } from "../../kubernetes/objects.ts";

/** A running ingress proxy. */
export interface DataPlane {
  address: string;
  httpPort: number;
  httpsPort: number;
  /** Replaces all objects. Resolves when new connections get the new configuration. */
  update(objects: KubeObject[]): Promise<void>;
  stop(): Promise<void>;
}

export interface DataPlaneOptions {
  /** The proxy serves only the Ingresses of this class. The default is the proxy's name, such as `nginx`. */
  ingressClass?: string;
  /** Keys of the controller's ConfigMap. */
  settings?: Record<string, string>;
  /** The cluster's DNS: the address of each host name, such as `web.shop.svc.cluster.local`. */
  hosts?: Record<string, string>;
}
