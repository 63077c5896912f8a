// Simulates ironic-operator: creates the Services and reports a rollout in the status, but runs no pods.
import { SECRET, SERVICE, type Service } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  buildPatchRequest,
  buildRemoveFinalizersRequest,
  findStatusCondition,
  getNamespacedName,
  getObjectRef,
  isTerminating,
} from "../../kubernetes/objects.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import {
  ENDPOINT_TYPES,
  INSPECT_INTERFACE_ANNOTATION,
  IRONIC,
  type Ironic,
  IRONIC_SERVICES,
  type IronicService,
  type OpenStackCondition,
} from "../apis/openstack.ts";
import { IMAGES } from "../kubelet.ts";
import { buildStatusPatch, type Simulator } from "../simulator.ts";
import { reconcileAll, type SimulatedLatency } from "./latency.ts";

const FINALIZER = "openstack.org/ironic";

export function buildCondition(type: string, message: string, reason = "Ready", severity?: string): OpenStackCondition {
  const status = severity ? "False" : "True";
  return { type, status, reason, severity, message, lastTransitionTime: toKubernetesTimestamp(Date.now()) };
}

export function simulateIronicOperator(latency: SimulatedLatency): Simulator {
  return async (cache) => {
    const [ironics, services, secrets] = await Promise.all([
      cache.list<Ironic>(IRONIC),
      cache.list<Service>(SERVICE),
      cache.list({ ...SECRET, isMetadataOnly: true }),
    ]);
    const secretNames = new Set(secrets.map(getNamespacedName));
    return reconcileAll(ironics, async (ironic) => {
      const { namespace, generation, finalizers = [] } = ironic.metadata;
      const namespaceServices = services.filter(({ metadata }) => metadata.namespace === namespace);
      const writeStatus = (status: object): Promise<void> =>
        cache.write(buildStatusPatch(ironic, { ...status, observedGeneration: generation }));

      if (isTerminating(ironic)) {
        if (!finalizers.includes(FINALIZER)) return;
        const request = buildRemoveFinalizersRequest(ironic, (name) => name === FINALIZER);
        return latency.runAfterDelay(ironic, "delete", () => cache.write(request));
      }
      // The previous `Ready` condition stays until the operator observes the new generation.
      if (ironic.status?.observedGeneration !== generation) {
        const observeGeneration = async (): Promise<void> => {
          if (!finalizers.includes(FINALIZER))
            await cache.write(buildPatchRequest(ironic, { metadata: { finalizers: [...finalizers, FINALIZER] } }));
          await writeStatus({ conditions: buildRolloutConditions(ironic) });
        };
        return latency.runAfterDelay(ironic, "observe", observeGeneration, 0.3);
      }
      const isStuck = Object.values(ironic.spec?.images ?? {}).includes(IMAGES.neverReady);
      const isSecretMissing = getReferencedSecrets(ironic).some((name) => !secretNames.has(`${namespace}/${name}`));
      if (findStatusCondition(ironic, "Ready")?.status === "True" || isStuck || isSecretMissing) return;
      return latency.runAfterDelay(
        ironic,
        "roll out",
        async () => writeStatus(await rollOut(cache, ironic, namespaceServices)),
        0.7,
      );
    });
  };
}

function buildRolloutConditions({ spec }: Ironic): OpenStackCondition[] {
  const isStuck = spec?.images?.conductor === IMAGES.neverReady;
  return [
    buildCondition("Ready", "Deployment in progress", "Requested", "Info"),
    buildCondition("DBReady", "DB create completed"),
    isStuck
      ? buildCondition("IronicConductorReady", "the image cannot be pulled", "Error", "Warning")
      : buildCondition("IronicConductorReady", "Deployment in progress", "Requested", "Info"),
    buildCondition("IronicAPIReady", "Deployment in progress", "Requested", "Info"),
  ];
}

function getReferencedSecrets({ spec = {} }: Ironic): string[] {
  return [
    ...IRONIC_SERVICES.flatMap(({ specField }) =>
      ENDPOINT_TYPES.map((type) => spec[specField]?.tls?.api?.[type]?.secretName),
    ),
    spec.ironicNeutronAgent?.tls?.ovn?.secretName,
    spec.auth?.applicationCredentialSecret,
    spec.ironicInspector?.auth?.applicationCredentialSecret,
  ].flatMap((name) => name ?? []);
}

async function rollOut(cache: ObjectCache, ironic: Ironic, services: Service[]): Promise<object> {
  const spec = ironic.spec ?? {};
  const endpoints = IRONIC_SERVICES.map(
    async (component) => [component.serviceName, await reconcileServices(cache, ironic, component, services)] as const,
  );
  return {
    apiEndpoints: Object.fromEntries(await Promise.all(endpoints)),
    applicationCredentialSecret: spec.auth?.applicationCredentialSecret ?? null,
    inspectorApplicationCredentialSecret: spec.ironicInspector?.auth?.applicationCredentialSecret ?? null,
    conditions: ["Ready", "DBReady", "IronicConductorReady", "IronicAPIReady"].map((type) =>
      buildCondition(type, "Setup complete"),
    ),
  };
}

/** Reconciles the Services of `component`. Returns their URLs by endpoint type, or null if `component` is disabled. */
async function reconcileServices(
  cache: ObjectCache,
  ironic: Ironic,
  component: IronicService,
  services: Service[],
): Promise<object | null> {
  const { namespace, uid } = ironic.metadata;
  const usesAgent = ironic.metadata.annotations?.[INSPECT_INTERFACE_ANNOTATION] === "agent";
  const { replicas, override, tls } = ironic.spec?.[component.specField] ?? {};
  const isDisabled = component.specField === "ironicInspector" && (replicas === 0 || usesAgent);
  const urls = ENDPOINT_TYPES.map(async (endpointType) => {
    const name = `${component.serviceName}-${endpointType}`;
    const { metadata, spec: { type = "ClusterIP" } = {}, endpointURL } = override?.service?.[endpointType] ?? {};
    const live = services.find((service) => service.metadata.name === name);
    const isKept = !isDisabled && live && isCurrentService(live, type, uid);
    if (live && !isKept) await cache.write(buildDeleteRequest(live));
    const annotations = {
      endpoint: endpointType,
      "core.openstack.org/ingress_create": String(endpointType === "public" && type === "ClusterIP"),
      ...metadata?.annotations,
    };
    const ownerReferences = [{ ...getObjectRef(ironic), namespace: undefined, uid, controller: true }];
    const fields = {
      metadata: { ...metadata, annotations, ownerReferences },
      spec: { type, ports: [{ name: endpointType, port: component.port }] },
    };
    if (!isKept && !isDisabled) await cache.write(buildCreateRequest({ ...SERVICE, namespace, name }, fields));
    const scheme = tls?.api?.[endpointType]?.secretName ? "https" : "http";
    return [endpointType, endpointURL ?? `${scheme}://${name}.${namespace}.svc:${component.port}`] as const;
  });
  const urlsByType = Object.fromEntries(await Promise.all(urls));
  return isDisabled ? null : urlsByType;
}

function isCurrentService({ metadata, spec }: Service, type: string, ownerUid: string): boolean {
  return spec?.type === type && metadata.ownerReferences?.[0]?.uid === ownerUid;
}
