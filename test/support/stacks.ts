// A test project with several stacks.
import { existsSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { dump, load } from "js-yaml";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { writeStack } from "../../sandbox/project.ts";
import { CLI_PATH, createProject, REPOSITORY_ROOT, startProcess } from "./project.ts";

export const readExample = (path) => readFileSync(join(REPOSITORY_ROOT, "examples", path), "utf8");

/** Writes `defaults` to Pulumi.yaml. Each value of `stacks` is the stack's sections, or the text of its file. */
export function createStacks(defaults, stacks, env = {}) {
  const project = createProject({}, undefined, { env });
  const directory = dirname(project.stackFile);
  const getPath = (name) => join(directory, name);
  rmSync(project.stackFile);
  const settings = load(readFileSync(getPath("Pulumi.yaml"), "utf8"));
  writeFileSync(getPath("Pulumi.yaml"), dump({ ...settings, config: { "runbooks:defaults": { value: defaults } } }));
  const startInProject = (command, args, extraEnv) =>
    startProcess(command, args, { cwd: directory, env: { ...project.env, ...extraEnv } });
  const writeStackFile = (stack, content) =>
    typeof content === "string"
      ? writeFileSync(getPath(`Pulumi.${stack}.yaml`), content)
      : writeStack(directory, stack, content);
  for (const [stack, content] of Object.entries(stacks)) writeStackFile(stack, content);
  return {
    getPath,
    writeStack: writeStackFile,
    startProcess: startInProject,
    readBackendText: project.readBackendText,
    runbook: (...args) => startInProject(process.execPath, [CLI_PATH, ...args]).finished,
    pulumi: (...args) => startInProject("pulumi", ["--non-interactive", ...args]).finished,
    useUpstreamProviders() {
      rmSync(getPath("node_modules/@pulumi"));
      symlinkSync(join(REPOSITORY_ROOT, "test/upstream/node_modules/@pulumi"), getPath("node_modules/@pulumi"));
    },
  };
}

export function isOnPath(name) {
  return process.env.PATH.split(":").some((directory) => existsSync(join(directory, name)));
}

/** Binds the role in examples/rbac/`name`.yaml to the user `guest`. */
export async function grantExampleRole(client, name) {
  const role = load(readExample(`rbac/${name}.yaml`));
  const binding = buildManifest({ ...role, kind: "ClusterRoleBinding" }, role.metadata.name, {
    rules: undefined,
    roleRef: { kind: "ClusterRole", name: role.metadata.name },
    subjects: [{ kind: "User", name: "guest" }],
  });
  await createObjects(client, role, binding);
}
