// Extracts the public names of the current build, and compares them with the snapshot of release 0.2.0.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseAst } from "rolldown/parseAst";
import { expect } from "vitest";
import { readFixture } from "./fixtures.ts";
import { REPOSITORY_ROOT, runCli, startProcess } from "./project.ts";

/** Fields of `--json` output whose values are user data. Their keys are not part of the public surface. */
const OPAQUE_JSON_FIELDS = ["before", "after", "converted", "webhook"];

const readJson = (path) => JSON.parse(readFileSync(join(REPOSITORY_ROOT, path), "utf8"));
const sortUnique = (names) => [...new Set(names)].toSorted();

/** Fails with the names in `group` of public-surface.json that `actualNames` lacks. Additional names pass. */
export function expectSupersetOfSnapshot(group, actualNames) {
  const expectedNames = JSON.parse(readFixture("public-surface.json"))[group];
  const missingNames = expectedNames.filter((name) => !actualNames.includes(name));
  expect(missingNames, `${group}: these names of release 0.2.0 were removed or renamed`).toEqual([]);
}

/** Checks the field paths of `stdout`, the `--json` output of `command`, against the snapshot. */
export function expectJsonFields(command, stdout) {
  expectSupersetOfSnapshot(`JSON fields of ${command}`, sortUnique(listFieldPaths(JSON.parse(stdout), "")));
}

function listFieldPaths(value, parentPath) {
  if (Array.isArray(value)) return value.flatMap((item) => listFieldPaths(item, `${parentPath}[]`));
  if (value === null || typeof value !== "object") return [];
  return Object.entries(value).flatMap(([key, child]) => {
    const path = parentPath ? `${parentPath}.${key}` : key;
    return [path, ...(OPAQUE_JSON_FIELDS.includes(key) ? [] : listFieldPaths(child, path))];
  });
}

/** Lists the key paths and enum values of stack.schema.json. `*` is a user-chosen key, and `[]` an array item. */
export function listConfigKeys() {
  const schema = readJson("stack.schema.json");
  const listPaths = (node, path) => {
    if (node.$ref) {
      const name = node.$ref.split("/").at(-1);
      // Every value accepts a stack reference or a secret. Their keys are listed once, under `<any value>`.
      const isValueReference = schema.definitions[name].anyOf?.some(({ properties }) => properties?.fromStack);
      if (isValueReference) return listPaths(schema.definitions[name], "<any value>");
      // The defaults repeat the section schemas, so only the section names are listed.
      return path.startsWith("runbooks:defaults.") ? [] : listPaths(schema.definitions[name], path);
    }
    return [
      ...(node.enum ?? []).map((value) => `${path} = ${value}`),
      ...[node.anyOf, node.oneOf, node.allOf].flat().flatMap((member) => (member ? listPaths(member, path) : [])),
      ...(node.items ? listPaths(node.items, `${path}[]`) : []),
      ...(node.additionalProperties ? listPaths(node.additionalProperties, `${path}.*`) : []),
      ...Object.entries(node.properties ?? {}).flatMap(([key, child]) => {
        const childPath = path ? `${path}.${key}` : key;
        return [childPath, ...listPaths(child, childPath)];
      }),
    ];
  };
  return sortUnique(listPaths(schema.properties.config, ""));
}

/** Lists the commands, flags, flag choices and positional arguments that `--help` prints, recursively. */
export async function listCliNames(commandPath = []) {
  const { code, stdout, output } = await runCli([...commandPath, "--help"]);
  expect(code, output).toBe(0);
  const command = ["runbook", ...commandPath].join(" ");
  const getHelpEntries = (heading) =>
    (stdout.split("\n\n").find((block) => block.startsWith(`${heading}:\n`)) ?? "")
      .split(/\n {2}(?=\S)/)
      .slice(1)
      .map((entry) => entry.replace(/\n +/g, "  "));

  const flags = getHelpEntries("Options").flatMap((entry) => {
    const [term] = entry.split("  ");
    const choices = /\(choices:(.*?)(default:|\))/.exec(entry)?.[1].match(/(?<=")[\w-]+(?=")/g) ?? [];
    return term
      .match(/(?<=^|, )-[\w-]+/g)
      .flatMap((flag) => [
        term.includes("<") ? `${flag} VALUE` : flag,
        ...choices.map((choice) => `${flag} ${choice}`),
      ]);
  });
  // Users never type the name of a positional argument, so only its index and arity are listed.
  const usageArguments = stdout.split("\n")[0].match(/<.+?>|\[(?!options]|command]).+?]/g) ?? [];
  const positionalArguments = usageArguments.flatMap((term, index) => [
    `argument ${index}`,
    ...(term.startsWith("[") ? [`argument ${index} is optional`] : []),
    ...(term.includes("...") ? [`argument ${index} is variadic`] : []),
  ]);
  const subcommands = getHelpEntries("Commands")
    .flatMap((entry) => entry.split(" ")[0].split("|"))
    .filter((name) => name !== "help");
  const nestedNames = await Promise.all(subcommands.map((name) => listCliNames([...commandPath, name])));
  const ownNames = [...flags, ...positionalArguments].map((name) => `${command} ${name}`);
  return sortUnique([command, ...ownNames, ...nestedNames.flat()]);
}

/** Lists the executables and entry points of package.json, and the values that each built entry point exports. */
export async function listValueExports() {
  const { name, bin, exports } = readJson("package.json");
  const specifiers = Object.keys(exports).map((subpath) => name + subpath.slice(1));
  const script = `
    const listExports = (specifier) => Object.keys(require(specifier)).map((key) => specifier + " exports " + key);
    console.log(JSON.stringify(process.argv.slice(1).flatMap(listExports)));
    process.exit(); // The provider reads standard input, which keeps the process alive.`;
  const moduleSpecifiers = specifiers.filter((specifier) => !specifier.endsWith(".json"));
  const { code, stdout, output } = await startProcess(
    process.execPath,
    ["--input-type=commonjs", "--eval", script, ...moduleSpecifiers],
    { cwd: REPOSITORY_ROOT },
  ).finished;
  expect(code, output).toBe(0);
  return sortUnique([...Object.keys(bin).map((key) => `bin ${key}`), ...specifiers, ...JSON.parse(stdout)]);
}

/** Lists the types and values that the source of the package's declaration file exports. */
export function listDeclaredExports() {
  const listExports = (file) =>
    parseAst(readFileSync(file, "utf8"), { lang: "ts" }).body.flatMap((node) => {
      if (node.type === "ExportAllDeclaration")
        return node.exported?.name ?? listExports(join(dirname(file), node.source.value));
      if (node.type !== "ExportNamedDeclaration") return [];
      const declarations = node.declaration ? (node.declaration.declarations ?? [node.declaration]) : [];
      return [...node.specifiers.map(({ exported }) => exported.name), ...declarations.map(({ id }) => id.name)];
    });
  const [entryFile] = readJson("tsconfig.json").compilerOptions.paths["pulumi-runbooks"];
  return sortUnique(listExports(join(REPOSITORY_ROOT, entryFile)));
}
