// Applies sshKey and pullSecret to an installed cluster. The machine config operator copies both to the nodes.
import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { DataObject } from "../../kubernetes/kinds.ts";
import { buildCreateRequest, buildPatchRequest, type KubeObject, type MergePatch } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { parseJson, toCanonicalJson } from "../../lib/json.ts";
import { formatList } from "../../lib/text.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import { decodeRecord, encodeRecord } from "../../reconciler/records.ts";
import { type ApiState, MACHINE_CONFIG, type MachineConfig, MACHINE_ROLES } from "./api.ts";
import { PLACEHOLDER_AUTHS } from "./installer.ts";
import type { Settings } from "./settings.ts";
import { CLUSTER_SETTINGS_SCOPE } from "./topology.ts";

/** Lists the SSH keys or the registries that the stack has set. All other keys and registries are kept. */
const ANNOTATION = "pulumi-runbooks/okd";
const PULL_SECRET_KEY = ".dockerconfigjson";

type DockerConfig = { auths?: Record<string, unknown> };

export function planNodeCredentials(settings: Settings, api: ApiState): Plan {
  return mergePlans(
    api.pullSecret ? planPullSecret(settings, api.pullSecret) : {},
    ...MACHINE_ROLES.map((role, index) => planSshKeys(settings, role, api.sshConfigs[index], api.installedSshKey)),
  );
}

function planPullSecret({ pullSecret, takeOver }: Settings, secret: DataObject): Partial<Plan> {
  const recorded = readManagedEntries(secret);
  if (pullSecret === undefined && !recorded) return {};
  const parseConfig = (text = ""): DockerConfig => Object(parseJson(text)) as DockerConfig;
  const live = parseConfig(Buffer.from(secret.data?.[PULL_SECRET_KEY] ?? "", "base64").toString());
  const [liveAuths, declaredAuths] = [live.auths ?? {}, parseConfig(pullSecret).auths ?? {}];
  const previous = recorded ?? Object.keys(PLACEHOLDER_AUTHS);
  const otherAuths = Object.entries(liveAuths).filter(([registry]) => !previous.includes(registry));
  const merged = { ...Object.fromEntries(otherAuths), ...declaredAuths };
  const auths: Record<string, unknown> = Object.keys(merged).length > 0 ? merged : PLACEHOLDER_AUTHS;
  const changed = Object.keys({ ...liveAuths, ...auths }).filter(
    (key) => !isDeepStrictEqual(liveAuths[key], auths[key]),
  );

  // A missing login can be deliberate: an administrator deletes cloud.openshift.com to disable telemetry.
  const mayOverwrite = recorded !== undefined || takeOver || otherAuths.length === 0;
  const conflicts = mayOverwrite ? [] : changed.filter((key) => key in declaredAuths);
  if (conflicts.length > 0)
    return reportConflict(
      toObjectFields(secret).object,
      "pullSecret",
      `lacks the declared login for ${formatList(conflicts)}`,
    );
  const data = { [PULL_SECRET_KEY]: Buffer.from(JSON.stringify({ ...live, auths })).toString("base64") };
  const update =
    changed.length > 0 ? { reason: `apply pullSecret to ${formatList(changed)}`, patch: { data } } : undefined;
  const values = { auths: hash("sha256", toCanonicalJson(auths)) };
  return { actions: planUpdate(secret, Object.keys(declaredAuths), update).map((action) => ({ ...action, values })) };
}

