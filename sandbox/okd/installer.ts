// Simulates openshift-install: accepts the same commands, and writes the same files for the sandbox's API server.
// Arguments: the path of the `InstallerSettings` that `OkdSandbox` wrote, then the command.
import { randomUUID } from "node:crypto";
import { appendFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

export interface InstallerSettings {
  certificate: string;
  token: string;
  image: { location: string; sha256: string };
}

export interface InstallConfig {
  baseDomain: string;
  metadata: { name: string };
  controlPlane: { replicas: number };
  compute: { replicas: number }[];
  networking: object;
  pullSecret: string;
  sshKey?: string;
}

const [settingsFile = "", ...args] = process.argv.slice(2);
const { certificate, token, image } = JSON.parse(readFileSync(settingsFile, "utf8")) as InstallerSettings;
const getOutputPath = (name: string): string => join(args[args.indexOf("--dir") + 1] ?? ".", name);
const [STATE_FILE, SCHEDULER_FILE] = [".openshift_install_state.json", "manifests/cluster-scheduler-02-config.yml"];
/** The state file has each asset under the name of its Go type. */
const CONFIG_ASSET = "*installconfig.InstallConfig";
appendFileSync(`${settingsFile}.log`, `${args.join(" ")}\n`);

function writeOutput(name: string, contents: string | object): void {
  mkdirSync(dirname(getOutputPath(name)), { recursive: true });
  writeFileSync(getOutputPath(name), typeof contents === "string" ? contents : JSON.stringify(contents));
}

const commands: Record<string, () => void> = {
  "coreos print-stream-json": () =>
    console.log(
      JSON.stringify({
        architectures: { x86_64: { artifacts: { qemu: { formats: { "qcow2.gz": { disk: image } } } } } },
      }),
    ),
  "create manifests": () => {
    const config = JSON.parse(readFileSync(getOutputPath("install-config.yaml"), "utf8")) as InstallConfig;
    writeOutput(STATE_FILE, { [CONFIG_ASSET]: { config } });
    rmSync(getOutputPath("install-config.yaml"));
    const isSchedulable = config.compute.every(({ replicas }) => replicas === 0);
    writeOutput(SCHEDULER_FILE, `kind: Scheduler\nspec:\n  mastersSchedulable: ${isSchedulable}\n`);
  },
  "create ignition-configs": () => {
    const state = readFileSync(getOutputPath(STATE_FILE), "utf8");
    const { config } = (JSON.parse(state) as Record<typeof CONFIG_ASSET, { config: InstallConfig }>)[CONFIG_ASSET];
    const { name } = config.metadata;
    const scheduler = readFileSync(getOutputPath(SCHEDULER_FILE), "utf8");
    const infraID = `${name}-${randomUUID().slice(0, 5)}`;
    const security = {
      tls: { certificateAuthorities: [{ source: `data:text/plain;charset=utf-8;base64,${btoa(certificate)}` }] },
    };
    for (const role of ["bootstrap", "master", "worker"]) {
      const storage = { files: [{ path: "/etc/sandbox-role", contents: { source: `data:,${role}` } }] };
      writeOutput(`${role}.ign`, {
        ignition: { version: "3.2.0", security },
        storage,
        infraID,
        ...(role === "bootstrap" && { config, scheduler }),
      });
    }
    const cluster = {
      server: `https://api.${name}.${config.baseDomain}:6443`,
      "certificate-authority-data": btoa(certificate),
    };
    const contexts = [{ name: "admin", context: { cluster: name, user: "admin" } }];
    writeOutput("auth/kubeconfig", {
      clusters: [{ name, cluster }],
      users: [{ name: "admin", user: { token } }],
      contexts,
    });
    writeOutput("auth/kubeadmin-password", randomUUID());
    writeOutput("metadata.json", { clusterName: name, infraID });
    rmSync(getOutputPath("manifests"), { recursive: true });
  },
  "gather bootstrap": () => writeOutput("log-bundle.tar.gz", args.join(" ")),
};
const runCommand = commands[args.slice(0, 2).join(" ")];
if (!runCommand) throw new Error(`Unknown command: ${args.join(" ")}`);
runCommand();
