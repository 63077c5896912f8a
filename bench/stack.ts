// Runs one stack through each user interface: the CLI, bare Pulumi, and the component library.
import { mkdtempSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SECTIONS } from "../components/registry.ts";
import { listEntries } from "../config/entries.ts";
import { CLI_PATH, REPOSITORY_ROOT, writeProject, writeStack } from "../sandbox/project.ts";
import { createPulumiEnvironment } from "../sandbox/pulumi-environment.ts";
import { type Candidates, type ProcessOptions, type ProcessSample, type Sample, timeProcess } from "./measure.ts";

export const RUNBOOK = [process.execPath, CLI_PATH];

/** Bare `pulumi up` previews first, as it does by default. The library's program skips the preview. */
const INTERFACES = {
  runbook: { preview: [...RUNBOOK, "preview"], up: [...RUNBOOK, "up", "--yes"] },
  pulumi: { preview: ["pulumi", "preview"], up: ["pulumi", "up", "--yes"] },
  library: { preview: ["pulumi", "preview"], up: ["pulumi", "up", "--yes", "--skip-preview"] },
};

export type InterfaceName = keyof typeof INTERFACES;
export type Sections = Record<string, unknown>;

export function forEachInterface(measure: (interfaceName: InterfaceName) => Promise<Sample>): Candidates {
  return Object.fromEntries(
    (Object.keys(INTERFACES) as InterfaceName[]).map((interfaceName) => [interfaceName, () => measure(interfaceName)]),
  );
}

/** Selects the sandbox in `directory`, and isolates Pulumi and kubectl's cache there. */
export function createEnvironment(directory: string): NodeJS.ProcessEnv {
  return { HOME: process.env.HOME, KUBECACHEDIR: join(directory, "kubectl"), ...createPulumiEnvironment(directory) };
}

export class Stack {
  readonly #interfaceName: InterfaceName;
  readonly #commandPrefix: string[];
  readonly #cwd: string;
  readonly #env: NodeJS.ProcessEnv;

  /** `commandPrefix` wraps each command, for example to enter a network namespace. */
  static async create(
    directory: string,
    interfaceName: InterfaceName,
    sections: Sections,
    commandPrefix: string[] = [],
  ): Promise<Stack> {
    const stack = new Stack(directory, interfaceName, commandPrefix);
    writeProject(stack.#cwd);
    await stack.#runCommand(["pulumi", "stack", "init", "bench"]);
    stack.configure(sections);
    return stack;
  }

  /** An empty program as `pulumi new typescript` writes it. */
  static async createFromPulumiTemplate(directory: string, isCached: boolean): Promise<Stack> {
    const stack = await Stack.create(directory, "pulumi", {});
    const compilerOptions = { strict: true, target: "es2020", module: "nodenext", sourceMap: true };
    const files = {
      "Pulumi.yaml": "name: runbooks\nruntime: nodejs\n",
      "index.ts": 'import * as pulumi from "@pulumi/pulumi";\n',
      "package.json": JSON.stringify({ name: "empty", main: "index.ts" }),
      "tsconfig.json": JSON.stringify({ compilerOptions, files: ["index.ts"] }),
    };
    stack.writeFiles(files);
    for (const name of ["typescript", "@types"])
      symlinkSync(join(REPOSITORY_ROOT, "node_modules", name), join(stack.#cwd, "node_modules", name));
    // Pulumi's own language host sets this variable, but the sandbox's launcher does not.
    stack.#env.PULUMI_NODEJS_TYPESCRIPT = "true";
    stack.#env.TS_NODE_CACHE = String(isCached);
    return stack;
  }

  private constructor(directory: string, interfaceName: InterfaceName, commandPrefix: string[]) {
    this.#interfaceName = interfaceName;
    this.#commandPrefix = commandPrefix;
    this.#cwd = mkdtempSync(join(directory, "project-"));
    this.#env = { ...createEnvironment(this.#cwd), KUBECONFIG: join(directory, "kubeconfig") };
  }

  configure(sections: Sections): void {
    if (this.#interfaceName === "library") writeFileSync(join(this.#cwd, "index.ts"), renderProgram(sections));
    else writeStack(this.#cwd, "bench", sections);
  }

  run(verb: "preview" | "up", options?: ProcessOptions): Promise<ProcessSample> {
    return this.#runCommand([...INTERFACES[this.#interfaceName][verb], "--stack=bench", "--non-interactive"], options);
  }

  writeFiles(textsByName: Record<string, string>): void {
    for (const [name, text] of Object.entries(textsByName)) writeFileSync(join(this.#cwd, name), text);
  }

  /** Times Node with the module `script`, in the project's directory. */
  runScript(script: string): Promise<Sample> {
    this.writeFiles({ "script.ts": script });
    return this.#runCommand([process.execPath, "script.ts"]);
  }

  /** Includes the preview of the destroy. */
  destroy(options?: ProcessOptions): Promise<ProcessSample> {
    return this.#runCommand([...RUNBOOK, "destroy", "--yes", "--stack=bench", "--non-interactive"], options);
  }

  getStateBytes(): number {
    return statSync(join(this.#cwd, "state/.pulumi/stacks/runbooks/bench.json")).size;
  }

  async runNoOpPreview(): Promise<Sample> {
    const sample = await this.run("preview");
    if (!/^No changes\.|^Resources:\s+\d+ unchanged/m.test(sample.output))
      throw new Error(`The preview has changes:\n${sample.output}`);
    return sample;
  }

  #runCommand(command: string[], options?: ProcessOptions): Promise<ProcessSample> {
    return timeProcess([...this.#commandPrefix, ...command], { cwd: this.#cwd, env: this.#env, ...options });
  }
}

/** Each interface gets its own stack, which its first round creates. */
export function createNoOpPreviewCandidates(
  directory: string,
  sections: Sections,
  commandPrefix?: string[],
): Candidates {
  const stacks = new Map<InterfaceName, Stack>();
  return forEachInterface(async (interfaceName) => {
    let stack = stacks.get(interfaceName);
    if (!stack) {
      stack = await Stack.create(directory, interfaceName, sections, commandPrefix);
      stacks.set(interfaceName, stack);
      await stack.run("up");
    }
    return stack.runNoOpPreview();
  });
}

/** ts-node caches its output in the temporary directory, which is empty in a new CI job. */
export function createEmptyProgramCandidate(directory: string, isCached: boolean): () => Promise<Sample> {
  let stack: Stack | undefined;
  return async () => {
    if (!stack) {
      stack = await Stack.createFromPulumiTemplate(directory, isCached);
      await stack.run("up");
    }
    return stack.runNoOpPreview();
  };
}

function renderProgram({ cluster = {}, ...sections }: Sections): string {
  const { entries } = listEntries(SECTIONS, sections);
  const declarations = entries.map(({ section, name, config, after, isStandalone }) => {
    const options = `{ dependsOn: ${JSON.stringify(after)}.map((name) => components[name]) }`;
    const inputs = [JSON.stringify(name), ...(isStandalone ? [] : ["cluster"]), JSON.stringify(config), options];
    return `components[${inputs[0]}] = new runbooks.${SECTIONS[section]?.component}(${inputs.join(", ")});`;
  });
  const needsCluster = entries.length === 0 || entries.some(({ isStandalone }) => !isStandalone);
  return [
    'import * as runbooks from "pulumi-runbooks";',
    "const components: Record<string, any> = {};",
    ...(needsCluster ? [`const cluster = new runbooks.Cluster("cluster", ${JSON.stringify(cluster)});`] : []),
    ...declarations,
  ].join("\n");
}
