// `runbook import controlplane`: converts the Ironic of an OpenStackControlPlane to the section `ironic`.
import * as z from "zod";
import { omitUndefined } from "../../config/empty-values.ts";
import { formatImportedStackFile } from "../../config/imported-stack-file.ts";
import { booleanSchema, objectNameSchema, parseSection } from "../../config/schema.ts";
import { readManifestFile } from "../../kubernetes/manifest-file.ts";
import { createError, getDiagnostics, RunbookError } from "../../lib/diagnostics.ts";
import { type FieldPath, getFieldValue, removeField, setFieldValue } from "../../lib/field-path.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { quoteShellWord } from "../../lib/shell.ts";
import { formatList } from "../../lib/text.ts";
import { CONTROL_PLANE } from "./api.ts";
import { formatOrphanCommand } from "./ownership.ts";
import { containsSecret, findStringPaths, formatSetSecretCommand, SECRET_PLACEHOLDER } from "./secrets.ts";
import { SERVICES } from "./services.ts";
import { resolveSettings } from "./settings.ts";

const optionalMap = z.looseObject({}).optional();
const optionalList = z.array(z.unknown()).optional();
const tlsLayerSchema = z.looseObject({
  enabled: booleanSchema.optional(),
  cert: z.looseObject({ duration: z.string().optional(), renewBefore: z.string().optional() }).optional(),
  ca: z.looseObject({ customIssuer: z.string().optional() }).optional(),
});
const podLevelSchema = z.looseObject({
  enabled: booleanSchema.optional(),
  internal: tlsLayerSchema.optional(),
  ovn: tlsLayerSchema.optional(),
});
const enabled = booleanSchema.default(false);
const applicationCredential = z.looseObject({ enabled, roles: optionalList, accessRules: optionalList }).prefault({});
const override = z.looseObject({ route: optionalMap }).optional();
const controlPlaneSchema = z.looseObject({
  metadata: z.looseObject({ name: objectNameSchema, namespace: objectNameSchema.optional() }),
  spec: z.looseObject({
    applicationCredential,
    tls: z.looseObject({ ingress: tlsLayerSchema.optional(), podLevel: podLevelSchema.optional() }).optional(),
    ironic: z.looseObject(
      { enabled, template: optionalMap, apiOverride: override, inspectorOverride: override, applicationCredential },
      "expected the section for Ironic, so there is nothing to import",
    ),
  }),
});

type ControlPlane = z.output<typeof controlPlaneSchema>;
type Spec = ControlPlane["spec"];

export async function importControlPlane(file: string, name?: string): Promise<string> {
  const controlPlane = await readControlPlane(file, name);
  const section = buildSection(controlPlane);
  const todos = [...listTodos(controlPlane)];
  const omissions = [...listOmissions(controlPlane.spec)];
  const dropField = (path: string[], reason: string): void => {
    if (getFieldValue(section, path) !== undefined) omissions.push(`${path.join(".")}: ${reason}`);
    removeField(section, path);
  };
  for (const { overrideKey, credentialSpecPath } of SERVICES) {
    for (const key of Object.keys(controlPlane.spec.ironic[overrideKey]?.route ?? {}))
      if (key !== "metadata" && key !== "spec")
        dropField([overrideKey, "route", key], "a Route override has only metadata and spec");
    if ("applicationCredential" in section)
      dropField(["template", ...credentialSpecPath], "the managed credential replaces this Secret");
  }
  try {
    resolveSettings("ironic", section);
  } catch (error) {
    todos.push(...getDiagnostics(error).map(({ message }) => message));
  }
  const secretPaths = findSecretPaths(section);
  for (const path of secretPaths) setFieldValue(section, path, SECRET_PLACEHOLDER);
  const notes = {
    "Secrets to set, before you delete the control plane": secretPaths.map((path) =>
      formatCopyCommand(controlPlane, path),
    ),
    "Before up": listMigrationSteps(controlPlane),
    "Still to set": todos,
    "Not imported": omissions,
  };
  return formatImportedStackFile("ironic", section, notes);
}

function findSecretPaths(section: object): FieldPath[] {
  const routeKeyPaths = SERVICES.map(({ overrideKey }) => [overrideKey, "route", "spec", "tls", "key"]).filter((path) =>
    getFieldValue(section, path),
  );
  const paths = [...routeKeyPaths, ...findStringPaths(section, containsSecret)];
  return [...new Map(paths.map((path) => [JSON.stringify(path), path])).values()];
}

/** Copies the value at `path` of the section from the live control plane to the stack file. */
function formatCopyCommand({ metadata: { name, namespace = "openstack" } }: ControlPlane, path: FieldPath): string {
  const isUnderIronic = Object.hasOwn(controlPlaneSchema.shape.spec.shape.ironic.shape, path[0] as string);
  const keys = (isUnderIronic ? ["ironic", ...path] : path).map((key) => JSON.stringify(key)).join(" ");
  // Pulumi removes one final newline, which `println` adds.
  const output = quoteShellWord(`go-template={{println (index .spec ${keys})}}`);
  return `kubectl get openstackcontrolplane ${name} --namespace ${namespace} --output ${output} | ${formatSetSecretCommand(path)}`;
}

