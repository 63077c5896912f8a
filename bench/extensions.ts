// One change to many ConfigMaps, through a user's step and through `updateStack`, compared with the built-in ways.
import { CONFIG_MAP, type DataObject, NAMESPACE } from "../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { createEnvironment, type InterfaceName, Stack } from "./stack.ts";

const PATCH = { data: { mode: "on" } };

const STEP_FILES = {
  "modes.ts": `import { defineStep, planPatch, z } from "pulumi-runbooks/sdk";
export default defineStep({
  name: "modes",
  schema: z.object({ namespace: z.string() }),
  observe: ({ namespace }, cluster) => cluster.list({ apiVersion: "v1", kind: "ConfigMap", namespace }),
  plan: (_args, configMaps) => configMaps.map((configMap) => planPatch(configMap, ${JSON.stringify(PATCH)})),
});`,
  "index.ts": `import { declareStack } from "pulumi-runbooks";
import modes from "./modes.ts";
export default () => declareStack({ sections: [modes] });`,
};

const SELECT_STACK = `import { LocalWorkspace } from "@pulumi/pulumi/automation/index.js";
const stack = await LocalWorkspace.selectStack({ stackName: "bench", workDir: "." });`;
const SCRIPTS = {
  updateStack: `import { updateStack } from "pulumi-runbooks/automation";\n${SELECT_STACK}\nawait updateStack(stack);`,
  stackUp: `${SELECT_STACK}\nawait stack.up();`,
};

export const runJob: Job = (scale) =>
  withSandbox({}, async ({ client }, directory) => {
    const names = generateNames("settings", 3 * scale);
    let runCount = 0;
    async function timeInNewNamespace(patchAll: (namespace: string) => Promise<Sample>): Promise<Sample> {
      const namespace = `shop-${runCount++}`;
      const fields = { metadata: { labels: { app: "shop" } } };
      const configMaps = names.map((name) => buildManifest(CONFIG_MAP, `${namespace}/${name}`, fields));
      await createObjects(client, buildManifest(NAMESPACE, namespace), ...configMaps);
      const sample = await patchAll(namespace);
      const { items } = await client.list<DataObject>({ ...CONFIG_MAP, namespace });
      if (items.some(({ data }) => data?.mode !== PATCH.data.mode)) throw new Error("A ConfigMap is not patched.");
      return sample;
    }
    const createPatchStack = (namespace: string): Promise<Stack> => {
      const entry = { kind: CONFIG_MAP.kind, namespace, selector: "app=shop", set: { "data.mode": PATCH.data.mode } };
      return Stack.create(directory, "runbook", { patches: { [namespace]: entry } });
    };
    const timeBuiltInSection = (): Promise<Sample> =>
      timeInNewNamespace(async (namespace) => (await createPatchStack(namespace)).run("up"));
    const timeUserStep = (interfaceName: InterfaceName): Promise<Sample> =>
      timeInNewNamespace(async (namespace) => {
        const stack = await Stack.create(directory, interfaceName, { modes: { [namespace]: { namespace } } });
        stack.writeFiles(STEP_FILES);
        return stack.run("up");
      });
    const timeScript = (script: string): Promise<Sample> =>
      timeInNewNamespace(async (namespace) => (await createPatchStack(namespace)).runScript(script));
    const timeKubectl = (): Promise<Sample> =>
      timeInNewNamespace((namespace) =>
        timeProcess(["kubectl", "-n", namespace, "patch", "configmap", ...names, "-p", JSON.stringify(PATCH)], {
          env: createEnvironment(directory),
        }),
      );

    await compareCandidates(
      `A user's step, ${names.length} objects`,
      { runbook: () => timeUserStep("runbook"), pulumi: () => timeUserStep("pulumi") },
      { "runbook up with patches": timeBuiltInSection, kubectl: timeKubectl },
    );
    await compareCandidates(
      `updateStack, ${names.length} objects`,
      { updateStack: () => timeScript(SCRIPTS.updateStack) },
      { "runbook up": timeBuiltInSection, "stack.up()": () => timeScript(SCRIPTS.stackUp) },
    );
  });
