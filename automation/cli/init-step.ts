// `runbook init step NAME`: writes a custom step and its test.
import { lstatSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import * as z from "zod";
import { createRegistry } from "../../components/custom-steps.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { wrapIoErrors } from "../../lib/io-errors.ts";
import { parseJson } from "../../lib/json.ts";
import { defineStep } from "../../sdk/define.ts";
import { PACKAGE_ROOT, readOptionalFile } from "./init.ts";

const TEMPLATE_DIRECTORY = join(PACKAGE_ROOT, "examples/step-template");
const STEP_DIRECTORY = "steps";
/** Camel case or kebab case. */
const NAME_PATTERN = /^(?=.{1,63}$)[a-z][a-zA-Z\d]*(-[a-zA-Z\d]+)*$/;
/** Checks the code as Node runs it, without a build. */
const COMPILER_OPTIONS = {
  target: "esnext",
  module: "nodenext",
  types: ["node"],
  strict: true,
  noEmit: true,
  allowImportingTsExtensions: true,
  erasableSyntaxOnly: true,
  verbatimModuleSyntax: true,
  skipLibCheck: true,
};

/** Returns the message for the user, with the next steps. */
export async function initStep(name: string): Promise<string> {
  const sectionName = toSectionName(name);
  const baseName = sectionName.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  const packageJson = await readOptionalFile("package.json");
  if (packageJson === undefined) {
    const hint = "Run the command in the project's directory. `runbook init` creates a project.";
    throwError("cli/no-package", `${resolve(".")} has no package.json.`, hint);
  }
  const isModule = (parseJson(packageJson) as { type?: string } | null | undefined)?.type === "module";
  // A CommonJS project compiles its TypeScript, and then cannot import a file by the extension .ts.
  const specifier = isModule ? `${baseName}.ts` : baseName;
  const renderTemplate = (fileName: string): string =>
    readFileSync(join(TEMPLATE_DIRECTORY, fileName), "utf8")
      .replace('"stepName"', `"${sectionName}"`)
      .replace('"./step.ts"', `"./${specifier}"`);

  const files = new Map([
    [`${STEP_DIRECTORY}/${baseName}.ts`, renderTemplate("step.ts")],
    [`${STEP_DIRECTORY}/${baseName}.test.ts`, renderTemplate("step.test.ts")],
  ]);
  await wrapIoErrors("cli/unwritable-directory", "write the step", async () => {
    const conflicts = [...files.keys()].filter(hasDirectoryEntry);
    if (conflicts.length > 0)
      throwError("cli/directory-in-use", `${resolve(".")} has ${conflicts.join(", ")}.`, "Choose another name.");
    if (isModule && !hasDirectoryEntry("tsconfig.json"))
      files.set("tsconfig.json", `${JSON.stringify({ compilerOptions: COMPILER_OPTIONS }, null, 2)}\n`);
    await mkdir(STEP_DIRECTORY, { recursive: true });
    for (const [path, text] of files) await writeFile(path, text, { flag: "wx" });
  });

  return `Wrote ${[...files.keys()].join(", ")}.

1. Run the test:
     npm install --save-dev vitest @types/node
     npx vitest run ${STEP_DIRECTORY}/${baseName}.test.ts
2. Add the step to the sections of the Pulumi program:
     import ${sectionName}Step from "./${STEP_DIRECTORY}/${specifier}";
     export default () => declareStack({ sections: [${sectionName}Step] });
3. Add an entry under config in a stack file, and run \`npx runbook preview\`:
     runbooks:${sectionName}:
       example: { name: greeting, message: Hello }`;
}

function toSectionName(name: string): string {
  if (!NAME_PATTERN.test(name)) {
    const hint = "Use camel case or kebab case with at most 63 characters, such as dnsRecords or dns-records.";
    throwError("cli/invalid-step-name", `${JSON.stringify(name)} is not a valid name of a step.`, hint);
  }
  const sectionName = name.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase());
  const emptyStep = defineStep({ name: sectionName, schema: z.object({}), observe: () => {}, plan: () => [] });
  const [conflict] = createRegistry([emptyStep]).diagnostics;
  if (conflict) throwError(conflict.code, conflict.message, "Choose another name.");
  return sectionName;
}

/** Unlike `existsSync`, it is true for a dangling symbolic link. */
function hasDirectoryEntry(path: string): boolean {
  return lstatSync(path, { throwIfNoEntry: false }) !== undefined;
}