function planSshKeys(settings: Settings, role: string, live?: MachineConfig, installedKey?: string): Partial<Plan> {
  const declared = splitKeys(settings.sshKey);
  const recorded = live && readManagedEntries(live);
  if (declared.length === 0 && !recorded) return {};
  const name = `99-${role}-ssh`;
  const liveKeys = live ? listAuthorizedKeys(live) : [];
  const previous = recorded ?? splitKeys(installedKey);
  const isRevoked = declared.some((key) => previous.includes(key) && !liveKeys.includes(key));
  if (isRevoked && !recorded && !settings.takeOver)
    return reportConflict(`MachineConfig ${name}`, "sshKey", live ? "lacks the install's key" : "was deleted");
  if (!live) return { actions: [buildSshConfigCreation(name, role, declared)] };
  const keys = [...new Set([...liveKeys.filter((key) => !previous.includes(key)), ...declared])];
  if (keys.length === 0) {
    const message = "sshKey was removed, but the machine config operator requires at least one key for the user core.";
    return { diagnostics: [createError("okd/immutable-field", message, "Set another sshKey.", settings.entry)] };
  }
  const isCurrent = isDeepStrictEqual(new Set(keys), new Set(liveKeys));
  const users = [{ ...getCoreUser(live), name: "core", sshAuthorizedKeys: keys }];
  const update = { reason: "apply sshKey", patch: { spec: { config: { passwd: { users } } } } };
  return { actions: planUpdate(live, declared, isCurrent ? undefined : update) };
}

/** The machine config operator supports no other user. */
function getCoreUser({ spec }: MachineConfig): { sshAuthorizedKeys?: string[] } | undefined {
  return spec?.config?.passwd?.users?.find(({ name }) => name === "core");
}

function listAuthorizedKeys(config: MachineConfig): string[] {
  return getCoreUser(config)?.sshAuthorizedKeys?.flatMap((text) => splitKeys(text)) ?? [];
}

function splitKeys(text = ""): string[] {
  return text.split("\n").flatMap((line) => line.trim() || []);
}

/** The installer creates this object only if the install has an `sshKey`. */
function buildSshConfigCreation(name: string, role: string, keys: string[]): Action {
  const metadata = { labels: { "machineconfiguration.openshift.io/role": role }, annotations: buildAnnotations(keys) };
  const config = { ignition: { version: "3.2.0" }, passwd: { users: [{ name: "core", sshAuthorizedKeys: keys }] } };
  const change = buildCreateRequest({ ...MACHINE_CONFIG, name }, { metadata, spec: { config } });
  const planned = { object: `MachineConfig ${name}`, reason: "apply sshKey", scope: CLUSTER_SETTINGS_SCOPE };
  return { verb: "create", ...planned, isDue: true, change };
}

/** Records `entries` in the same write as `update`. */
function planUpdate(object: KubeObject, entries: string[], update?: { reason: string; patch: MergePatch }): Action[] {
  if (!update && isDeepStrictEqual(new Set(readManagedEntries(object)), new Set(entries))) return [];
  const change = buildPatchRequest(object, { ...update?.patch, metadata: { annotations: buildAnnotations(entries) } });
  const planned = { reason: update?.reason ?? "record the entries that this stack sets", isRecordUpdate: !update };
  return [{ verb: "patch", ...toObjectFields(object), ...planned, scope: CLUSTER_SETTINGS_SCOPE, isDue: true, change }];
}

function buildAnnotations(entries: string[]): Record<string, string | null> {
  return { [ANNOTATION]: entries.length > 0 ? encodeRecord({ entries }) : null };
}

function readManagedEntries(object: KubeObject): string[] | undefined {
  const text = object.metadata.annotations?.[ANNOTATION];
  const description = `the annotation ${ANNOTATION} of ${toObjectFields(object).object}`;
  return text ? decodeRecord<{ entries: string[] }>(text, description).entries : undefined;
}

/** Release 0.2.0 ignored both settings after the install, so the cluster can have newer values than the config. */
function reportConflict(object: string, setting: string, difference: string): Partial<Plan> {
  const message = `${object} ${difference}, and this stack has not applied ${setting} since the install.`;
  const hint = `Set ${setting} to the cluster's value. To overwrite that value, run up once with takeOver: true.`;
  return { diagnostics: [createError("ownership/conflict", message, hint, object)] };
}
