// Imports a step from the module that the stack's state names.
import { glob, readFile } from "node:fs/promises";
import { basename, dirname, extname, join } from "node:path";
import { findProjectFile } from "../../config/project.ts";
import type { StepModules } from "../../config/section.ts";
import { throwError } from "../../lib/diagnostics.ts";
import type { StepDefinition } from "../../sdk/types.ts";
import { importSteps, isRelativeSpecifier, resolveModule } from "./import.ts";
import { getProjectLayout, type ProjectLayout } from "./project-layout.ts";

const IGNORED_NAME = /^node_modules$|^\.|\.(test|spec|d)\.\w+$/;

/** `directory` is the Pulumi program's directory. */
export async function importStoredSteps(modules: StepModules, directory: string): Promise<StepDefinition[]> {
  const layout = await getProjectLayout(directory);
  return Promise.all(Object.entries(modules).map(([name, specifier]) => importStoredStep(layout, name, specifier)));
}

/** A destroy runs no program, so it searches the project for a module that has moved since the last `up`. */
async function importStoredStep(layout: ProjectLayout, name: string, specifier: string): Promise<StepDefinition> {
  const findStep = async (file: string | undefined): Promise<StepDefinition | undefined> =>
    file && !layout.entryFiles.includes(file)
      ? (await importSteps(file)).find((step) => step.name === name)
      : undefined;
  const file = await resolveModule(layout, specifier);
  const step = await findStep(file);
  if (step) return step;

  const candidates = isRelativeSpecifier(specifier) ? await findDefiningFiles(layout, name, extname(specifier)) : [];
  const movedStep = candidates.length === 1 ? await findStep(candidates[0]) : undefined;
  if (movedStep) return movedStep;
  const cause = file ? "no longer exports it" : isRelativeSpecifier(specifier) ? "does not exist" : "is not installed";
  const ambiguity = candidates.length > 1 ? ` Several modules define that name: ${candidates.join(", ")}.` : "";
  throwError(
    "step/module-missing",
    `The stack's state has the step ${name} from the module ${specifier}, which ${cause}.${ambiguity} Its entries stay in state, and are not undone.`,
    `Restore or install ${specifier}, and run again. If the step has moved, first run up with its entries declared. To forget an entry without its undo, see "What state stores" in docs/custom-steps.md.`,
    specifier,
  );
}

/** Matches the source text, because importing an arbitrary file of the project could run a script. */
async function findDefiningFiles(layout: ProjectLayout, name: string, extension: string): Promise<string[]> {
  const { root, entryFiles } = layout;
  const patterns = [
    /\b(export\s+(default|const\s+[\w$]+[^=;]*=)|exports(\.[\w$]+)?\s*=)[^;{]*\bdefine(Step|Section)\b/,
    new RegExp(`\\bname\\s*:\\s*["'\`]${RegExp.escape(name)}["'\`]`),
  ];
  const exclude = (entry: { name: string }): boolean => IGNORED_NAME.test(basename(entry.name));
  const files: string[] = [];
  for await (const entry of glob("**/*.{ts,mts,cts,js,mjs,cjs}", { cwd: root, withFileTypes: true, exclude })) {
    const file = join(entry.parentPath, entry.name);
    if (!entry.isFile() || exclude(entry) || entryFiles.includes(file)) continue;
    const text = await readFile(file, "utf8").catch(() => "");
    // A nested Pulumi project may have another step with this name.
    if (patterns.every((pattern) => pattern.test(text)) && findProjectFile(dirname(file)) === findProjectFile(root))
      files.push(file);
  }
  // A compiled project has both the source and the output.
  const sameExtension = files.filter((file) => extname(file) === extension);
  return (sameExtension.length > 0 ? sameExtension : files).toSorted();
}
