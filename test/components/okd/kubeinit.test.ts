import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { convertInventory } from "../../../components/okd/kubeinit.ts";
import { parseExtraVariables } from "../../../components/okd/kubeinit-variables.ts";
import { resolveSettings } from "../../../components/okd/settings.ts";
import { CLI_PATH, createTemporaryDirectory, startProcess } from "../../support/project.ts";

const INVENTORY = `[all:vars]
ansible_become_password=secret-sentinel
kubeinit_inventory_network_net=10.5.0.0
kubeinit_inventory_network_cidr=24
kubeinit_inventory_network_gateway=10.5.0.254
kubeinit_inventory_cluster_name=shop
kubeinit_inventory_cluster_domain=example.test
vcpus=2

[controller_nodes:vars]
ram=16777216
disk=120G
vcpus=4

[hypervisor_hosts]
big ansible_host=big.example.test

[controller_nodes]
first ansible_host=10.5.0.1 mac=52:54:00:aa:00:01 interfaceid=1234 target=big vcpus=6

[compute_nodes]
second ansible_host=10.5.0.2 ram=1572864 target=big

[service_nodes]
helper ansible_host=10.5.0.100

[extra_nodes]
bootstrap ansible_host=10.5.0.9 target=big
`;
const EXPECTED = {
  name: "shop",
  baseDomain: "example.test",
  hypervisors: { big: { uri: "qemu+ssh://root@big.example.test/system" } },
  network: { cidr: "10.5.0.0/24", gateway: "10.5.0.254", pods: "10.100.0.0/14" },
  loadBalancer: { ssh: "root@big.example.test" },
  bootstrap: { address: "10.5.0.9", cpus: 2 },
  controllers: { first: { address: "10.5.0.1", mac: "52:54:00:aa:00:01", cpus: 6, memory: "16GiB", disk: "120G" } },
  computes: { second: { address: "10.5.0.2", cpus: 2, memory: "1536MiB" } },
};
const parseSection = (text) => load(text).config["runbooks:okd"];
const convertText = (text, extraVariables) => convertInventory(text, "inventory", extraVariables);

