import { existsSync, readFileSync, statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { loadProject, type Project } from "../../config/project.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { getSelectedStack, type StackOptions } from "./workspace.ts";

export interface StackFile {
  project: Project;
  stack: string;
  path: string;
}

/** Undefined unless the program uses `declareStack`. Throws if the file is missing or blank, and Pulumi.yaml has no entry. */
export async function findStackFile(options: StackOptions): Promise<StackFile | undefined> {
  const project = await loadProject(options.cwd);
  const main = ["", "index.ts", "index.js"].map((name) => join(project.main, name)).find(isFile);
  const program = main ? await readFile(main, "utf8") : "";
  if (!program.includes("declareStack")) return undefined;
  const stack = options.stack ?? (await getSelectedStack(options));
  const path = options.configFile ?? project.getStackFilePath(stack);
  const text = isFile(path) ? await readFile(path, "utf8") : undefined;
  if (text?.trim()) return { project, stack, path };
  if (Object.keys(project.sections).some((name) => name !== "defaults" && name !== "cluster")) return undefined;
  const message = `${path} ${text === undefined ? "does not exist" : "is empty"}, so Pulumi would remove every entry.`;
  throwError("config/missing-stack-file", message, "Check --stack, write that file, or pass --config-file.", path);
}

/** Whether `main` has only the starter's two statements and line comments, so that the config determines its behavior. */
export function hasDefaultProgram({ main }: Project): boolean {
  const code = isFile(main) ? readFileSync(main, "utf8") : "";
  const statements = code.replace(/^\/\/.*/gm, "").trim();
  return /^import \{ declareStack \} from (["'])pulumi-runbooks\1;?\s+export default declareStack;?$/.test(statements);
}

function isFile(path: string): boolean {
  return existsSync(path) && statSync(path).isFile();
}
