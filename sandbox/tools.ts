import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { join } from "node:path";

/** Installs the pinned tools on first use, and returns their directory. */
export function getToolsDirectory(): string {
  const packageJson = createRequire(import.meta.url).resolve("pulumi-runbooks/package.json");
  const script = join(packageJson, "../sandbox/tools.sh");
  return execFileSync("sh", [script], { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();
}

export function getToolPath(name: string): string {
  return join(getToolsDirectory(), name);
}
