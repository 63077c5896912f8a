// `runbook ingress verify` with its default flags, against two real nginx on loopback.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { KubeObject } from "../kubernetes/objects.ts";
import type { DataPlane } from "../sandbox/data-plane/data-plane.ts";
import { startNginx } from "../sandbox/data-plane/nginx/index.ts";
import { SERVICE_PORT, Upstreams } from "../sandbox/data-plane/upstreams.ts";
import { buildNginxIngress } from "../sandbox/ingress.ts";
import { compareCandidates, generateNames, type Job, timeProcess, withTemporaryDirectory } from "./measure.ts";
import { RUNBOOK } from "./stack.ts";

const ANNOTATIONS: Record<string, string>[] = [
  {},
  { "whitelist-source-range": "192.0.2.0/24" },
  { "enable-cors": "true", "cors-allow-origin": "https://a.test" },
  { "rewrite-target": "/" },
];

export const runJob: Job = async (scale) => {
  const count = 100 * scale;
  const route = { path: "/app", backend: { service: { name: "web", port: { number: SERVICE_PORT } } } };
  const ingresses = generateNames("web", count).map((name, index) =>
    buildNginxIngress(`shop/${name}`, "nginx", `${name}.test`, ANNOTATIONS[index % ANNOTATIONS.length], route),
  );
  await using cleanup = new AsyncDisposableStack();
  const upstreams = cleanup.adopt(new Upstreams(), (resource) => resource.stop());
  const objects = [
    ...(await upstreams.addService({ namespace: "shop", name: "web" })),
    ...(ingresses as unknown as KubeObject[]),
  ];
  const startController = async (): Promise<string> => {
    const { address, httpPort, httpsPort } = cleanup.adopt<DataPlane>(await startNginx(objects), (nginx) =>
      nginx.stop(),
    );
    return `${address}:${httpPort},${httpsPort}`;
  };
  const flags = ["--old", await startController(), "--new", await startController()];
  await withTemporaryDirectory((directory) => {
    const file = join(directory, "ingresses.json");
    writeFileSync(file, JSON.stringify(ingresses));
    return compareCandidates(`ingress verify, ${count} Ingresses`, {
      async runbook() {
        const run = await timeProcess([...RUNBOOK, "ingress", "verify", file, ...flags]);
        return { ...run, note: /\d+ requests/.exec(run.output)?.[0] };
      },
    });
  });
};
