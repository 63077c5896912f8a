// Publishes a maintenance notice in a ConfigMap, then rolls the Deployment that reads the notice at startup.
import { defineStep, planDelete, planInOrder, planObject, planPatch, planReady, z } from "pulumi-runbooks/sdk";

const schema = z.object({
  namespace: z.string().describe("The namespace of the Deployment."),
  deployment: z.string().describe("The Deployment that shows the notice."),
  text: z.string().min(1).describe("The notice."),
});
const getRefs = ({ namespace, deployment }: z.output<typeof schema>) =>
  ({
    notice: { apiVersion: "v1", kind: "ConfigMap", namespace, name: `${deployment}-notice` },
    app: { apiVersion: "apps/v1", kind: "Deployment", namespace, name: deployment },
  }) as const;
const buildRollout = (text: string | null) =>
  ({ spec: { template: { metadata: { annotations: { "example.com/notice": text } } } } }) as const;

export default defineStep({
  name: "maintenanceNotices",
  schema,
  async observe(args, cluster) {
    const refs = getRefs(args);
    return { notice: await cluster.get(refs.notice), app: await cluster.get(refs.app) };
  },
  plan: (args, { notice, app }) =>
    planInOrder(
      planObject(getRefs(args).notice, notice, { data: { text: args.text } }),
      planPatch(app, buildRollout(args.text)),
      planReady(getRefs(args).app, app),
    ),
  undo: (_args, { notice, app }) => planInOrder(planDelete(notice), planPatch(app, buildRollout(null))),
  getSubject: ({ namespace, deployment }) => `Deployment ${namespace}/${deployment}`,
});