test.each([
  ["without variations", (text) => text],
  ["with CRLF", (text) => text.replaceAll("\n", "\r\n")],
  ["with quotes", (text) => text.replace(/=(\S+)/g, '="$1"')],
  ["with comments", (text) => `; a title\n${text.replace(/(.)\n/g, "$1  # it's a note = 1\n")}`],
  ["with tabs and indentation", (text) => text.replaceAll(" ", "\t").replaceAll("\n", " \n  ")],
  ["with spaces around =", (text) => text.replaceAll("=", " = ")],
  ["in a different case", (text) => text.replace(/^\[.*|\w+=/gm, (name) => name.toUpperCase())],
  ["with a netmask", (text) => text.replace("network_cidr=24", "network_netmask=255.255.255.0")],
  [
    "with the older group names",
    (text) =>
      text
        .replaceAll("controller_nodes", "okd_master_nodes")
        .replace("compute_nodes", "okd_worker_nodes")
        .replace("extra_nodes", "okd_bootstrap_nodes")
        .replace("hypervisor_hosts", "hypervisor_nodes"),
  ],
  ["with hyphens in group names", (text) => text.replaceAll("controller_nodes", "okd-master-nodes")],
  ["with a singular bootstrap group", (text) => text.replace("extra_nodes", "bootstrap_node")],
  ["with child groups", (text) => text.replace("[controller_nodes]", "[controller_nodes:children]\nrack\n[rack]")],
])("an inventory %s", async (_, transform) => {
  expect(parseSection(await convertText(transform(INVENTORY)))).toEqual(EXPECTED);
});

test("unconverted hosts and variables are listed, without their values", async () => {
  const text = await convertText(
    `${INVENTORY}nfs ansible_host=10.5.0.8\n[compute_nodes]\nmetal type=baremetal\n[custom]\nother`,
  );
  for (const name of [
    "interfaceid",
    "ansible_become_password",
    "helper:",
    "nfs:",
    "metal: only virtual",
    "other: unknown group custom",
  ])
    expect(text.split("Not converted")[1]).toContain(name);
  expect(text).not.toContain("secret-sentinel");
});

test.each([
  ["a spec instead of nodes", "[all:vars]\nkubeinit_spec=okd-libvirt-3-2-1\n[compute_nodes:vars]\ndisk=30G", 6],
  ["two hypervisors", INVENTORY.replace("1572864 target=big", "1572864 target=small"), 3],
])("an inventory with %s converts to a valid section", async (_, text, count) => {
  expect(resolveSettings("okd", parseSection(await convertText(text)), "").nodes).toHaveLength(count);
});

test.each(["localhost", "127.0.0.1", "big ansible_connection=local"])(
  "a hypervisor at %s needs no SSH",
  async (host) => {
    const { hypervisors, loadBalancer } = parseSection(await convertText(INVENTORY.replace("big.example.test", host)));
    expect([hypervisors, loadBalancer]).toEqual([{ big: { uri: "qemu:///system" } }, {}]);
  },
);

test("config errors are listed as comments", async () => {
  const text = await convertText(`${INVENTORY}[controller_nodes]\nmore-[01:03]`);
  expect(Object.keys(parseSection(text).controllers)).toEqual(["first", "more-01", "more-02", "more-03"]);
  expect(text).toContain("# - okd.controllers.more-01.address:");
});

test.each([
  ["", "lists no controller nodes"],
  ["[a]\nb c", "line 2: expected key=value"],
  ["all:\n  hosts: [a]", "all.hosts must be a map"],
  ["all: {}\n---\nall: {}", "several YAML documents"],
  ["[kubernetes-master-nodes]\na", "is for kubernetes, not OKD"],
  ["[all:vars]\nkubeinit_spec=k8s-libvirt-1-1-1", "is for k8s, not OKD"],
  ["[all:vars]\nkubeinit_spec=okd-aws-1-1-1", "the driver libvirt"],
  ["[all:vars]\nkubeinit_spec=okd-libvirt-1-1-2\n[hypervisor_hosts]\na", "the inventory lists 1"],
  ["[all:vars]\nkubeinit_spec=okd-libvirt-1-1-1\ncluster_domain={{ a }}", "cluster_domain is a Jinja template"],
  ["[all:vars\n", "line 1: invalid group header"],
  ["[all:vars]\nkubeinit_inventory_cluster_distro=rke", "is for rke, not OKD"],
  ["[controller_nodes]\nn[1:99999999]", "1 to 1000 hosts"],
  ["[compute_nodes]\nn[1:999] a=1 b=2\nm[1:999] a=1 b=2", "line 3: an inventory may have at most 5000"],
])("%j is an invalid file", async (text, message) => {
  await expect(convertText(text)).rejects.toThrow("[file/invalid]");
  await expect(convertText(text)).rejects.toThrow(message);
});

test("the command prints a stack file", async () => {
  const file = join(createTemporaryDirectory(), "inventory");
  writeFileSync(file, `\uFEFF${INVENTORY}`);
  const { code, stdout } = await startProcess(process.execPath, [CLI_PATH, "import", "kubeinit", file]).finished;
  expect([code, parseSection(stdout)]).toEqual([0, EXPECTED]);
});

const GENERATED_NODES = `
[hypervisor_hosts]
left ansible_host=left.example.test
right ansible_host=alias ssh_hostname=right.example.test
[controller_nodes:vars]
target_order=left
ram=20971520
[compute_nodes:vars]
target_order="right,left"
[extra_nodes:vars]
target_order="right,left"
ram={'cdk': '1048576', 'okd': '12582912'}
[extra_nodes]
other when_distro=cdk
bootstrap when_distro=okd
`;

test.each([
  [
    "global variables",
    "[all:vars]\nkubeinit_inventory_cluster_name=shop\nkubeinit_inventory_network=10.7.0.0/23\nkubeinit_inventory_dhcp_start_offset=10\nkubeinit_inventory_compute_name_pattern=w%d",
  ],
  [
    "several clusters",
    "[all:vars]\nkubeinit_inventory_cluster_name=shop\nkubeinit_inventory_network=10.0.0.0/24\nkubeinit_inventory_compute_name_pattern=w%d\n[kubeinit_clusters]\nlab network_name=a\nshop network_name=b\n[kubeinit_networks]\na network=10.6.0.0/24\nb network=10.7.0.0/23 dhcp_start_offset=10",
  ],
  [
    "group variables",
    "[kubeinit_cluster]\nshop\n[kubeinit_cluster:vars]\ncompute_name_pattern=w%d\n[kubeinit_network:vars]\nnetwork=10.7.0.0/23\ndhcp_start_offset=10",
  ],
])("a spec generates the nodes of an INI inventory with %s", async (_, settings) => {
  const convertSpec = async (spec) =>
    parseSection(await convertText(settings + GENERATED_NODES, { kubeinit_spec: spec }));
  expect(await convertSpec("okd-libvirt-1-2-2")).toMatchObject({
    name: "shop",
    hypervisors: { right: { uri: "qemu+ssh://root@right.example.test/system" } },
    network: { cidr: "10.7.0.0/23" },
    loadBalancer: { address: "10.7.1.253" },
    controllers: { "controller-01": { address: "10.7.0.10", hypervisor: "left", memory: "20GiB", cpus: 8 } },
    computes: { w1: { address: "10.7.0.11", hypervisor: "right" }, w2: { address: "10.7.0.12", disk: "30G" } },
    bootstrap: { address: "10.7.0.13", hypervisor: "right", memory: "12GiB" },
  });
  const { hypervisors, network } = await convertSpec("okd-libvirt-1-2-1");
  expect([Object.keys(hypervisors), network.gateway]).toEqual([["left"], "10.7.1.254"]);
});

test("a YAML inventory is combined with the specs of the command line", async () => {
  const inventory = `---
all:
  children:
    hypervisor_hosts:
      hosts:
        hypervisor-01: { ansible_host: one.example.test }
    bastion_host:
      hosts:
        jump:
setup_host:
  misplaced: {}
`;
  const file = join(createTemporaryDirectory(), "variables.yml");
  writeFileSync(file, "kubeinit_network_spec: { network_name: lab, network: 10.9.0.0/24, gateway_offset: 100 }");
  const extraVariables = await parseExtraVariables([
    "kubeinit_spec=okd-libvirt-1-1-1 controller_node_disk_size=120G bootstrap_node_ram_size=12582912",
    'cluster_nodes_spec=[{"when_group": "compute_nodes", "ram": 4194304}, {"when_distro": ["k8s"], "vcpus": 1}, {"when_group": "extra_nodes", "disk": "50G"}]',
    '{"extra_nodes_spec": [{"name": "storage"}], "unknown": "secret-sentinel"}',
    `@${file}`,
  ]);
  const text = await convertText(inventory, extraVariables);
  expect(parseSection(text)).toMatchObject({
    hypervisors: { "hypervisor-01": { uri: "qemu+ssh://root@one.example.test/system" } },
    network: { cidr: "10.9.0.0/24", name: "lab", gateway: "10.9.0.100" },
    controllers: { "controller-01": { address: "10.9.0.1", cpus: 8, memory: "24GiB", disk: "120G" } },
    computes: { "compute-01": { address: "10.9.0.2", cpus: 8, memory: "4GiB" } },
    bootstrap: { address: "10.9.0.3", memory: "12GiB", disk: "50G" },
  });
  for (const name of ["storage:", "jump: no bastion", "misplaced:", "unknown:"]) expect(text).toContain(`# - ${name}`);
  expect(text).not.toContain("secret-sentinel");
});

test("the command accepts a spec instead of a file", async () => {
  const args = ["import", "kubeinit", "okd-libvirt-3-2-1", "-e", "cluster_name=shop", "-e", "network=10.3.0.0/24"];
  const { stdout } = await startProcess(process.execPath, [CLI_PATH, ...args]).finished;
  const { name, nodes, gateway } = resolveSettings("okd", parseSection(stdout), "");
  expect([name, nodes.length, gateway]).toEqual(["shop", 6, "10.3.0.254"]);
});
