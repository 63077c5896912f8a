// The objects and APIs that must exist before the first write. All missing prerequisites are reported together.
import { getSecretCertificates, validateForHost } from "../../integrations/tls/certificates.ts";
import { validateNames } from "../../integrations/tls/validation.ts";
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { CERTIFICATE, type DataObject, NAMESPACE, ROUTE, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getApiGroup, getDisplayName, type Kind } from "../../kubernetes/objects.ts";
import { findStaleStatus, findUnmetCondition } from "../../kubernetes/status/compute.ts";
import { createWarning, formatDiagnostic, toWarning } from "../../lib/diagnostics.ts";
import { createDeferrableError, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import * as api from "./api.ts";
import { validateKeyPair } from "./certificates.ts";
import { applyInspectInterface, getSecretText, type ObservedState } from "./observe.ts";
import { INTERNAL_CA_KEY } from "./routes.ts";
import { DEFAULT_CA_BUNDLE, DEFAULT_OVN_ISSUER, IMAGE_FIELDS, type Settings } from "./schema.ts";
import { getEnabledServices, type IronicService, type TlsSource } from "./services.ts";
import { resolveImages, resolveTemplate } from "./spec.ts";

interface Prerequisite {
  /** An object of any of these kinds satisfies the prerequisite. */
  kinds: [Kind, ...Kind[]];
  name?: string;
  secretKeys?: string[];
  /** The kind must be served, but no object is required. */
  isKindOnly?: boolean;
  /** Other releases of the operator may use another kind, so an unserved kind is only a warning. */
  isKindUncertain?: boolean;
  hint: string;
}

export interface ObservedPrerequisite extends Prerequisite {
  isServed: boolean;
  /** Undefined if the identity may not list the kind. */
  objects?: DataObject[];
}

const TLS_KEYS = ["tls.crt", "tls.key"];

function listPrerequisites(settings: Settings): Prerequisite[] {
  const { entry, namespace, applicationCredential } = settings;
  const template = resolveTemplate(settings);
  const services = getEnabledServices(settings);
  const passwordKeys = services.map(({ user }) => user.passwordSelectors.service);
  const requireService = (kinds: Prerequisite["kinds"], name: string | undefined, key: string): Prerequisite[] => [
    { kinds, name, isKindUncertain: true, hint: `Deploy ${kinds[0].kind}, or set ${entry}.${key}.` },
  ];
  const busKinds: Prerequisite["kinds"] = [api.RABBITMQ, api.RABBITMQ_CLUSTER];
  const { standalone, rpcTransport, messagingBus, ironicNeutronAgent: agent } = template;
  const buses = [rpcTransport === "oslo" && messagingBus, agent.replicas > 0 && agent.messagingBus];
  const credentialHint = `Update keystone-operator, or disable ${entry}.applicationCredential.`;
  return [
    { kinds: [NAMESPACE], name: namespace, hint: `Create the namespace, or set ${entry}.namespace.` },
    { ...requireKind(api.IRONIC, "Install ironic-operator."), name: "ironic" },
    ...(applicationCredential.enabled ? [requireKind(api.APPLICATION_CREDENTIAL, credentialHint)] : []),
    // ironic-operator reads the API's password even without Keystone.
    ...requireSecret(template.secret, standalone ? passwordKeys.slice(0, 1) : passwordKeys, `${entry}.secret`),
    ...requireService([api.GALERA], template.databaseInstance, "template.databaseInstance"),
    ...(standalone ? [] : requireService([api.KEYSTONE_API], undefined, "template.standalone")),
    ...buses.flatMap((bus) => (bus ? requireService(busKinds, bus.cluster, "messagingBus.cluster") : [])),
    ...services.flatMap((service) => listServicePrerequisites(settings, service)),
  ];
}

function listServicePrerequisites(settings: Settings, service: IronicService): Prerequisite[] {
  const { entry, tls, template } = settings;
  const path = `${entry}.template.${service.specField}`;
  const { routing } = service;
  const requireTls = ({ secretName, isIssued, layer }: TlsSource, key: string): Prerequisite[] => {
    if (!isIssued) return requireSecret(secretName, TLS_KEYS, `${key}.secretName`);
    return [
      requireKind(CERTIFICATE, `Install cert-manager, or disable ${entry}.tls.ingress and ${entry}.tls.podLevel.`),
      { kinds: [api.ISSUER], name: tls[layer].issuer, hint: `Create the Issuer, or set ${entry}.tls.${layer}.issuer.` },
    ];
  };
  const routeHint = `Set ${path}.override.service.public.spec.type to LoadBalancer.`;
  const routeTls = service.routeOverride.route?.spec?.tls;
  const needsCa = routing?.termination === "reencrypt" && !routeTls?.destinationCACertificate;
  const caBundle = tls.caBundle ?? (tls.podLevel.enabled || needsCa ? DEFAULT_CA_BUNDLE : undefined);
  return [
    ...(routing ? [requireKind(ROUTE, routeHint), ...requireTls(routing, `${entry}.${service.overrideKey}.tls`)] : []),
    ...requireTls(service.public, `${path}.tls.api.public`),
    ...requireTls(service.internal, `${path}.tls.api.internal`),
    ...requireSecret(caBundle, needsCa ? [INTERNAL_CA_KEY] : [], `${entry}.tls.caBundle`),
    ...requireSecret(template[service.specField].tls?.caBundleSecretName, [], `${path}.tls.caBundleSecretName`),
    ...requireSecret(service.user.auth?.applicationCredentialSecret, ["AC_ID", "AC_SECRET"], "the template's auth"),
  ];
}

function listOvnPrerequisites({ entry, tls }: Settings, { secretName, isIssued }: TlsSource): Prerequisite[] {
  const agentPath = `${entry}.template.ironicNeutronAgent`;
  const name = tls.ovnIssuer ?? DEFAULT_OVN_ISSUER;
  return [
    { kinds: [api.OVN_DB_CLUSTER], hint: `Deploy OVN, or set ${agentPath}.replicas to 0.` },
    ...(isIssued
      ? [
          {
            kinds: [api.ISSUER],
            name,
            hint: `Create the Issuer, or set ${entry}.tls.ovnIssuer.`,
          } satisfies Prerequisite,
        ]
      : requireSecret(secretName, TLS_KEYS, `${agentPath}.tls.ovn.secretName`)),
  ];
}

function requireKind(kind: Kind, hint: string): Prerequisite {
  return { kinds: [kind], isKindOnly: true, hint };
}

function requireSecret(name: string | undefined, secretKeys: string[], configPath: string): Prerequisite[] {
  return name ? [{ kinds: [SECRET], name, secretKeys, hint: `Provide the Secret, or change ${configPath}.` }] : [];
}

export function observePrerequisites(
  settings: Settings,
  observed: ObservedState,
  cache: ObjectCache,
): Promise<ObservedPrerequisite[]> {
  const observe = async (prerequisite: Prerequisite): Promise<ObservedPrerequisite> => {
    const { kinds, name } = prerequisite;
    const namespace = kinds[0] === NAMESPACE ? undefined : settings.namespace;
    const queries = kinds.map((kind) => ({ ...kind, namespace, name }));
    const lists = await Promise.all(queries.map((query) => cache.list<DataObject>(query).catch(ignoreForbidden)));
    const objects = lists.flatMap((list) => list ?? []);
    if (objects.length > 0) return { ...prerequisite, isServed: true, objects };
    if (lists.includes(undefined)) return { ...prerequisite, isServed: true };
    const isServed = (await Promise.all(queries.map((query) => cache.isServed(query)))).includes(true);
    return { ...prerequisite, isServed, objects };
  };
  const ovnPrerequisites = observed.ovnTls ? listOvnPrerequisites(settings, observed.ovnTls) : [];
  return Promise.all(
    [...listPrerequisites(applyInspectInterface(settings, observed)), ...ovnPrerequisites].map(observe),
  );
}

export function planPrerequisites(
  settings: Settings,
  observed: ObservedState,
  prerequisites: ObservedPrerequisite[],
): Partial<Plan> {
  const { version } = observed;
  const staleStatus = version && findStaleStatus(version);
  const diagnostics = [
    ...prerequisites.map((prerequisite) => checkPrerequisite(settings.namespace, prerequisite)),
    staleStatus ? undefined : checkVersion(settings, observed),
    ...getEnabledServices(settings).map((service) => checkCustomCertificate(observed, service)),
  ].filter((diagnostic) => diagnostic !== undefined);
  return {
    waits: staleStatus ? [{ object: getDisplayName(version), state: staleStatus.message }] : [],
    diagnostics: [...new Map(diagnostics.map((diagnostic) => [formatDiagnostic(diagnostic), diagnostic])).values()],
  };
}

/** The error is deferrable, because an earlier entry may create `object`. */
function createMissingError(object: string, cause: string, hint: string): PlanDiagnostic {
  return createDeferrableError("ironic/missing-prerequisite", `${object} ${cause}.`, hint, object);
}

function checkPrerequisite(namespace: string, prerequisite: ObservedPrerequisite): PlanDiagnostic | undefined {
  const { kinds, name, secretKeys = [], isKindOnly, isKindUncertain, isServed, objects, hint } = prerequisite;
  const [kind] = kinds;
  if (isKindOnly)
    return isServed ? undefined : createMissingError(kind.kind, `(${getApiGroup(kind)}) is not served`, hint);
  const scope = kind.kind === NAMESPACE.kind ? undefined : namespace;
  const object = name ? getDisplayName({ ...kind, namespace: scope, name }) : `${kind.kind} in ${namespace}`;
  if (!objects || (!isServed && isKindUncertain)) {
    const cause = objects ? `the cluster does not serve ${getApiGroup(kind)}` : "this identity may not read it";
    return createWarning("check/unverified", `${object} is required, and may be missing: ${cause}.`, undefined, object);
  }
  if (objects.length === 0) return createMissingError(object, "is required, but does not exist", hint);
  const missingKeys = secretKeys.filter((key) => !getSecretText(objects[0], key)).join(" or ");
  return missingKeys ? createMissingError(object, `has no key ${missingKeys}`, hint) : undefined;
}

function checkVersion(settings: Settings, { version }: ObservedState): PlanDiagnostic | undefined {
  const { entry, namespace, openStackVersion: name } = settings;
  if (!name) return undefined;
  const object = getDisplayName({ ...api.OPENSTACK_VERSION, namespace, name });
  const hint = `Let openstack-operator initialize the OpenStackVersion, or set ${entry}.images.`;
  if (!version) return createMissingError(object, "is required, but does not exist", hint);
  const unmet = findUnmetCondition(version, "Initialized");
  if (unmet) return createMissingError(object, `is not initialized: ${unmet.message}`, hint);
  const images = resolveImages(settings, version.status?.containerImages);
  const missing = Object.entries(IMAGE_FIELDS).flatMap(([key, field]) =>
    images[key] ? [] : `${field} (images.${key})`,
  );
  return missing.length > 0 ? createMissingError(object, `has no ${missing.join(", ")}`, hint) : undefined;
}

/** Checks the contents of the Secret that `tls.secretName` names for the Route of `service`. */
function checkCustomCertificate(observed: ObservedState, service: IronicService): PlanDiagnostic | undefined {
  const secretName = service.routing && service.routeOverride.tls?.secretName;
  const secret = secretName ? observed.secrets[secretName] : undefined;
  const [certificate, key] = TLS_KEYS.map((name) => getSecretText(secret, name));
  if (!secret || !certificate || !key) return undefined;
  const route = observed.routes[service.public.serviceName];
  const { host = route?.spec?.host } = service.routeOverride.route?.spec ?? {};
  const pairError = validateKeyPair(certificate, key);
  const cause = pairError ?? (host && validateTrust(secret, host, observed.now));
  if (!cause) return undefined;
  const object = getDisplayName(secret);
  const hint = "Put a valid certificate and key into the Secret.";
  const error = createDeferrableError("ironic/invalid-certificate", `${object} is invalid: ${cause}.`, hint, object);
  // An untrusted certificate is an error only if it replaces the certificate of a Route, which would break its clients.
  const isBlocking = pairError || (route && route.spec?.tls?.certificate !== certificate);
  return isBlocking ? error : toWarning(error);
}

function validateTrust(secret: DataObject, host: string, now: number): string | undefined {
  const [leaf] = getSecretCertificates(secret, "tls.crt");
  return leaf && (validateNames(leaf, [host]) ?? validateForHost(leaf, host, now));
}
