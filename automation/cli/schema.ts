// `runbook schema`: writes the JSON Schema of a stack file, with the project's custom steps.
import { subscribe } from "node:diagnostics_channel";
import { writeFile } from "node:fs/promises";
import { dirname, relative, resolve } from "node:path";
import { createRegistry, SECTIONS_CHANNEL } from "../../components/custom-steps.ts";
import { importModule, importSteps, resolveModule } from "../../components/step-modules/import.ts";
import { findProgramFile, findRealFile, getProjectLayout } from "../../components/step-modules/project-layout.ts";
import { formatStackSchema } from "../../config/json-schema.ts";
import { loadProject } from "../../config/project.ts";
import { RunbookError, throwError } from "../../lib/diagnostics.ts";
import { wrapIoErrors } from "../../lib/io-errors.ts";
import { describeException } from "../../sdk/user-errors.ts";

interface SchemaFlags {
  cwd: string;
  output?: string;
}

const MODULES_HINT = "Name the modules that export the steps: runbook schema steps/dns.ts.";

/** Returns the message for the user. */
export async function writeStackSchema(modules: string[], { cwd, output }: SchemaFlags): Promise<string> {
  const project = await loadProject(cwd);
  const path = output ? resolve(output) : resolve(project.directory, "stack.schema.json");
  const steps = await (modules.length > 0 ? importNamedSteps(modules, cwd) : readProgramSections(project.main));
  const { registry, diagnostics } = createRegistry(steps);
  if (diagnostics.length > 0) throw new RunbookError(...diagnostics);
  const text = await formatStackSchema(registry);
  await wrapIoErrors("cli/unwritable-directory", `write ${path}`, () => writeFile(path, text));
  const names = Object.keys(registry).filter((name) => registry[name]?.isCustom);
  const modeline = `# yaml-language-server: $schema=${relative(dirname(project.getStackFilePath("dev")), path)}`;
  return `Wrote ${path}, with ${names.join(", ") || "no custom step"}. Start each stack file with:\n  ${modeline}`;
}

async function importNamedSteps(modules: string[], cwd: string): Promise<unknown[]> {
  const layout = await getProjectLayout(cwd);
  const lists = modules.map(async (module) => {
    const isPackage = !/^[./]/.test(module);
    const file = findRealFile(resolve(cwd, module)) ?? (isPackage ? await resolveModule(layout, module) : undefined);
    const steps = file ? await importSteps(file) : [];
    const problem = file ? "exports no step" : "is neither a file nor an installed package";
    return steps.length > 0 ? steps : throwError("cli/no-steps", `${module} ${problem}.`, MODULES_HINT, module);
  });
  return (await Promise.all(lists)).flat();
}

/** Runs the program without an engine. `declareStack` then only publishes its option `sections`. */
async function readProgramSections(main: string): Promise<unknown> {
  const file = findProgramFile(main) ?? throwError("cli/no-steps", `${main} has no program.`, MODULES_HINT, main);
  const published: unknown[] = [];
  subscribe(SECTIONS_CHANNEL, (sections) => published.push(sections));
  let cause = ".";
  try {
    process.chdir(dirname(file));
    const exports = Object(await importModule(file)) as { default?: unknown };
    const program = exports.default ?? exports;
    await (typeof program === "function" ? Reflect.apply(program, undefined, []) : program);
  } catch (error) {
    // The resources that a program declares after `declareStack` fail without an engine.
    cause = `: ${describeException(error)}`;
  }
  const message = `${file} did not call declareStack when it ran without Pulumi${cause}`;
  return published[0] ?? throwError("cli/no-steps", message, MODULES_HINT, file);
}
