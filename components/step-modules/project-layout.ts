// The directories and the packages from which a project may load code.
import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { parseJson } from "../../lib/json.ts";
import { findProjectFile, loadProject } from "../../config/project.ts";

/** All paths are real paths. */
export interface ProjectLayout {
  /** The working directory of the program and the provider, from which packages are resolved. */
  programDirectory: string;
  /** The directory of Pulumi.yaml, to which a stored path is relative. Without that file, `programDirectory`. */
  root: string;
  /** The directory of the nearest package.json at or above `root`, or else `root`. No stored path may leave it. */
  boundary: string;
  /** The files that run the program when they are imported. */
  entryFiles: string[];
}

export interface PackageManifest {
  name?: unknown;
  type?: unknown;
  main?: unknown;
  exports?: unknown;
}

const INDEX_FILES = ["js", "mjs", "ts", "mts", "cjs"].map((extension) => `index.${extension}`);

export async function getProjectLayout(directory: string): Promise<ProjectLayout> {
  const programDirectory = realpathSync(directory);
  const project = findProjectFile(programDirectory) ? await loadProject(programDirectory) : undefined;
  const root = project?.directory ?? programDirectory;
  const boundary = findPackageScope(root) ?? root;
  // An inline program of the Automation API is part of the script that Node has started.
  const entryFiles = [project && findProgramFile(project.main), process.argv[1]];
  return { programDirectory, root, boundary, entryFiles: entryFiles.flatMap((file) => findRealFile(file) ?? []) };
}

/** The file that Pulumi runs for `main`, the resolved setting of Pulumi.yaml. */
export function findProgramFile(main: string): string | undefined {
  const { exports, main: packageMain } = readManifest(main);
  const target = [exports, Reflect.get(Object(exports), "."), packageMain].find((path) => typeof path === "string");
  return ["", target ?? "", ...INDEX_FILES].map((name) => findRealFile(resolve(main, name))).find(Boolean);
}

/** The real path of `path`, if it is a file. */
export function findRealFile(path: string | undefined): string | undefined {
  return path && existsSync(path) && statSync(path).isFile() ? realpathSync(path) : undefined;
}

/** `directory`, followed by its parent directories. */
export function listAncestors(directory: string): string[] {
  return dirname(directory) === directory ? [directory] : [directory, ...listAncestors(dirname(directory))];
}

export function containsPath(directory: string, path: string): boolean {
  const relativePath = relative(directory, path);
  return relativePath.split(sep)[0] !== ".." && !isAbsolute(relativePath);
}

/** The nearest directory at or above `directory` that has a package.json. */
export function findPackageScope(directory: string): string | undefined {
  return listAncestors(directory).find((ancestor) => existsSync(join(ancestor, "package.json")));
}

/** Empty if `directory` has no valid package.json. */
export function readManifest(directory: string): PackageManifest {
  const file = findRealFile(join(directory, "package.json"));
  return Object(file ? parseJson(readFileSync(file, "utf8")) : undefined) as PackageManifest;
}

/** The real directory of the installed or linked package `name`. Ignores NODE_PATH and global packages. */
export function findInstalledPackage({ programDirectory }: ProjectLayout, name: string): string | undefined {
  const path = listAncestors(programDirectory)
    .map((ancestor) => join(ancestor, "node_modules", name))
    .find(existsSync);
  return path && realpathSync(path);
}
