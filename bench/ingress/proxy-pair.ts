// Serves the same Ingresses through nginx, and through HAProxy with the output of `runbook ingress audit -o yaml`.
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { auditIngresses } from "../../automation/cli/ingress-audit.ts";
import { type AuditedConversion, buildManifests } from "../../automation/report/ingress-manifests.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import type { RawRequest } from "../../sandbox/data-plane/client.ts";
import {
  compareObservations,
  type Difference,
  type Observation,
  observeRequest,
} from "../../sandbox/data-plane/comparison.ts";
import type { DataPlane, DataPlaneOptions } from "../../sandbox/data-plane/data-plane.ts";
import { getControllerVersion, startHAProxy } from "../../sandbox/data-plane/haproxy/index.ts";
import { CONTROLLER_NAMESPACE, type HAProxyOptions } from "../../sandbox/data-plane/haproxy/options.ts";
import { startNginx } from "../../sandbox/data-plane/nginx/index.ts";
import { Upstreams } from "../../sandbox/data-plane/upstreams.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../sandbox/tls.ts";
import { listHosts } from "./referenced-objects.ts";

const DEFAULT_CERTIFICATE_NAME = "default-certificate";

export interface Comparison {
  nginx: Observation;
  haproxy: Observation;
  differences: Difference[];
}

export async function auditObjects(objects: KubeObject[]): Promise<AuditedConversion> {
  using directory = mkdtempDisposableSync(join(tmpdir(), "runbooks-parity-"));
  const path = join(directory.path, "input.yaml");
  writeFileSync(path, objects.map((object) => `---\n${JSON.stringify(object)}\n`).join(""));
  const flags = { haproxyClass: "haproxy", controllerVersion: getControllerVersion() };
  return await auditIngresses([path], { ...flags, acceptOffline: [], acceptUnprotected: [] });
}

/** HAProxy's chart creates a default certificate. Without any, the controller has no TLS listener. */
function buildDefaultCertificate(): KubeObject {
  const { cert, key } = createSelfSignedCertificate(["haproxy.invalid"]);
  const data = { "tls.crt": encodeBase64(cert), "tls.key": encodeBase64(key) };
  const metadata = { namespace: CONTROLLER_NAMESPACE, name: DEFAULT_CERTIFICATE_NAME };
  return { apiVersion: "v1", kind: "Secret", metadata, data } as unknown as KubeObject;
}

export class ProxyPair {
  readonly upstreams = new Upstreams();
  readonly dataPlanes: Record<"nginx" | "haproxy", DataPlane>;
  /** The proxies read their options again on each update. */
  readonly #options: { nginx: DataPlaneOptions; haproxy: HAProxyOptions };
  readonly #defaultCertificate = buildDefaultCertificate();

  private constructor(
    dataPlanes: ProxyPair["dataPlanes"],
    options: { nginx: DataPlaneOptions; haproxy: HAProxyOptions },
  ) {
    this.dataPlanes = dataPlanes;
    this.#options = options;
  }

  static async start(): Promise<ProxyPair> {
    const options = { nginx: {}, haproxy: {} };
    const [nginx, haproxy] = await Promise.all([startNginx([], options.nginx), startHAProxy([], options.haproxy)]);
    return new ProxyPair({ nginx, haproxy }, options);
  }

  async loadNginx(objects: KubeObject[], settings?: Record<string, string>): Promise<void> {
    Object.assign(this.#options.nginx, { settings, hosts: this.upstreams.hosts });
    await this.dataPlanes.nginx.update(objects);
  }

  /** Applies the manifests of `conversion` in place of the Ingresses in `objects`. The host of an Ingress resolves to HAProxy. */
  async loadHAProxy(objects: KubeObject[], conversion: AuditedConversion): Promise<void> {
    const { haproxy } = this.dataPlanes;
    const manifests = JSON.parse(JSON.stringify(buildManifests(conversion))) as KubeObject[];
    const publicHosts = objects.filter(({ kind }) => kind === "Ingress").flatMap(listHosts);
    Object.assign(this.#options.haproxy, {
      files: conversion.controllerConfig.files,
      settings: { "ssl-certificate": `${CONTROLLER_NAMESPACE}/${DEFAULT_CERTIFICATE_NAME}` },
      hosts: { ...Object.fromEntries(publicHosts.map((host) => [host, haproxy.address])), ...this.upstreams.hosts },
    });
    const existing = [this.#defaultCertificate, ...objects.filter(({ kind }) => kind !== "Ingress")];
    await haproxy.update([...existing, ...manifests, ...this.upstreams.buildEndpointSlices(manifests)]);
  }

  async compareRequest(request: RawRequest): Promise<Comparison> {
    const [nginx, haproxy] = await Promise.all([
      observeRequest(this.dataPlanes.nginx, request, this.upstreams),
      observeRequest(this.dataPlanes.haproxy, request, this.upstreams),
    ]);
    return { nginx, haproxy, differences: compareObservations(request, nginx, haproxy) };
  }

  async stop(): Promise<void> {
    await Promise.all([this.dataPlanes.nginx.stop(), this.dataPlanes.haproxy.stop(), this.upstreams.stop()]);
  }
}
