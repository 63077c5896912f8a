// The objects that the controller sees, and the files that it derives from them.
import assert from "node:assert";
import { hash } from "node:crypto";
import { join } from "node:path";
import { type DataObject, decodeSecretValue } from "../../../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject } from "../../../kubernetes/objects.ts";
import { type EndpointSliceManifest, SERVICE_NAME_LABEL, type ServiceManifest } from "../manifest-types.ts";
import { type Annotations, readAnnotations } from "./annotations.ts";

export function getNamespace({ metadata }: KubeObject): string {
  return metadata.namespace ?? "default";
}

export function getAnnotations(object: KubeObject): Annotations {
  return readAnnotations(getDisplayName(object), object.metadata.annotations);
}

export function computeId(text: string): string {
  return hash("md5", text);
}

export class Store {
  /** Contents by path, relative to the configuration directory. */
  readonly files = new Map<string, string>();
  readonly settings: Annotations;
  readonly directory: string;
  readonly #objects: Map<string, KubeObject[]>;

  constructor(objects: KubeObject[], settings: Annotations, directory: string) {
    this.settings = readAnnotations("The controller's ConfigMap", settings);
    this.directory = directory;
    this.#objects = Map.groupBy(objects, (object) => {
      const { name, labels } = object.metadata;
      const key = object.kind === "EndpointSlice" ? labels?.[SERVICE_NAME_LABEL] : name;
      return `${object.kind}/${getNamespace(object)}/${key}`;
    });
  }

  findService(namespace: string, name: string): ServiceManifest | undefined {
    return this.#objects.get(`Service/${namespace}/${name}`)?.[0] as ServiceManifest | undefined;
  }

  listEndpointSlices(service: ServiceManifest): EndpointSliceManifest[] {
    return (this.#objects.get(`EndpointSlice/${getNamespace(service)}/${service.metadata.name}`) ??
      []) as EndpointSliceManifest[];
  }

  /** `reference` is `namespace/name`, or a name in `defaultNamespace`. */
  findSecret(reference: string, defaultNamespace = ""): DataObject | undefined {
    const path = reference.includes("/") ? reference : `${defaultNamespace}/${reference}`;
    return this.#objects.get(`Secret/${path}`)?.[0];
  }

  /** Returns the absolute path of the file. */
  addFile(path: string, contents: string): string {
    this.files.set(path, contents);
    return join(this.directory, path);
  }

  addMap(name: string, rows: string[]): string {
    return this.addFile(`maps/${name}.map`, `${rows.toSorted().join("\n")}\n`);
  }

  /** Writes `certs/PREFIXnamespace_name.pem`, if the Secret has the needed keys. */
  addCertificate(secret: DataObject | undefined, prefix: string, keys = ["tls.key", "tls.crt"]): string | undefined {
    if (!secret) return undefined;
    const isBundle = Object.keys(secret.data ?? {}).some((key) => /^(rsa|ecdsa|dsa)\.crt$/.test(key));
    assert(!isBundle, `${getDisplayName(secret)}: the HAProxy renderer does not implement certificate bundles.`);
    if (keys.some((key) => secret.data?.[key] === undefined)) return undefined;
    const pem = keys.map((key) => decodeSecretValue(secret, key).toString().trimEnd()).join("\n");
    return this.addFile(`certs/${prefix}${getNamespace(secret)}_${secret.metadata.name}.pem`, `${pem}\n`);
  }
}
