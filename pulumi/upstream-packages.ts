// The packages of upstream providers are not dependencies of this package, because Pulumi downloads the plugin of every
// installed provider package, even an unused one.
import { createRequire } from "node:module";
import { throwError } from "../lib/diagnostics.ts";
import { resolvePath } from "../lib/process-scope.ts";
import type { Output } from "./sdk.ts";

/** The outputs of an entry whose resources belong to an upstream provider. */
export interface UpstreamResult {
  /** Known when the resources are created or updated, and different after each change to them. */
  revision: Output<string>;
  secrets?: Record<string, Output<string>>;
}

export function loadUpstreamPackage<Module>(name: string): Module {
  return createRequire(import.meta.url)(resolveUpstreamPackage(name)) as Module;
}

/** The path of the package `name` in the Pulumi project. */
export function resolveUpstreamPackage(name: string): string {
  try {
    return createRequire(resolvePath("package.json")).resolve(name);
  } catch {
    const hint = `Run npm install ${name} in the Pulumi project.`;
    throwError("engine/package-missing", `This stack needs ${name}, which is not installed.`, hint, name);
  }
}
