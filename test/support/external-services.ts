// Mocks of the services outside a cluster: DNS, the chart repository, and the responses of HAProxy and nginx.
import { execFile } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import dns from "dns-packet";
import { afterAll, beforeAll } from "vitest";
import { INGRESS, SERVICE } from "../../kubernetes/kinds.ts";
import { buildHAProxyManifests } from "../../sandbox/ingress.ts";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";
import { getToolPath } from "../../sandbox/tools.ts";

const NXDOMAIN = 3;

/** `records` maps a host to its address, or to a DNS error code. The server on `port` mocks HAProxy and serves the chart. */
export function useExternalServices(getSandbox) {
  const directory = mkdtempSync(join(tmpdir(), "runbooks-charts-"));
  const externalServices = { records: new Map() };
  const nameServer = createSocket("udp4").on("message", (message, from) => {
    const { id, questions } = dns.decode(message);
    const [{ name, type }] = questions;
    const data = externalServices.records.get(name) ?? NXDOMAIN;
    const answers = type === "A" && typeof data === "string" ? [{ name, type, data }] : [];
    nameServer.send(
      dns.encode({ id, type: "response", flags: typeof data === "number" ? data : 0, questions, answers }),
      from.port,
      from.address,
    );
  });
  const handleRequest = async ({ url, headers }, response) => {
    if (url.startsWith("/charts/")) return response.end(readFileSync(join(directory, basename(url))));
    const [ingresses, services] = await Promise.all([INGRESS, SERVICE].map((kind) => getSandbox().client.list(kind)));
    const isServed = ingresses.items.some(
      ({ spec }) =>
        spec.rules[0].host === headers.host &&
        services.items.some(({ metadata }) => /haproxy/.test(metadata.name) && metadata.name === spec.ingressClassName),
    );
    response.writeHead(isServed ? 200 : 404).end();
  };
  const [server, nginxServer] = [createServer(handleRequest), createServer(handleRequest)];

  externalServices.helm = (...args) =>
    promisify(execFile)(getToolPath("helm"), args, {
      cwd: directory,
      env: { HOME: directory, KUBECONFIG: getSandbox().controlPlane.getKubeconfigPath("admin") },
    });
  /** Returns the chart's directory. `manifests` may contain Helm templates, and `CONFIG` for the controller's config. */
  externalServices.writeChart = (name, manifests, version = "1.0.0") => {
    mkdirSync(join(directory, name, "templates"), { recursive: true });
    writeFileSync(join(directory, name, "Chart.yaml"), JSON.stringify({ apiVersion: "v2", name, version }));
    const text = manifests
      .map((manifest) => `---\n${JSON.stringify(manifest)}\n`)
      .join("")
      .replace('"CONFIG"', "{{ toJson .Values.controller.config }}");
    writeFileSync(join(directory, name, "templates/all.yaml"), text);
    return join(directory, name);
  };
  beforeAll(async () => {
    await once(nameServer.bind(0, LOOPBACK), "listening");
    externalServices.port = await listenOnLoopback(server);
    externalServices.verifyAddresses = {
      nginx: `http://${LOOPBACK}:${await listenOnLoopback(nginxServer)}`,
      haproxy: `http://${LOOPBACK}:${externalServices.port}`,
    };
    externalServices.dnsServers = [`${LOOPBACK}:${nameServer.address().port}`];
    externalServices.chartRepository = `http://${LOOPBACK}:${externalServices.port}/charts`;
    const service = { type: "{{ .Values.controller.service.type }}" };
    const chart = externalServices.writeChart(
      "kubernetes-ingress",
      buildHAProxyManifests("{{ .Values.controller.ingressClass }}", "{{ .Release.Namespace }}", {
        service,
        config: "CONFIG",
      }),
    );
    writeFileSync(join(chart, "values.yaml"), JSON.stringify({ controller: { service: { type: "NodePort" } } }));
    await externalServices.helm("package", chart);
    await externalServices.helm("repo", "index", ".");
  });
  afterAll(() => {
    nameServer.close();
    for (const httpServer of [server, nginxServer]) httpServer.close().closeAllConnections();
    rmSync(directory, { recursive: true });
  });
  return externalServices;
}
