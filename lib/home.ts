import { homedir } from "node:os";
import { join } from "node:path";
import { getEnvironment, getWorkingDirectory, resolvePath } from "./process-scope.ts";

/** Expands a leading `~/`, as a shell does. If the run has its own working directory, also resolves a relative path. */
export function expandHome(path: string): string {
  const expanded = path.replace(/^~(?=\/)/, getHomeDirectory);
  return getWorkingDirectory() === process.cwd() ? expanded : resolvePath(expanded);
}

/** A path in the user's cache directory, to which no other user can write. */
export function getCachePath(...parts: string[]): string {
  return join(getEnvironment().XDG_CACHE_HOME ?? join(getHomeDirectory(), ".cache"), "pulumi-runbooks", ...parts);
}

function getHomeDirectory(): string {
  return getEnvironment().HOME || homedir();
}
