// The read-only commands. No other tool does the same, so they have no baseline.
import assert from "node:assert";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump } from "js-yaml";
import type { Application } from "../integrations/argocd/application.ts";
import { APPLICATION } from "../kubernetes/kinds.ts";
import { ARGO_CONTROLLER } from "../sandbox/argocd.ts";
import { buildNginxIngress } from "../sandbox/ingress.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { withStuckUpgrade } from "./cluster.ts";
import {
  compareCandidates,
  generateNames,
  type Job,
  type Sample,
  timeProcess,
  withTemporaryDirectory,
} from "./measure.ts";
import { RUNBOOK } from "./stack.ts";

const ANNOTATIONS: Record<string, string>[] = [
  { "whitelist-source-range": "10.0.0.0/8, 192.168.0.0/16", "proxy-read-timeout": "120" },
  { "enable-cors": "true", "cors-allow-origin": "https://a.test, https://*.b.test" },
  { "auth-url": "https://login.test", "proxy-body-size": "8m" },
  { "rewrite-target": "/", "ssl-redirect": "false" },
];

export const runJob: Job = async (scale) => {
  await measureDoctor(50 * scale);
  await measureAudit(500 * scale);
};

function measureDoctor(count: number): Promise<void> {
  return withStuckUpgrade({ waveDelaySeconds: 0 }, async ({ controlPlane, client }) => {
    // The copies keep the statuses that Argo CD set on the stuck originals.
    await controlPlane.processes.stop([ARGO_CONTROLLER]);
    const { items } = await client.list<Application>(APPLICATION);
    const children = items.filter(({ metadata }) => metadata.name !== "root-app");
    for (const [index, name] of generateNames("edge/copy", count - items.length).entries()) {
      const original = children[index % children.length];
      assert(original, "The root Application has no children.");
      const { spec, status, operation } = original;
      await createObjects(client, buildManifest(APPLICATION, name, { spec, status, operation }));
    }
    await compareCandidates(`doctor, ${count} Applications`, {
      runbook: () => timeProcess([...RUNBOOK, "doctor", "--kubeconfig", controlPlane.getKubeconfigPath("operator")]),
    });
  });
}

function measureAudit(count: number): Promise<void> {
  return withTemporaryDirectory((directory) => {
    const documents = generateNames("web", count).map((name, index) => {
      const annotations = ANNOTATIONS[index % ANNOTATIONS.length];
      const [host, path] = [`web-${index >> 1}.test`, index % 2 ? "/api" : "/"];
      return dump(buildNginxIngress(`team-${(index >> 1) % 50}/${name}`, "nginx", host, annotations, { path }));
    });
    const file = join(directory, "ingresses.yaml");
    writeFileSync(file, documents.join("---\n"));
    const timeAudit = async (...flags: string[]): Promise<Sample> => {
      const run = await timeProcess([...RUNBOOK, "ingress", "audit", file, ...flags]);
      if (!run.output.includes(`${count} Ingresses`)) throw new Error(run.output);
      return run;
    };
    return compareCandidates(`ingress audit, ${count} Ingresses`, {
      runbook: () => timeAudit(),
      "runbook -o yaml": () => timeAudit("-o", "yaml"),
    });
  });
}
