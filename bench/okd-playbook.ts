// A port of the step order and poll intervals of Kubeinit's playbook. It omits the parts that only add time: Ansible
// itself, the installs from a live image, and the log collection before each wait.
import assert from "node:assert";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { isConditionTrue, NODE } from "../components/okd/api.ts";
import { renderBlock } from "../components/okd/load-balancer-config.ts";
import { getNodesByRole, type NodeSpec, resolveSettings } from "../components/okd/settings.ts";
import { buildDomainXml } from "../integrations/libvirt/domain-xml.ts";
import { observeHost } from "../integrations/libvirt/host.ts";
import { deriveMac, deriveUuid } from "../integrations/libvirt/names.ts";
import { Virsh } from "../integrations/libvirt/virsh.ts";
import { CSR, type Csr } from "../kubernetes/csr.ts";
import { CONFIG_MAP, type DataObject } from "../kubernetes/kinds.ts";
import { buildTestImage } from "../sandbox/libvirt/hypervisor.ts";
import type { Ignition } from "../sandbox/okd/components.ts";
import { type OkdSandbox, SUBNET } from "../sandbox/okd/sandbox.ts";
import { waitUntil } from "../sandbox/processes.ts";
import { buildStatusPatch } from "../sandbox/simulator.ts";

const POLL_MS = 60_000;
const IGNITION = { bootstrap: "bootstrap", controller: "master", compute: "worker", extra: "" };

export async function runPlaybook(okdSandbox: OkdSandbox, config: object): Promise<void> {
  const { hypervisor, sandbox } = okdSandbox;
  const settings = resolveSettings("okd", config, "");
  const { nodes, installDir } = settings;
  const installerPath = settings.installer.path;
  assert(installerPath, "The lab's config has no installer.path.");
  const host = await observeHost(new Virsh(hypervisor.uri), "default");

  const configureHAProxy = async (servers: NodeSpec[]): Promise<void> => {
    writeFileSync(okdSandbox.getPath("haproxy.cfg"), renderBlock(settings, servers).text);
    // The HAProxy master process may drop the connection as it reloads.
    await hypervisor.runCommand(
      "sh",
      "-c",
      `echo reload | socat - UNIX-CONNECT:${okdSandbox.getPath("haproxy.sock")} || :`,
    );
  };
  const deployNode = async (node: NodeSpec): Promise<void> => {
    const { name, role, hostname, diskBytes } = node;
    const ignition = JSON.parse(readFileSync(`${installDir}/${IGNITION[role]}.ign`, "utf8")) as Ignition;
    ignition.storage.files.push({ path: "/etc/hostname", contents: { source: `data:,${hostname}` } });
    const metadata = {
      stack: "",
      entry: "",
      pool: "",
      createdAt: "",
      link: "demo",
      disk: `${name}.qcow2`,
      config: `${name}.ign`,
    };
    writeFileSync(`${hypervisor.pool}/${metadata.config}`, JSON.stringify(ignition));
    await hypervisor.runCommand(
      "qemu-img",
      "create",
      "-fqcow2",
      "-Fqcow2",
      "-b",
      "base",
      `${hypervisor.pool}/${metadata.disk}`,
      String(diskBytes),
    );
    await hypervisor.defineFromXml(
      "define",
      buildDomainXml(
        { ...node, uuid: deriveUuid("", name), mac: deriveMac("", name), isBridged: false, metadata },
        host,
      ),
    );
    await hypervisor.runVirsh("start", name);
  };
  const waitForReadyNodes = async (count: number, before = (): Promise<void> => Promise.resolve()): Promise<void> => {
    for (;;) {
      await before();
      if ((await sandbox.client.list(NODE)).items.filter((node) => isConditionTrue(node, "Ready")).length === count)
        return;
      await delay(POLL_MS);
    }
  };

  mkdirSync(installDir);
  const installConfig = {
    baseDomain: settings.baseDomain,
    metadata: { name: settings.name },
    controlPlane: { replicas: getNodesByRole(settings, "controller").length },
    compute: [{ replicas: 0 }],
    pullSecret: "{}",
  };
  writeFileSync(`${installDir}/install-config.yaml`, JSON.stringify(installConfig));
  for (const asset of ["manifests", "ignition-configs"])
    await hypervisor.runCommand(installerPath, "create", asset, "--dir", installDir);
  writeFileSync(`${hypervisor.pool}/base`, readFileSync(buildTestImage()));
  await hypervisor.addNetwork(
    "demo",
    SUBNET,
    nodes.map(({ name, address }) => `<host mac="${deriveMac("", name)}" ip="${address}"/>`).join(""),
  );
  await configureHAProxy(nodes);

  for (const node of getNodesByRole(settings, "bootstrap", "controller")) await deployNode(node);
  await waitForReadyNodes(getNodesByRole(settings, "controller").length);
  await waitUntil("bootstrap is complete", () =>
    sandbox.client.get<DataObject>({ ...CONFIG_MAP, namespace: "kube-system", name: "bootstrap" }),
  );
  await configureHAProxy(getNodesByRole(settings, "controller", "compute"));
  await hypervisor.runVirsh("destroy demo-bootstrap; undefine demo-bootstrap");
  for (const node of getNodesByRole(settings, "compute")) await deployNode(node);
  await waitForReadyNodes(nodes.length - 1, async () => {
    for (const csr of (await sandbox.client.list<Csr>(CSR)).items.filter(({ status }) => !status?.conditions))
      await sandbox.client.write({
        ...buildStatusPatch(csr, { conditions: [{ type: "Approved", status: "True" }] }),
        subresource: "approval",
      });
  });
}
