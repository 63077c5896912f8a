// The changes that only the engine's events describe: dropped entries, and the resources of upstream providers.
import { isDeepStrictEqual } from "node:util";
import type { StepEventMetadata } from "@pulumi/pulumi/automation/index.js";
import { parseJson } from "../../lib/json.ts";
import { REDACTED_SECRET } from "../../lib/secret-masking.ts";
import { CLUSTER_TYPE, DYNAMIC_TYPE_PREFIX, UNKNOWN_VALUE } from "../../pulumi/stored-properties.ts";

/** The field names are part of the `--json` output. */
export interface ResourceChange {
  op: "create" | "update" | "replace" | "delete" | "run";
  urn: string;
  name: string;
  /** The resource is a Step or a Cluster, not a resource of an upstream provider. */
  isOwn: boolean;
  isDestructive: boolean;
  /** For a step that is deleted or replaced: whether its changes are undone. */
  fate?: string;
  fields: FieldChange[];
}

/** `before` or `after` is undefined if the field is absent. */
export interface FieldChange {
  path: string;
  before?: unknown;
  after?: unknown;
}

/** The engine serializes a secret as an object with this key and value. */
const SIGNATURE_KEY = "4dabf18193072939515e22adb298388d";
const SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270";

export function toResourceChange(event: StepEventMetadata): ResourceChange | undefined {
  const { op, urn, type, old, diffs } = event;
  if (!(event.new ?? old)?.custom || type.startsWith("pulumi:")) return undefined;
  if (op !== "create" && op !== "update" && op !== "replace" && op !== "delete") return undefined;
  const isOwn = type.startsWith(DYNAMIC_TYPE_PREFIX);
  const isCommandRun = type.startsWith("command:") && op !== "delete";
  const [before, after] = [old, event.new].map((state) =>
    isOwn ? { config: parseStepConfig(state?.inputs?.args) } : (state?.inputs ?? {}),
  );
  return {
    op: isCommandRun ? "run" : op,
    urn,
    name: getResourceName(urn),
    isOwn,
    isDestructive: isCommandRun || isRemoval(event),
    fields: op === "delete" ? [] : listFieldChanges("", before, after, diffs ?? []),
  };
}

/** A replaced step has its earlier changes undone, like a deleted step. */
function isRemoval({ op, type, old }: StepEventMetadata): boolean {
  if (old?.retainOnDelete || type === CLUSTER_TYPE) return false;
  // The deletion of a command runs nothing, unless a hand-written program has set its `delete` input.
  return op === "replace" || (op === "delete" && (!type.startsWith("command:") || "delete" in (old?.inputs ?? {})));
}

/** For example `edgeUpgrade.cutover`, `commands.backup` or `Deployment shop/web`. */
export function getResourceName(urn: string): string {
  const [, , qualifiedType = "", ...nameParts] = urn.split("::");
  const type = qualifiedType.replace(/.*\$/, "");
  const name = nameParts.join("::");
  return type.startsWith(DYNAMIC_TYPE_PREFIX) || name.startsWith("commands.")
    ? name
    : `${type.replace(/.*:/, "")} ${name}`;
}

export function formatResourceChange({ op, name, fate, isDestructive }: ResourceChange): string {
  if (fate) return `${name}, as stored by the last up, ${fate}`;
  return `${op === "delete" && !isDestructive ? "forget" : op} ${name}`;
}

/** The changes of a preview that no step's plan lists: removed entries, and the resources of other providers. */
export function formatResourceChanges(resources: ResourceChange[]): string[] {
  const getSymbol = ({ isDestructive, op }: ResourceChange): string =>
    isDestructive ? "!" : op === "create" ? "+" : "~";
  const upstreamLines = resources
    .filter(({ isOwn }) => !isOwn)
    .toSorted((a, b) => Number(b.isDestructive) - Number(a.isDestructive))
    .map((change) => `  ${getSymbol(change)} ${formatResourceChange(change)}`);
  return [
    ...resources.filter(({ fate }) => fate).map(formatResourceChange),
    ...(upstreamLines.length > 0 ? ["Through other providers", ...new Set(upstreamLines)] : []),
  ];
}

/** A step stores its config as JSON, which is invalid if the value is unknown or the engine has masked a part of it. */
function parseStepConfig(args: unknown): unknown {
  return (typeof args === "string" ? parseJson(args) : undefined) ?? args;
}

/** `changedPaths` come from the provider's diff, which is the only indication that a secret has changed. */
function listFieldChanges(path: string, before: unknown, after: unknown, changedPaths: string[]): FieldChange[] {
  const values = [before, after];
  // If one value is a secret, the other value is probably the same secret.
  if (values.some(isSecret)) {
    const isChanged = !values.every(isSecret) || changedPaths.some((changed) => `${path}.`.startsWith(`${changed}.`));
    const [from, to] = values.map((value) => (value === undefined ? undefined : REDACTED_SECRET));
    return isChanged ? [{ path, before: from, after: to }] : [];
  }

  const keys = [...new Set(values.flatMap((value) => (isContainer(value) ? Object.keys(value) : [])))];
  if (keys.length === 0 || !values.every((value) => value === undefined || isContainer(value)))
    return isDeepStrictEqual(before, after)
      ? []
      : [{ path, before: toDisplayValue(before), after: toDisplayValue(after) }];
  return keys
    .filter((key) => path || !key.startsWith("__"))
    .flatMap((key) => {
      const [from, to] = values.map((value) =>
        isContainer(value) && Object.hasOwn(value, key) ? value[key] : undefined,
      );
      const segment = values.some(Array.isArray) ? `[${key}]` : path ? `.${key}` : key;
      return listFieldChanges(path + segment, from, to, changedPaths);
    });
}

/** Replaces the engine's markers for secret and unknown values by readable text. */
export function toDisplayValue(value: unknown): unknown {
  const replaceJsonValue = (_key: string, child: unknown): unknown =>
    isSecret(child) ? REDACTED_SECRET : child === UNKNOWN_VALUE ? "[unknown]" : child;
  return value === undefined ? undefined : JSON.parse(JSON.stringify(value, replaceJsonValue));
}

function isContainer(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

function isSecret(value: unknown): boolean {
  return value === REDACTED_SECRET || (isContainer(value) && value[SIGNATURE_KEY] === SECRET_SIGNATURE);
}
