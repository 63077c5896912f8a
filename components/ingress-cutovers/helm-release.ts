// Without Argo CD, @pulumi/kubernetes installs the chart as an ordinary Pulumi resource.
import { parseSection } from "../../config/schema.ts";
import { buildReleaseValues, CHART_NAME } from "../../integrations/haproxy/chart.ts";
import type { ClusterComponent } from "../../pulumi/cluster.ts";
import { createKubernetesProvider, declareDeletionGuard } from "../../pulumi/kubernetes-provider.ts";
import * as pulumi from "../../pulumi/sdk.ts";
import { loadUpstreamPackage } from "../../pulumi/upstream-packages.ts";
import { cutoverSchema, isHelmRelease } from "./schema.ts";

interface KubernetesSdk {
  helm: { v3: { Release: new (name: string, args: object, options: pulumi.CustomResourceOptions) => pulumi.Resource } };
}

/** The step `main` runs concurrently with the release, and waits for HAProxy's workload. */
export function declare(
  cluster: ClusterComponent,
  args: unknown,
  isSecret: boolean,
  options: pulumi.CustomResourceOptions,
  entry: string,
): void {
  const settings = parseSection("", cutoverSchema, args);
  if (!isHelmRelease(settings)) return;
  const { helm } = loadUpstreamPackage<KubernetesSdk>("@pulumi/kubernetes");
  // Named after the class and without a parent, so that renaming the entry does not reinstall the chart.
  const name = `ingress-${settings.haproxyClass}`;
  const provider = createKubernetesProvider(name, cluster);
  const values = buildReleaseValues(settings.chartValues, settings.haproxyClass);
  const releaseArgs = {
    name,
    chart: CHART_NAME,
    version: settings.chartVersion,
    repositoryOpts: { repo: settings.chartRepository },
    namespace: settings.chartNamespace,
    createNamespace: true,
    values: isSecret ? pulumi.secret(values) : values,
  };
  const protect = settings.protect && !options.retainOnDelete;
  const release = new helm.v3.Release(name, releaseArgs, { ...options, provider, protect });
  declareDeletionGuard(entry, cluster, [release], options.retainOnDelete);
}
