import * as z from "zod";
import { rejectEmptyValues } from "./empty-values.ts";
import { DNS_LABEL } from "./schema.ts";

export const clusterSchema = z
  .strictObject({
    kubeconfig: z
      .string()
      .optional()
      .describe(
        "A path, or the file's contents as a secret. Default: `$KUBECONFIG`, `~/.kube/config`, then the pod's service account.",
      ),
    context: z.string().optional().describe("The context to use. Required when the kubeconfig has several."),
    id: z
      .string()
      .regex(/^([a-z0-9-]+\/)?[^,/]+$/, "expected UID or NAME/UID")
      .optional()
      .describe(
        "The UID of the `kube-system` Namespace, or `NAME/UID` of another Namespace; a run against any other cluster fails. Default: the cluster of the first `up`.",
      ),
    stateNamespace: z
      .string()
      .regex(DNS_LABEL, "expected the name of a namespace")
      .optional()
      .describe(
        "The namespace of the run's Lease and records, for an identity without cluster-wide permissions. Default: `kube-system`.",
      ),
  })
  .check(rejectEmptyValues("kubeconfig", "context", "id", "stateNamespace"));

/** In place of `from`, a program passes `OkdCluster.secrets.kubeconfig`. */
export const stackClusterSchema = clusterSchema.extend({
  from: z
    .enum(["okd"])
    .optional()
    .describe("Selects the cluster that the `okd` section creates. Only in a stack file, and without the other keys."),
});

export type ClusterConfig = z.input<typeof clusterSchema>;
