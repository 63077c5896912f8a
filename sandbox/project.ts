// Writes a Pulumi project that uses this checkout as its installed package.
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { dump, load } from "js-yaml";

export const REPOSITORY_ROOT = resolve(import.meta.dirname, "..");
export const CLI_PATH = join(REPOSITORY_ROOT, "dist/automation/main.cjs");

/** `program` replaces the default index.ts, which reads the stack's config. */
export function writeProject(directory: string, program?: string): void {
  mkdirSync(join(directory, "node_modules"), { recursive: true });
  symlinkSync(REPOSITORY_ROOT, join(directory, "node_modules/pulumi-runbooks"));
  symlinkSync(join(REPOSITORY_ROOT, "node_modules/@pulumi"), join(directory, "node_modules/@pulumi"));
  for (const file of ["Pulumi.yaml", "index.ts"]) cpSync(join(REPOSITORY_ROOT, file), join(directory, file));
  if (program) writeFileSync(join(directory, "index.ts"), program);
  writeFileSync(join(directory, "package.json"), JSON.stringify({ name: "site", type: "module" }));
}

/** Preserves the salt that Pulumi wrote to the stack file. */
export function writeStack(directory: string, stack: string, sections: object): void {
  const file = join(directory, `Pulumi.${stack}.yaml`);
  const config = Object.fromEntries(Object.entries(sections).map(([name, value]) => [`runbooks:${name}`, value]));
  writeFileSync(file, dump({ ...(existsSync(file) && (load(readFileSync(file, "utf8")) as object)), config }));
}
