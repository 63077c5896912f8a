// Looks up the objects that an Ingress refers to.
import type { DataObject } from "../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import {
  type EndpointSliceManifest,
  SERVICE_NAME_LABEL,
  type ServiceManifest,
  type ServicePort,
} from "../manifest-types.ts";

export interface Endpoint {
  address: string;
  port: number;
}

export class ObjectStore {
  readonly #objects: Map<string, KubeObject>;
  readonly #slices: Map<string, KubeObject[]>;
  readonly #hosts: Record<string, string>;

  constructor(objects: KubeObject[], hosts: Record<string, string>) {
    this.#objects = new Map(objects.map((object) => [`${object.kind}/${getKey(object)}`, object]));
    this.#slices = Map.groupBy(
      objects.filter(({ kind }) => kind === "EndpointSlice"),
      ({ metadata }) => `${metadata.namespace}/${metadata.labels?.[SERVICE_NAME_LABEL]}`,
    );
    this.#hosts = hosts;
  }

  getService(key: string): ServiceManifest | undefined {
    return this.#objects.get(`Service/${key}`) as ServiceManifest | undefined;
  }

  getConfigMapData(key: string): Record<string, string> | undefined {
    const configMap: DataObject | undefined = this.#objects.get(`ConfigMap/${key}`);
    return configMap && (configMap.data ?? {});
  }

  /** The values are decoded. */
  getSecretData(key: string): Record<string, string> | undefined {
    const secret: DataObject | undefined = this.#objects.get(`Secret/${key}`);
    const entries = Object.entries(secret?.data ?? {});
    return (
      secret && Object.fromEntries(entries.map(([name, value]) => [name, Buffer.from(value, "base64").toString()]))
    );
  }

  /** `backendPort` matches a Service port's number, name or target port. */
  listEndpoints(service: ServiceManifest | undefined, backendPort: string): Endpoint[] {
    if (!service) return [];
    if (service.spec.type === "ExternalName") return this.#resolveExternalName(service, backendPort);
    const servicePort = service.spec.ports?.find(({ port, name, targetPort }) =>
      [port, name, targetPort].map(String).includes(backendPort),
    );
    const slices = (this.#slices.get(getKey(service)) ?? []) as EndpointSliceManifest[];
    return servicePort ? slices.flatMap((slice) => listSliceEndpoints(slice, servicePort)) : [];
  }

  #resolveExternalName({ spec }: ServiceManifest, backendPort: string): Endpoint[] {
    const servicePort = spec.ports?.find(({ port, name }) => [port, name].map(String).includes(backendPort));
    const address = this.#hosts[spec.externalName?.replace(/\.$/, "") ?? ""];
    return address ? [{ address, port: Number(servicePort?.targetPort ?? servicePort?.port ?? backendPort) || 0 }] : [];
  }
}

export function getKey({ metadata }: KubeObject): string {
  return `${metadata.namespace}/${metadata.name}`;
}

function listSliceEndpoints(slice: EndpointSliceManifest, servicePort: ServicePort): Endpoint[] {
  const ports = (slice.ports ?? []).filter(({ name }) => !servicePort.name || name === servicePort.name);
  const addresses = (slice.endpoints ?? []).flatMap(({ addresses, conditions }) =>
    conditions?.ready === false ? [] : addresses,
  );
  return ports.flatMap(({ port }) => addresses.map((address) => ({ address, port })));
}
