// Where OKD runs its routers. Sources: installer, pkg/asset/manifests/{topologies,ingress}.go; cluster-ingress-operator,
// pkg/operator/controller/ingress/{replicas,deployment}.go; machine-config-operator, pkg/controller/node/node_controller.go.
import type { InstallConfig } from "./installer.ts";

/** A router uses the host network, so each replica needs its own node. No router tolerates the controllers' taint. */
export function canScheduleRouters(config: InstallConfig, mastersSchedulable: boolean, workerCount: number): boolean {
  const controllerCount = config.controlPlane.replicas;
  // On the platform `none`, the single router selects the single controller, even if there are workers.
  if (controllerCount === 1) return mastersSchedulable;
  const replicaCount = config.compute[0]?.replicas === 1 ? 1 : 2;
  return workerCount + (mastersSchedulable ? controllerCount : 0) >= replicaCount;
}
