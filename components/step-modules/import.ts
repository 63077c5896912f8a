// Resolves and imports the module of a custom step.
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { Jiti } from "jiti";
import { throwError } from "../../lib/diagnostics.ts";
import { isStepDefinition } from "../../sdk/define.ts";
import type { StepDefinition } from "../../sdk/types.ts";
import { describeException } from "../../sdk/user-errors.ts";
import {
  containsPath,
  findInstalledPackage,
  findPackageScope,
  findRealFile,
  type ProjectLayout,
  readManifest,
} from "./project-layout.ts";

const PACKAGE_SPECIFIER = /^((?:@[\w~-][\w.~-]*\/)?[\w~-][\w.~-]*)(?:\/[\w@~+-][\w@.~+-]*)*$/;
const TYPESCRIPT_FILE = /\.[cm]?tsx?$/;
/** A module whose top-level await waits for the Pulumi operation never finishes loading. */
const IMPORT_TIMEOUT_MS = 30_000;

export function isRelativeSpecifier(specifier: string): boolean {
  return /^\.\.?\//.test(specifier);
}

/** The real path of a module of the project or of an installed package. Undefined if the module does not exist. */
export async function resolveModule(layout: ProjectLayout, specifier: string): Promise<string | undefined> {
  if (isRelativeSpecifier(specifier)) {
    const file = findRealFile(resolve(layout.root, specifier));
    if (!containsPath(layout.boundary, file ?? resolve(layout.root, specifier))) throwOutsideProject(specifier);
    return file;
  }
  const packageName = PACKAGE_SPECIFIER.exec(specifier)?.[1] ?? throwOutsideProject(specifier);
  const packageDirectory = findInstalledPackage(layout, packageName);
  if (!packageDirectory) return undefined;
  // `require.resolve` cannot resolve a package that has only the export condition `import`.
  const url = (await createTranspiler(join(layout.programDirectory, "index.js"))).esmResolve(specifier, { try: true });
  const file = url?.startsWith("file:") ? findRealFile(fileURLToPath(url)) : undefined;
  if (file && !containsPath(packageDirectory, file)) throwOutsideProject(specifier);
  return file;
}

/** The steps that `file` exports, under any export name. */
export async function importSteps(file: string): Promise<StepDefinition[]> {
  const { promise: timeout, reject } = Promise.withResolvers<never>();
  const timer = setTimeout(
    () => reject(new Error("Its top-level await did not settle within 30s.")),
    IMPORT_TIMEOUT_MS,
  );
  try {
    const namespace = Object(await Promise.race([importModule(file), timeout])) as { default?: unknown };
    // The default export of a CommonJS module contains its other exports.
    const defaultExports = Object.values(Object(namespace.default) as object) as unknown[];
    return [...new Set([namespace, ...Object.values(namespace), ...defaultExports])].filter(isStepDefinition);
  } catch (error) {
    const hint = "Correct the module. It is also imported outside the Pulumi program, so it must declare no resource.";
    throwError(
      "step/import-failed",
      `The module ${file} could not be imported: ${describeException(error)}`,
      hint,
      file,
    );
  } finally {
    clearTimeout(timer);
  }
}

/** The provider is a plain Node process. A project that uses ts-node or tsx may have code that Node cannot load. */
export async function importModule(file: string): Promise<unknown> {
  const loaded = createRequire(file).cache[file];
  if (loaded) return loaded.exports;
  const isTypeScript = TYPESCRIPT_FILE.test(file);
  const scope = findPackageScope(dirname(file));
  try {
    if (!isTypeScript || (scope && readManifest(scope).type === "module"))
      return await import(pathToFileURL(file).href);
  } catch (error) {
    const { name, code = "" } = Object(error) as NodeJS.ErrnoException;
    if (!isTypeScript || !(name === "SyntaxError" || /^ERR_(MODULE_NOT|UNSUPPORTED|UNKNOWN_FILE)/.test(code)))
      throw error;
  }
  return (await createTranspiler(file)).import(file);
}

async function createTranspiler(parentFile: string): Promise<Jiti> {
  const { createJiti } = await import("jiti");
  return createJiti(parentFile, { fsCache: false, interopDefault: false });
}

function throwOutsideProject(specifier: string): never {
  const message = `The module ${JSON.stringify(specifier)} is neither in the project nor in one of its packages, so it is not loaded.`;
  const hint = "Run up with the entry declared, which stores the current location of its step.";
  throwError("step/outside-project", message, hint, specifier);
}
