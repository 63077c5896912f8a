// The variables of a Kubeinit run: those of its inventory, and those of ansible-playbook's `-e` option.
import { throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { parseYamlValue, toVariables, type Variables } from "./ansible-inventory.ts";

export const MAX_INPUT_SIZE_MIB = 1;

/** Each of `options` is `KEY=VALUE` pairs, a YAML or JSON map, or `@FILE`. No error quotes a value. */
export async function parseExtraVariables(options: string[]): Promise<Variables> {
  const variables: Variables = {};
  for (const [index, option] of options.entries()) {
    const source = option.startsWith("@") ? option.slice(1) : `The -e option number ${index + 1}`;
    if (/^\w+=/.test(option)) {
      for (const [, key = "", value = ""] of option.split(/\s(?=\w+=)/).map((pair) => /^(\w+)=(.*)/s.exec(pair) ?? []))
        variables[key.toLowerCase()] = value.trim().replace(/^(["'])(.*)\1$/s, "$2");
      continue;
    }
    const hint = "Pass KEY=VALUE, a JSON object or @FILE.";
    const text = option.startsWith("@")
      ? await readTextFile(source, MAX_INPUT_SIZE_MIB, "The variables file", hint)
      : option;
    const map = (await parseYamlValue(text, source)) ?? {};
    if (!isPlainObject(map)) throwError("file/invalid", `${source} is not a map of variables.`, hint);
    Object.assign(variables, toVariables(map));
  }
  return variables;
}

/** Records the variables that the conversion has read, so that all others can be reported. */
export class VariableReader {
  readonly extraVariables: Variables;
  readonly #globals: Variables;
  readonly #seenKeys = new Set<string>();
  readonly #usedKeys = new Set<string>();

  constructor(inventoryVariables: Variables, extraVariables: Variables) {
    this.extraVariables = extraVariables;
    this.#globals = { ...inventoryVariables, ...extraVariables };
    this.addKeys(this.#globals);
  }

  /** The first of `keys` that is set. `scope` has the variables of a host. */
  getValue(keys: string[], scope: Variables = {}): string | undefined {
    this.addKeys(scope);
    for (const key of keys) this.#usedKeys.add(key);
    const getRawValue = (key: string): string | undefined =>
      this.extraVariables[key] ?? scope[key] ?? this.#globals[key];
    const key = keys.find(getRawValue);
    const value = key && getRawValue(key);
    if (value && /\{\{|\{%/.test(value))
      throwError("file/invalid", `${key} is a Jinja template, which is not evaluated.`, `Pass -e ${key}=VALUE.`);
    return value;
  }

  /** The maps in a variable such as `cluster_nodes_spec`, whose value is one map or a list of maps. */
  async getMaps(key: string): Promise<Variables[]> {
    const maps = [(await parseYamlValue(this.getValue([key]) ?? "", key)) ?? []].flat();
    if (maps.every(isPlainObject) && maps.length <= 100) return maps.map(toVariables);
    throwError(
      "file/invalid",
      `${key} is neither a map nor a list of at most 100 maps.`,
      "Pass the value that Kubeinit was given.",
    );
  }

  addKeys(variables: Variables): void {
    for (const key of Object.keys(variables)) this.#seenKeys.add(key);
  }

  listUnusedKeys(): string[] {
    return [...this.#seenKeys.difference(this.#usedKeys)];
  }
}
