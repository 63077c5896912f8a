import type * as z from "zod";
import type { waitSchema } from "./schema.ts";

const OSM_GROUP = "operatingsystemmanager.k8c.io";
const OSM_CRDS = [`operatingsystemprofiles.${OSM_GROUP}`, `operatingsystemconfigs.${OSM_GROUP}`];
const namespace = "kube-system";

export const PRESETS = {
  operatingSystemManager: {
    objects: [
      { kind: "Pod", namespace, selector: "app=operating-system-manager-webhook" },
      { kind: "Pod", namespace, selector: "app=operating-system-manager" },
      { kind: "CustomResourceDefinition", names: OSM_CRDS },
    ],
    webhooks: [
      {
        configuration: OSM_GROUP,
        // Some releases of the webhook deny such a minimal profile, which also proves that the webhook responds.
        acceptDenial: true,
        object: {
          apiVersion: `${OSM_GROUP}/v1alpha1`,
          kind: "OperatingSystemProfile",
          metadata: { namespace, name: "pulumi-runbooks-probe" },
          spec: {
            osName: "ubuntu",
            osVersion: "24.04",
            version: "v1.0.0",
            supportedCloudProviders: [],
            bootstrapConfig: {},
            provisioningConfig: {},
          },
        },
      },
    ],
  },
} satisfies Record<string, z.input<typeof waitSchema>>;
