// A database migration: stop a Deployment, run Jobs one after the other, and restore the Deployment.
import { DEPLOYMENT, JOB, NAMESPACE, POD } from "../kubernetes/kinds.ts";
import { buildDeployment } from "../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { waitUntilIdle, withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { waitForRollouts } from "./section-cases.ts";
import { createEnvironment, forEachInterface, Stack } from "./stack.ts";

const POD_SELECTOR = "app.kubernetes.io/name=web";
const CONTAINERS = [{ name: "main", image: "sandbox.test/migrate" }];
const JOB_SPEC = { template: { spec: { nodeName: "sandbox", restartPolicy: "Never", containers: CONTAINERS } } };

export const runJob: Job = (scale) =>
  withSandbox({}, ({ client }, directory) => {
    const jobNames = generateNames("migrate", scale);
    let runCount = 0;
    async function timeInNewNamespace(migrate: (namespace: string) => Promise<Sample>): Promise<Sample> {
      const namespace = `shop-${runCount++}`;
      const deployment = buildDeployment(`${namespace}/web`, "sandbox.test/web", 2);
      await createObjects(client, buildManifest(NAMESPACE, namespace), deployment);
      await waitForRollouts(client);
      await waitUntilIdle();
      const sample = await migrate(namespace);
      const { items } = await client.list({ ...JOB, namespace });
      if (items.length !== scale) throw new Error(`Namespace ${namespace} has ${items.length} of ${scale} Jobs.`);
      return sample;
    }

    return compareCandidates(
      `A procedure with ${scale} Jobs`,
      forEachInterface((interfaceName) =>
        timeInNewNamespace(async (namespace) => {
          const procedures = { [namespace]: buildProcedure(namespace, scale) };
          return (await Stack.create(directory, interfaceName, { procedures })).run("up");
        }),
      ),
      {
        kubectl: () =>
          timeInNewNamespace((namespace) =>
            timeProcess(["sh", "-ec", buildScript(namespace, jobNames)], { env: createEnvironment(directory) }),
          ),
      },
    );
  });

function buildProcedure(namespace: string, jobCount: number): object {
  return {
    token: "bench",
    overrides: [{ patch: { kind: DEPLOYMENT.kind, namespace, name: "web", set: { "spec.replicas": 0 } } }],
    steps: [
      { wait: { objects: [{ kind: POD.kind, namespace, selector: POD_SELECTOR, for: ["delete"] }] } },
      ...Array.from({ length: jobCount }, () => ({ job: { namespace, spec: JOB_SPEC } })),
    ],
  };
}

function buildScript(namespace: string, jobNames: string[]): string {
  const kubectl = `kubectl -n ${namespace}`;
  return [
    `${kubectl} scale deployment web --replicas=0`,
    `${kubectl} wait pod -l ${POD_SELECTOR} --for=delete`,
    ...jobNames.flatMap((name) => [
      `echo '${JSON.stringify(buildManifest(JOB, name, { spec: JOB_SPEC }))}' | ${kubectl} create --validate=false -f -`,
      `${kubectl} wait job ${name} --for=condition=Complete`,
    ]),
    `${kubectl} scale deployment web --replicas=2`,
  ].join("\n");
}