async function readControlPlane(file: string, name: string | undefined): Promise<ControlPlane> {
  const { manifests, throwFileError } = await readManifestFile(file);
  const candidates = manifests
    .filter(({ manifest }) => manifest.kind.toLowerCase() === CONTROL_PLANE.kind.toLowerCase())
    .map((item) => ({ ...item, name: String(getFieldValue(item.manifest, ["metadata", "name"])) }));
  const [match, otherMatch] = candidates.filter((candidate) => name === undefined || candidate.name === name);
  const names = formatList(candidates.map((candidate) => candidate.name));
  if (!names) throwFileError("has no OpenStackControlPlane", "Pipe in kubectl get openstackcontrolplane -o yaml.");
  if (!match) return throwFileError(`has no OpenStackControlPlane named ${name}`, `Set --name to one of: ${names}.`);
  if (otherMatch) throwFileError(`has several OpenStackControlPlanes: ${names}`, "Select one with --name.");
  try {
    return parseSection(`${file}, ${match.location}: ${CONTROL_PLANE.kind}`, controlPlaneSchema, match.manifest);
  } catch (error) {
    const messages = getDiagnostics(error).map(({ message }) => message);
    throw new RunbookError(...messages.map((text) => createError("file/invalid", text, "Correct the file.", file)));
  }
}

function buildSection({ metadata, spec }: ControlPlane): object {
  const { enabled, template, apiOverride, inspectorOverride } = spec.ironic;
  const { secret, storageClass, nodeSelector, topologyRef, messagingBus } = spec;
  const { ingress, podLevel } = spec.tls ?? {};
  const tls = omitIfEmpty({
    ingress: convertTlsLayer(ingress),
    podLevel: convertTlsLayer({ ...podLevel?.internal, enabled: podLevel?.enabled }),
    ovnIssuer: podLevel?.ovn?.ca?.customIssuer,
  });
  return omitUndefined({
    namespace: metadata.namespace ?? "openstack",
    enabled: enabled ? undefined : false,
    openStackVersion: metadata.name,
    secret,
    storageClass,
    nodeSelector,
    topologyRef,
    messagingBus,
    tls,
    applicationCredential: mergeCredentialSettings(spec),
    apiOverride,
    inspectorOverride,
    template,
  }) as object;
}

/** As upstream: both levels must be enabled, and Ironic's values override the global ones, except for empty lists. */
function mergeCredentialSettings({ applicationCredential: global, ironic }: Spec): object | undefined {
  const local = ironic.applicationCredential;
  if (!global.enabled || !local.enabled) return undefined;
  const getList = (key: "roles" | "accessRules"): unknown => [local[key], global[key]].find((items) => items?.length);
  return { ...global, ...local, roles: getList("roles"), accessRules: getList("accessRules") };
}

function convertTlsLayer({ enabled, cert, ca }: z.output<typeof tlsLayerSchema> = {}): object | undefined {
  return omitIfEmpty({ enabled, issuer: ca?.customIssuer, duration: cert?.duration, renewBefore: cert?.renewBefore });
}

function omitIfEmpty(fields: object): object | undefined {
  return Object.values(fields).some((value) => value !== undefined) ? fields : undefined;
}

function* listTodos({ metadata, spec: { ironic, messagingBus } }: ControlPlane): Generator<string> {
  if (!metadata.namespace) yield "namespace: the manifest has none, so check that openstack is correct";
  if (!ironic.enabled) yield "enabled: Ironic is disabled in the control plane; remove that line to install Ironic";
  // Upstream's webhook applies the default bus first, so Ironic never inherited the top-level bus.
  const hasBus = getFieldValue(ironic.template, ["messagingBus", "cluster"]) || ironic.template?.rabbitMqClusterName;
  if (!hasBus && isPlainObject(messagingBus) && JSON.stringify(messagingBus) !== '{"cluster":"rabbitmq"}')
    yield "messagingBus: Ironic now inherits this bus; remove it to keep using the cluster rabbitmq";
}

function* listOmissions({ notificationsBus, tls, applicationCredential, ironic }: Spec): Generator<string> {
  if (notificationsBus) yield "spec.notificationsBus: Ironic does not inherit it; set template.notificationsBus";
  if (tls?.caBundleSecretName)
    yield "spec.tls.caBundleSecretName: its CAs are in combined-ca-bundle, which is no longer updated";
  if (ironic.applicationCredential.enabled && !applicationCredential.enabled)
    yield "spec.ironic.applicationCredential: no effect while spec.applicationCredential is disabled";
  for (const key of Object.keys(ironic))
    if (!Object.hasOwn(controlPlaneSchema.shape.spec.shape.ironic.shape, key))
      yield `spec.ironic.${key}: unknown setting`;
}

function listMigrationSteps({ metadata: { name, namespace = "openstack" }, spec }: ControlPlane): string[] {
  const otherServices = Object.entries(spec).flatMap(([key, value]) =>
    key !== "ironic" && isPlainObject(value) && value.enabled !== false && (value.template ?? value.templates)
      ? key
      : [],
  );
  return [
    `up fails while OpenStackControlPlane ${namespace}/${name} exists.`,
    "Do not disable Ironic in the control plane, and do not use a cascading delete: both delete Ironic with its databases.",
    "Stop the tool that applies the manifest, such as Argo CD, without pruning. Then delete only the control plane:",
    formatOrphanCommand(namespace, name),
    `openstack-operator then stops updating the other services${otherServices.length > 0 ? ` (${otherServices.join(", ")})` : ""}, their Routes and the CA bundle. If they need updates, use another namespace for this Ironic.`,
    `Keep OpenStackVersion ${name}, the Issuers, the Secrets, the database and Keystone. up adopts Ironic, its Routes, its Certificates and its credentials.`,
  ];
}
