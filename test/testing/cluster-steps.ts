// Steps for verify.cluster.test.ts. Each has one deliberate fault, except `withOverride`.
import { defineStep, planInOrder, planObject, planOverride, planPatch, z } from "pulumi-runbooks/sdk";

export const APP = { apiVersion: "apps/v1", kind: "Deployment", namespace: "default", name: "web" };
export const MARKER = { apiVersion: "v1", kind: "ConfigMap", namespace: "default", name: "marker" };

const planMarker = (marker, value = "1") => planObject(MARKER, marker, { data: { value } });

function defineClusterStep(name, plan, overrides) {
  const observe = async (_args, cluster) => ({ app: await cluster.get(APP), marker: await cluster.get(MARKER) });
  return defineStep({ name, schema: z.object({}), observe, plan, ...overrides });
}

export const withOverride = defineClusterStep("withOverride", (_args, { app, marker }) =>
  marker ? [] : planInOrder(planOverride(app, { spec: { replicas: 0 } }), planMarker(marker)),
);

/** Treats its first write as the proof of its second write. */
export const earlyMarker = defineClusterStep("earlyMarker", (_args, { app, marker }, { attempts }) =>
  marker && attempts.length === 0 ? [] : planInOrder(planMarker(marker), planPatch(app, { spec: { replicas: 2 } })),
);

export const withRunId = defineClusterStep("withRunId", (_args, { marker }, { runId }) => planMarker(marker, runId));

export const unlistedChange = defineClusterStep("unlistedChange", (_args, { app, marker }) =>
  marker ? planPatch(app, { spec: { replicas: 2 } }) : planMarker(marker),
);

export const writingInObserve = defineClusterStep("writingInObserve", (_args, marker) => planMarker(marker), {
  async observe(_args, cluster) {
    await cluster.client.write({ verb: "patch", ref: APP, body: { metadata: { labels: { observed: "true" } } } });
    return cluster.get(MARKER);
  },
});
