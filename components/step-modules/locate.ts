// Finds the specifier under which state stores the module of a step that the program declares.
import { dirname, extname, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { throwError } from "../../lib/diagnostics.ts";
import { importSteps, resolveModule } from "./import.ts";
import {
  containsPath,
  findInstalledPackage,
  findRealFile,
  listAncestors,
  type ProjectLayout,
  readManifest,
} from "./project-layout.ts";

export interface StepOrigin {
  name: string;
  /** The script names of the call stack of `defineStep`, innermost first. */
  sourceFiles: readonly string[];
  /** The script names of the call stack on which the program has declared the step. */
  declarationFiles: readonly string[];
}

interface InstalledPackage {
  name: string;
  directory: string;
}

const MOVE_HINT =
  "Move defineStep to its own module, such as steps/NAME.ts, export the step, and import it in the program.";

/** A step from a factory is exported by a caller of the factory, so each file on the call stack is a candidate. */
export async function locateStep(layout: ProjectLayout, origin: StepOrigin): Promise<string> {
  const { name } = origin;
  const hint = MOVE_HINT.replace("NAME", name);
  const programFiles = [...layout.entryFiles, ...listEvaluatingFiles(origin.declarationFiles)];
  const loaderIndex = origin.sourceFiles.findIndex(isModuleLoader);
  // The innermost file contains `defineStep` itself.
  const files = toRealFiles(origin.sourceFiles.slice(0, loaderIndex < 0 ? undefined : loaderIndex)).slice(1);
  let problem = `The step ${name} is not exported by the module that defines it`;
  for (const file of files) {
    const path = toRelativeSpecifier(layout.root, file);
    if (programFiles.includes(file)) {
      problem = `The step ${name} is defined in ${path}, which runs the Pulumi program`;
      break;
    }
    const installedPackage = findContainingPackage(layout, file);
    const specifier = installedPackage && (await findPackageSpecifier(layout, installedPackage, file, name));
    if (specifier) return specifier;
    const isProjectFile = containsPath(layout.boundary, file) && !path.includes("/node_modules/");
    if (!(await exportsStep(file, name))) problem = `The step ${name} is not exported by ${path}`;
    else if (isProjectFile) return path;
    else throwUnreachable(name, path, installedPackage);
  }
  throwError("step/not-importable", `${problem}, so the provider and a destroy could not import it.`, hint, name);
}

function throwUnreachable(name: string, path: string, installedPackage: InstalledPackage | undefined): never {
  if (installedPackage) {
    const message = `The step ${name} is in the package ${installedPackage.name}, but no entry point of that package exports it.`;
    throwError("step/not-importable", message, "Export the step from the package's main module.", name);
  }
  const message = `The step ${name} is defined in ${path}, which is neither in the project nor in one of its dependencies.`;
  const hint = "Move the module into the project, or add its package to the project's dependencies.";
  throwError("step/outside-project", message, hint, name);
}

function isModuleLoader(scriptName: string): boolean {
  return scriptName.startsWith("node:internal/modules/");
}

/** The modules whose top-level code is on the call stack. */
function listEvaluatingFiles(scriptNames: readonly string[]): string[] {
  return toRealFiles(scriptNames.filter((_, index) => isModuleLoader(scriptNames[index + 1] ?? "")));
}

function toRealFiles(scriptNames: readonly string[]): string[] {
  const paths = scriptNames.map((name) => (name.startsWith("file:") ? fileURLToPath(name) : name));
  return [...new Set(paths.flatMap((path) => findRealFile(path) ?? []))];
}

function toRelativeSpecifier(directory: string, file: string): string {
  const path = relative(directory, file).replaceAll(sep, "/");
  return path.startsWith("../") ? path : `./${path}`;
}

async function exportsStep(file: string, name: string): Promise<boolean> {
  return (await importSteps(file)).some((step) => step.name === name);
}

/** The dependency that contains `file`. In a workspace, the project is a linked package too, but not its own dependency. */
function findContainingPackage(layout: ProjectLayout, file: string): InstalledPackage | undefined {
  return listAncestors(dirname(file))
    .filter((directory) => !containsPath(directory, layout.root))
    .flatMap((directory) => {
      // The directory of an npm alias has another name than its package.
      const names = [readManifest(directory).name, /.*\/node_modules\/((?:@[^/]+\/)?[^/@]+)$/.exec(directory)?.[1]];
      return names.flatMap((name) => (typeof name === "string" ? { name, directory } : []));
    })
    .find(({ name, directory }) => findInstalledPackage(layout, name) === directory);
}

/** Prefers the main entry point, which stays the same when a new version of the package moves its files. */
async function findPackageSpecifier(
  layout: ProjectLayout,
  { name, directory }: InstalledPackage,
  file: string,
  stepName: string,
): Promise<string | undefined> {
  const path = toRelativeSpecifier(directory, file);
  const suffixes = path.split("/").flatMap((_, index, segments) => segments.slice(index + 1).join("/") || []);
  const wildcardValues = suffixes.flatMap((suffix) => [suffix, suffix.slice(0, -extname(file).length)]);
  const subpaths = Object.keys(Object(readManifest(directory).exports) as object)
    .filter((key) => key.startsWith("./") && !key.endsWith(".json"))
    .flatMap((key) => (key.includes("*") ? wildcardValues.map((value) => key.replace("*", () => value)) : key));
  // The entry points of a package that only has a step factory are not imported, because one may be a script.
  for (const subpath of (await exportsStep(file, stepName)) ? [".", ...subpaths, path] : ["."]) {
    const specifier = name + subpath.slice(1);
    // Another entry point of the package may need a dependency that is not installed.
    const isMatch = await resolveModule(layout, specifier)
      .then((entryFile) => entryFile !== undefined && exportsStep(entryFile, stepName))
      .catch(() => false);
    if (isMatch) return specifier;
  }
}
