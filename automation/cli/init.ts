// `runbook init`: creates a Pulumi project that uses this package.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import { throwError } from "../../lib/diagnostics.ts";
import { wrapIoErrors } from "../../lib/io-errors.ts";
import { parseJson } from "../../lib/json.ts";
import { quoteShellWord } from "../../lib/shell.ts";
import { readTextFile } from "../../lib/text-file.ts";

const PACKAGE_NAME = "pulumi-runbooks";
export const PACKAGE_ROOT = dirname(createRequire(import.meta.url).resolve(`${PACKAGE_NAME}/package.json`));
const TEMPLATE_DIRECTORY = join(PACKAGE_ROOT, "examples/starter");
const DEFAULT_PACKAGE_JSON = '{ "private": true, "engines": { "node": ">=26" } }';
const GITIGNORE_LINES = ["node_modules/", ".sandbox/", "out/", ".env"];

/** Returns the message for the user, with the next commands to run. */
export async function initProject(path: string): Promise<string> {
  const directory = resolve(path);
  const templateNames = readdirSync(TEMPLATE_DIRECTORY);
  const conflicts = [...templateNames, "Pulumi.yml"].filter((name) => existsSync(join(directory, name)));
  if (conflicts.length > 0)
    throwError("cli/directory-in-use", `${directory} has ${conflicts.join(", ")}.`, "Choose another directory.");

  const installedPath = findInstalledPackage(directory);
  const packagePath = relative(directory, installedPath ?? join(directory, "node_modules", PACKAGE_NAME));
  const renderTemplate = (name: string): string =>
    readFileSync(join(TEMPLATE_DIRECTORY, name), "utf8").replace("$schema=../..", `$schema=${packagePath}`);
  const files = new Map(templateNames.map((name) => [name, renderTemplate(name)]));

  const packageJson = await readOptionalFile(join(directory, "package.json"));
  const moduleJson = setModuleType(directory, packageJson ?? DEFAULT_PACKAGE_JSON);
  if (moduleJson !== packageJson) files.set("package.json", moduleJson);
  const gitignore = (await readOptionalFile(join(directory, ".gitignore"))) ?? "";
  const missingLines = GITIGNORE_LINES.filter((line) => !gitignore.split(/\r?\n/).includes(line));
  if (missingLines.length > 0)
    files.set(".gitignore", `${/[^\n]$/.test(gitignore) ? "\n" : ""}${missingLines.join("\n")}\n`);
  await wrapIoErrors("cli/unwritable-directory", "write the project", async () => {
    await mkdir(directory, { recursive: true });
    for (const [name, text] of files)
      await writeFile(join(directory, name), text, { flag: name === ".gitignore" ? "a" : "w" });
  });

  const commands = [
    ...(directory === process.cwd() ? [] : [`cd ${quoteShellWord(directory)}`]),
    ...(installedPath ? [] : [`npm install --install-links ${quoteShellWord(PACKAGE_ROOT)}`]),
    "npx runbook sandbox up && . .sandbox/activate",
    "npx runbook up --stack dev",
  ];
  return `Wrote ${[...files.keys()].join(", ")}. To try the project on a local control plane:\n  ${commands.join("\n  ")}`;
}

export async function readOptionalFile(path: string): Promise<string | undefined> {
  return existsSync(path) ? readTextFile(path, 1, "The file", "Correct the file.") : undefined;
}

/** The path to which Node resolves this package from `directory`. */
function findInstalledPackage(directory: string): string | undefined {
  const searchPaths = createRequire(join(directory, "index.ts")).resolve.paths(PACKAGE_NAME) ?? [];
  return searchPaths.map((searchPath) => join(searchPath, PACKAGE_NAME)).find(existsSync);
}

/** Returns `packageJson` with `"type": "module"`, without which Pulumi does not import the program. */
function setModuleType(directory: string, packageJson: string): string {
  const parsed = parseJson(packageJson);
  if (parsed === undefined)
    throwError("file/invalid", `${join(directory, "package.json")} is not valid JSON.`, "Correct the file.");
  const manifest: { type?: string; main?: string } = { ...(parsed as object) };
  if (manifest.type === "module") return packageJson;
  const hasCode = existsSync(directory) && readdirSync(directory).some((name) => /\.[jt]s$|^(src|lib)$/.test(name));
  if (hasCode || (manifest.main && existsSync(join(directory, String(manifest.main))))) {
    const message = `${directory} contains CommonJS code, which "type": "module" would break.`;
    throwError("cli/directory-in-use", message, "Choose a subdirectory.");
  }
  return `${JSON.stringify({ ...manifest, type: "module" }, null, 2)}\n`;
}
