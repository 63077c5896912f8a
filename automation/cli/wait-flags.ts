// Converts the arguments of `runbook wait` to the config of the sections `gates` and `certificates`.
import { buildUnknownKeyDiagnostic } from "../../config/schema.ts";
import { type Diagnostic, RunbookError, throwError } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { parseYaml } from "../../lib/yaml.ts";

export interface Flags {
  for?: string[];
  failOn?: string[];
  selector?: string;
  namespace?: string;
  allNamespaces?: boolean;
  all?: boolean;
  minCount?: string;
  stableFor?: string;
  preset?: string;
  gates?: string;
  timeout?: string;
  kubeconfig?: string;
  context?: string;
  json?: boolean;
}

/** The name of the gate that the positional arguments and flags describe. */
export const COMMAND_ENTRY = "wait";
export const DEFAULT_TIMEOUT = "30s";
const MAX_TIMEOUT = "168h";
const FILE_SECTIONS = ["gates", "certificates"];
const FLAGS_ALLOWED_WITH_FILE = ["gates", "timeout", "kubeconfig", "context", "json"];
const HELP_HINT = "See runbook wait --help.";

function throwUsageError(message: string): never {
  throwError("cli/invalid-flag", message, HELP_HINT);
}

export function buildGateConfig(targets: string[], flags: Flags, contextNamespace: string): Record<string, unknown> {
  // kubectl accepts `-n=prod`, for which the argument parser returns `=prod`.
  const [selector, namespace] = [flags.selector, flags.namespace].map((value) => value?.replace(/^=/, ""));
  const { all, allNamespaces, minCount, failOn, preset, stableFor, timeout = DEFAULT_TIMEOUT } = flags;
  const selection = { for: flags.for, failOn, selector, all, namespace, allNamespaces, minCount };
  if (targets.length === 0 && !preset)
    throwUsageError("Nothing to wait for: pass TYPE/NAME, TYPE with -l or --all, --preset or --gates.");
  if (targets.length === 0 && Object.values(selection).some(Boolean))
    throwUsageError("A preset selects its own objects and predicates. These flags require a TYPE.");
  if (stableFor && toMilliseconds(stableFor) >= toMilliseconds(parseTimeoutFlag(timeout) || "0s"))
    throwUsageError(`--stable-for must be shorter than --timeout, which is ${DEFAULT_TIMEOUT} by default.`);
  const scope = { namespace: allNamespaces ? undefined : (namespace ?? contextNamespace) };
  const objects = groupNamesByKind(targets).map(([kind, names]) => ({ ...selection, ...scope, kind, names }));
  // The caller sets the timeout after validation, because kubectl allows a longer timeout than the schema.
  return { objects, preset, stableFor, timeout: "24h" };
}

/** `targets` is either `TYPE/NAME...` or `TYPE[,TYPE...] NAME...`. */
function groupNamesByKind(targets: string[]): [kind: string, names: string[]][] {
  const pairs = targets.filter((target) => target.includes("/"));
  if (pairs.length === 0) return targets[0]?.split(",").map((kind) => [kind, targets.slice(1)]) ?? [];
  if (pairs.length < targets.length) throwUsageError("Pass TYPE/NAME for every object, or one TYPE and then names.");
  const groups = Map.groupBy(pairs, (pair) => pair.slice(0, pair.indexOf("/")));
  return [...groups].map(([kind, group]) => [kind, group.map((pair) => pair.slice(kind.length + 1))]);
}

/** Parses a kubectl duration, such as `1m30s`. Returns "" for zero, and one week for a negative duration. */
export function parseTimeoutFlag(text: string): string {
  const durationMs = toMilliseconds(text);
  if (Number.isNaN(durationMs) && text !== "-1") throwUsageError("--timeout needs a unit, as in 90s or 1m30s.");
  if (text.startsWith("-") || durationMs > toMilliseconds(MAX_TIMEOUT)) return MAX_TIMEOUT;
  return durationMs === 0 ? "" : text;
}

/** Returns the sections of all YAML documents in the file at `path`. */
export async function readGatesFile(path: string, targets: string[], flags: Flags): Promise<Record<string, unknown>> {
  if (targets.length > 0 || Object.keys(flags).some((flag) => !FLAGS_ALLOWED_WITH_FILE.includes(flag)))
    throwUsageError("--gates cannot be combined with objects, or with selection or predicate flags.");
  const text = await readTextFile(path, 1, "The gates file", "Correct --gates.");
  const documents = await parseYaml(text, path, { maxAliases: 100, maxValues: 1_000_000 });
  const maps = documents.filter((document) => document != null);
  if (!maps.every(isPlainObject))
    throwError("file/invalid", `${path} has a document that is not a map of gates and certificates.`, HELP_HINT, path);
  const sections = maps
    .flatMap((map) => Object.entries(map))
    .map(([key, value]) => [key.replace(/^runbooks:/, ""), value] as const);
  const keys = sections.map(([key]) => key);
  const unknownKeys = keys.filter((key) => !FILE_SECTIONS.includes(key));
  const errors = unknownKeys.map((key) => buildUnknownKeyDiagnostic(`${path}: ${key}`, key, FILE_SECTIONS));
  if (errors.length > 0) throw new RunbookError(...errors);
  const duplicate = keys.find((key, index) => keys.indexOf(key) < index);
  if (duplicate) throwError("file/invalid", `${path} has ${duplicate} twice.`, "Put its entries under one key.", path);
  if (!sections.some(([, entries]) => Object.keys(entries ?? {}).length > 0))
    throwError("file/invalid", `${path} has no gates and no certificates.`, HELP_HINT, path);
  return Object.fromEntries(sections);
}

/** Replaces the config keys that a diagnostic names by the corresponding flags. */
export function translateToFlags(diagnostic: Diagnostic): Diagnostic {
  const { code, object = "", message, hint } = diagnostic;
  if (code === "run/timeout") return { ...diagnostic, hint: "Fix the objects, or increase --timeout." };
  if (code === "config/invalid" && object.split(".")[0] === COMMAND_ENTRY) {
    const argument = getArgumentName(object);
    return { ...diagnostic, object: argument, message: message.replace(object, argument), hint: HELP_HINT };
  }
  const replaceConfigKeysWithFlags = (text: string): string =>
    text.replace(/\bcluster\.(kubeconfig|context)\b/g, "--$1").replace("the stack's config", "the --gates file");
  return {
    ...diagnostic,
    message: replaceConfigKeysWithFlags(message),
    hint: hint && replaceConfigKeysWithFlags(hint),
  };
}

/** The command-line argument for a config path such as `wait.objects.0.minCount`. */
function getArgumentName(configPath: string): string {
  const [, key] = configPath.replace(/\.objects\.\d+/, "").split(".");
  if (key === undefined) return "runbook wait";
  return key === "kind" || key === "names" ? "TYPE/NAME" : `--${key.replace(/[A-Z]/g, "-$&").toLowerCase()}`;
}
