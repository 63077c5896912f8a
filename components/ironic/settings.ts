// Validates the config, including the rules of ironic-operator's webhook. Each validator yields one text for each error,
// which starts with a config path relative to the entry.
import { parseSection, throwIfInvalid } from "../../config/schema.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { validateKeyPair } from "./certificates.ts";
import { type DhcpRange, validateDhcpRanges } from "./dhcp.ts";
import { ironicSchema, type Settings } from "./schema.ts";
import { findStringPaths, formatSetSecretCommand, SECRET_PLACEHOLDER } from "./secrets.ts";
import { getEnabledServices, type IronicService, SERVICES } from "./services.ts";
import { resolveImages } from "./spec.ts";
import type { Template } from "./template.ts";

export function resolveSettings(
  entry: string,
  config: unknown,
  { isSecret = false, stack, stackId }: Partial<EntryContext> = {},
): Settings {
  const parsed = { ...parseSection(entry, ironicSchema, config), entry, stack, stackId, isSecret };
  // Drops null values, also from the fields that the schema passes through.
  const settings = JSON.parse(JSON.stringify(parsed, (_, value: unknown) => value ?? undefined)) as Settings;
  if (!settings.enabled) return settings;
  throwIfInvalid(entry, [
    ...validateRequiredValues(settings),
    ...validateTemplate(settings),
    ...validateConductors(settings.template),
    ...validateCredentials(settings),
    ...getEnabledServices(settings).flatMap((service) => [...validateRouteTls(service)]),
    ...validateRouteHosts(settings),
  ]);
  return settings;
}

function* validateRequiredValues(settings: Settings): Generator<string> {
  for (const path of findStringPaths(settings, (text) => text === SECRET_PLACEHOLDER))
    yield `a value with a secret was not imported. Pipe it to ${formatSetSecretCommand(path)}`;
  if (!settings.secret && !settings.template.secret)
    yield ".secret is missing: set the Secret with the service passwords";
  const missingImages = Object.entries(resolveImages(settings)).flatMap(([key, image]) => (image ? [] : key));
  if (!settings.openStackVersion && missingImages.length > 0)
    yield `.images is missing ${missingImages.join(", ")}: set all six images, or openStackVersion`;
}

function* validateTemplate(settings: Settings): Generator<string> {
  const { template, namespace } = settings;
  const specsWithBus = [
    [".template", template],
    [".template.ironicNeutronAgent", template.ironicNeutronAgent],
  ] as const;
  const specsWithTopology = [
    ["", settings] as const,
    ...specsWithBus,
    ...SERVICES.map(({ specField }) => [`.template.${specField}`, template[specField]] as const),
    ...template.ironicConductors.map((conductor, index) => [`.template.ironicConductors.${index}`, conductor] as const),
  ];
  for (const [path, { topologyRef }] of specsWithTopology)
    if ((topologyRef?.namespace ?? namespace) !== namespace) yield `${path}.topologyRef.namespace must be ${namespace}`;
  for (const [path, { rabbitMqClusterName: name, messagingBus }] of specsWithBus)
    if (name && (messagingBus?.cluster ?? name) !== name)
      yield `${path}.rabbitMqClusterName is deprecated, and differs from messagingBus.cluster: remove it`;
  for (const { specField } of SERVICES)
    for (const key of Object.keys(template[specField].override?.service ?? {}))
      if (key !== "public" && key !== "internal")
        yield `.template.${specField}.override.service: invalid endpoint type: ${key}; use public or internal`;
  if (template.standalone && template.ironicNeutronAgent.replicas > 0)
    yield ".template.ironicNeutronAgent.replicas must be 0 with standalone, which has no neutron agent";
}

function* validateConductors({ ironicConductors, ironicInspector }: Template): Generator<string> {
  const path = ".template.ironicConductors";
  if (ironicConductors.length === 0) yield `${path} must be provided: add at least one conductor with a storageRequest`;
  // ironic-operator names a conductor's resources after its group, in lowercase.
  const groups = ironicConductors.map(({ conductorGroup = "" }) => conductorGroup.toLowerCase());
  for (const [index, group] of groups.entries())
    if (groups.indexOf(group) < index)
      yield `${path}.${index}.conductorGroup must be unique, but conductor ${groups.indexOf(group)} has the same value`;
  const listRanges = (parentPath: string, ranges: DhcpRange[] = []): [string, DhcpRange][] =>
    ranges.map((range, index) => [`${parentPath}.dhcpRanges.${index}`, range]);
  yield* validateDhcpRanges([
    ...listRanges(".template.ironicInspector", ironicInspector.dhcpRanges),
    ...ironicConductors.flatMap(({ dhcpRanges }, index) => listRanges(`${path}.${index}`, dhcpRanges)),
  ]);
}

function* validateCredentials(settings: Settings): Generator<string> {
  const { enabled, gracePeriodDays, expirationDays } = settings.applicationCredential;
  if (!enabled) return;
  if (gracePeriodDays >= expirationDays)
    yield `.applicationCredential.gracePeriodDays (${gracePeriodDays}) must be below expirationDays (${expirationDays})`;
  if (settings.template.standalone)
    yield ".applicationCredential needs Keystone, which a standalone Ironic does not use";
  for (const service of getEnabledServices(settings))
    if (service.user.auth?.applicationCredentialSecret)
      yield `.template.${service.credentialSpecPath.join(".")} conflicts with applicationCredential.enabled: remove one`;
}

function* validateRouteTls(service: IronicService): Generator<string> {
  if (!service.routing) return;
  const { termination } = service.routing;
  const { route, tls } = service.routeOverride;
  const { certificate, key, externalCertificate } = route?.spec?.tls ?? {};
  const path = `.${service.overrideKey}.route.spec.tls`;
  const podsServeTls = service.public.secretName !== undefined;
  if (!termination && podsServeTls)
    yield ".tls.ingress.enabled is false, but a Route without TLS cannot reach pods that serve HTTPS: disable tls.podLevel";
  if (termination && podsServeTls === (termination === "edge"))
    yield `${path}.termination is ${termination}, but the pods serve ${podsServeTls ? "HTTPS" : "plain HTTP"}`;
  if (!certificate !== !key) yield `${path} needs both certificate and key, or neither`;
  const pairError = certificate && key && validateKeyPair(certificate, key);
  if (pairError) yield `${path} has an invalid key pair: ${pairError}`;
  if ([tls?.secretName, certificate, externalCertificate, termination === "passthrough"].filter(Boolean).length > 1)
    yield `.${service.overrideKey} may have only one of tls.secretName, certificate, externalCertificate and passthrough`;
}

function* validateRouteHosts(settings: Settings): Generator<string> {
  const [api, inspector] = [settings.apiOverride.route?.spec, settings.inspectorOverride.route?.spec];
  const hasRoute = getEnabledServices(settings).some(({ name, routing }) => name === "inspector" && routing);
  if (hasRoute && inspector?.host && inspector.host === api?.host && inspector.path === api.path)
    yield ".inspectorOverride.route.spec.host is also the API's host";
}
