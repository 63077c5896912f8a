// The environment of an OKD install: a hypervisor, HAProxy in its network, and an API server behind each guest's port 6443.
import { hash } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer, type Server } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import { quoteShellWord } from "../../lib/shell.ts";
import { NODE_BOOTSTRAPPER, OPENSHIFT_CRDS } from "../apis/openshift.ts";
import { ControlPlane } from "../control-plane.ts";
import { buildCsrRoleBinding } from "../csr-clients.ts";
import { buildTestImage, Hypervisor } from "../libvirt/hypervisor.ts";
import { buildManifest, buildSchemalessCrd } from "../manifests.ts";
import { LOOPBACK, waitUntil } from "../processes.ts";
import { Sandbox } from "../sandbox.ts";
import { type Ignition, OkdComponents } from "./components.ts";
import type { InstallerSettings } from "./installer.ts";

export const SUBNET = "10.88.0";
export const CLUSTER_DOMAIN = "demo.okd.test";
/** HAProxy's config before the install: Debian's defaults, and a comment that is not UTF-8. */
export const EXISTING_HAPROXY_CONFIG = `# Caf\xe9\ndefaults\n  mode http\n  timeout client 50s\n  timeout server 50s\n  timeout connect 5s\nfrontend site\n  bind 127.0.0.1:8000\n  http-request return status 200\n`;

export class OkdSandbox {
  readonly hypervisor: Hypervisor;
  readonly sandbox: Sandbox;
  readonly components: OkdComponents;
  readonly #relays: Server[] = [];

  static async start(): Promise<OkdSandbox> {
    const hypervisor = await Hypervisor.start();
    const okdSandbox = new OkdSandbox(
      hypervisor,
      await ControlPlane.create(join(hypervisor.directory, "plane"), [`api.${CLUSTER_DOMAIN}`]),
    );
    writeFileSync(okdSandbox.getPath("haproxy.cfg"), EXISTING_HAPROXY_CONFIG, "latin1");
    await Promise.all([okdSandbox.#startCluster(), okdSandbox.startHAProxy(), okdSandbox.#startRelays()]);
    okdSandbox.#writeInstaller();
    return okdSandbox;
  }

  private constructor(hypervisor: Hypervisor, controlPlane: ControlPlane) {
    this.hypervisor = hypervisor;
    this.sandbox = new Sandbox(controlPlane);
    this.components = new OkdComponents(controlPlane);
    this.sandbox.simulators.push((cache) => this.components.simulate(cache));
  }

  getPath(name: string): string {
    return join(this.hypervisor.directory, name);
  }

  /** The smallest node that boots the test image. */
  buildNodeConfig(hostNumber: number): object {
    return { address: `${SUBNET}.${hostNumber}`, cpus: 1, memory: "192MiB", disk: "64MiB" };
  }

  /** The config of the `okd` section for this sandbox. */
  buildConfig(controllerCount: number, computeCount: number): Record<string, unknown> {
    const buildNodes = (prefix: string, count: number, first: number): object =>
      Object.fromEntries(
        Array.from({ length: count }, (_, index) => [`${prefix}${index}`, this.buildNodeConfig(first + index)]),
      );
    return {
      name: "demo",
      baseDomain: "okd.test",
      installDir: this.getPath("install"),
      installer: { path: this.getPath("openshift-install") },
      hypervisors: { local: { uri: this.hypervisor.uri } },
      network: { cidr: `${SUBNET}.0/24` },
      loadBalancer: { configFile: this.getPath("haproxy.cfg"), masterSocket: this.getPath("haproxy.sock") },
      bootstrap: this.buildNodeConfig(9),
      controllers: buildNodes("control", controllerCount, 10),
      computes: buildNodes("compute", computeCount, 20),
      shutdownTimeout: "20s",
    };
  }

  async stop(): Promise<void> {
    await this.sandbox.stop();
    for (const relay of this.#relays) relay.close();
    await this.hypervisor.stop();
  }

  async #startCluster(): Promise<void> {
    const roleBinding = buildCsrRoleBinding(
      "kubelets",
      { kind: "User", name: NODE_BOOTSTRAPPER },
      { kind: "Group", name: "system:nodes" },
    );
    await this.sandbox.install(
      OPENSHIFT_CRDS.map((crd) => buildSchemalessCrd(crd, crd.plural, crd.scope)),
      [
        roleBinding,
        ...["machine-api", "console", "config"].map((name) => buildManifest(NAMESPACE, `openshift-${name}`)),
      ],
    );
    await waitUntil("the built-in roles exist", () =>
      this.sandbox.client.get({
        apiVersion: roleBinding.apiVersion,
        kind: roleBinding.kind,
        name: "system:public-info-viewer",
      }),
    );
  }

  async startHAProxy(): Promise<void> {
    this.hypervisor.startServer(
      "haproxy",
      "haproxy",
      "-W",
      "-S",
      this.getPath("haproxy.sock"),
      "-f",
      this.getPath("haproxy.cfg"),
    );
    await waitUntil("HAProxy listens", () => this.hypervisor.runCommand("ss", "-Hltn", "sport = :8000"));
  }

  /** Only a Unix socket can cross the network namespace. guest-init.sh uses the same ports. */
  async #startRelays(): Promise<void> {
    const api = createServer({ allowHalfOpen: true }, (socket) => {
      pipeline(socket, connect(this.sandbox.controlPlane.ports.api, LOOPBACK).setNoDelay(), socket).catch(() => {});
    });
    const bootListener = createHttpServer((request, response) => {
      void json(request).then(
        (ignition) => {
          this.components.registerBoot(String(request.url).slice(1), ignition as Ignition);
          response.end();
        },
        () => {},
      );
    });
    for (const [port, server] of Object.entries({ 16443: api, 18080: bootListener })) {
      this.#relays.push(server);
      await once(server.listen(this.getPath(`${port}.sock`)), "listening");
      this.hypervisor.startServer(
        port,
        "socat",
        `TCP-LISTEN:${port},fork,reuseaddr,nodelay,backlog=128`,
        `UNIX-CONNECT:${port}.sock`,
      );
    }
  }

  #writeInstaller(): void {
    const { tls, tokens } = this.sandbox.controlPlane;
    const location = buildTestImage();
    const settings: InstallerSettings = {
      certificate: tls.cert,
      token: tokens.operator,
      image: { location, sha256: hash("sha256", readFileSync(location)) },
    };
    writeFileSync(this.getPath("installer.json"), JSON.stringify(settings));
    const command = [
      process.execPath,
      "--no-warnings",
      join(import.meta.dirname, "installer.ts"),
      this.getPath("installer.json"),
    ];
    writeFileSync(
      this.getPath("openshift-install"),
      `#!/bin/sh\nexec ${command.map(quoteShellWord).join(" ")} "$@"\n`,
      {
        mode: 0o755,
      },
    );
  }
}
