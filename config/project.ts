// Reads a Pulumi project's files without the engine.
import { existsSync, readdirSync } from "node:fs";
import { dirname, extname, join, resolve } from "node:path";
import { throwError } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { readTextFile } from "../lib/text-file.ts";
import { parseYaml, type YamlOptions } from "../lib/yaml.ts";
import { extractSections, type SectionValues } from "./section.ts";

type YamlSchema = YamlOptions["schema"];

/** The contents of a project file or a stack file. */
type Settings = Record<string, unknown> & { config: Record<string, unknown> };

export interface Project {
  name: string;
  directory: string;
  /** The path of the program. */
  main: string;
  /** The stacks that have a stack file, including files with an extension that Pulumi ignores. */
  stacks: string[];
  /** The path from which Pulumi reads the config of `stack`. */
  getStackFilePath(stack: string): string;
  /** The sections in `Pulumi.yaml`, which every stack inherits. */
  sections: SectionValues;
  /** The `backend` setting of `Pulumi.yaml`. */
  backend: unknown;
}

const MAX_FILE_MIB = 16;
const YAML_OPTIONS = { maxAliases: 10_000, maxValues: 1_000_000, allowDeficientIndentation: true };

export async function loadProject(cwd: string, schema?: YamlSchema): Promise<Project> {
  const projectFile =
    findProjectFile(resolve(cwd)) ??
    throwError("config/no-project", `${resolve(cwd)} has no Pulumi.yaml.`, "Run in a Pulumi project, or pass --cwd.");
  const directory = dirname(projectFile);
  const { name, main, stackConfigDir, backend, config } = await readSettingsFile(projectFile, schema);
  const resolvePath = (path: unknown): string => resolve(directory, typeof path === "string" ? path : ".");
  const stackDirectory = resolvePath(stackConfigDir);
  const fileNames = existsSync(stackDirectory) ? readdirSync(stackDirectory) : [];
  const stacks = new Set(fileNames.flatMap((fileName) => /^Pulumi\.([\w.-]+)\.ya?ml$/.exec(fileName)?.[1] ?? []));
  const sections = Object.entries(extractProjectSections(config, String(name))).map(
    ([section, setting]) => [section, isPlainObject(setting) ? (setting.value ?? setting.default) : setting] as const,
  );
  return {
    name: String(name),
    directory,
    backend,
    main: resolvePath(main),
    stacks: [...stacks].toSorted((a, b) => a.localeCompare(b, "en", { numeric: true })),
    getStackFilePath: (stack) => join(stackDirectory, `Pulumi.${getShortStackName(stack)}${extname(projectFile)}`),
    sections: Object.fromEntries(sections),
  };
}

/** Also searches the parent directories, as Pulumi does. */
export function findProjectFile(directory: string): string | undefined {
  const path = ["json", "yaml", "yml"].map((extension) => join(directory, `Pulumi.${extension}`)).find(existsSync);
  return path ?? (dirname(directory) === directory ? undefined : findProjectFile(dirname(directory)));
}

/** Returns the project's sections, overridden by the file's. A Pulumi ESC `environment` may add further sections. */
export async function readStackFile(
  project: Project,
  path: string,
  schema?: YamlSchema,
): Promise<{ sections: SectionValues; environment: unknown }> {
  const { config, environment } = await readSettingsFile(path, schema);
  return { sections: { ...project.sections, ...extractProjectSections(config, project.name) }, environment };
}

/** Removes the organization and the project from a stack name. */
export function getShortStackName(stack: string): string {
  return stack.slice(stack.lastIndexOf("/") + 1);
}

/** Pulumi uses the project's name as the namespace of a key that has none. */
function extractProjectSections(config: Settings["config"], projectName: string): SectionValues {
  const qualifyKey = (key: string): string => (key.includes(":") ? key : `${projectName}:${key}`);
  return extractSections(Object.fromEntries(Object.entries(config).map(([key, value]) => [qualifyKey(key), value])));
}

export async function readSettingsFile(path: string, schema?: YamlSchema): Promise<Settings> {
  return parseSettings(await readTextFile(path, MAX_FILE_MIB, "The file", "Correct the file."), path, schema);
}

export async function parseSettings(text: string, path: string, schema?: YamlSchema): Promise<Settings> {
  const [document] = await parseYaml(text, path, { ...YAML_OPTIONS, schema });
  const settings = isPlainObject(document) ? document : {};
  return { ...settings, config: isPlainObject(settings.config) ? settings.config : {} };
}
