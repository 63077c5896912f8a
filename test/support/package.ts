// Installs the package with npm, as a user does.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { ControlPlane } from "../../sandbox/control-plane.ts";
import { createPulumiEnvironment } from "../../sandbox/pulumi-environment.ts";
import { createTemporaryDirectory, REPOSITORY_ROOT, startProcess } from "./project.ts";

/**
 * Returns a function that runs a shell command in `cwd`, checks its exit code and returns its output. The shell inherits
 * the npm settings, and keeps Pulumi's files and the kubeconfig in `home`.
 */
export function createShell(cwd, home) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(npm_(?!config_(registry|cache|userconfig))|PULUMI_|INIT_CWD)/.test(name),
  );
  const env = { ...Object.fromEntries(inherited), ...createPulumiEnvironment(home), npm_config_offline: "true" };
  env.PATH = `${cwd}/node_modules/.bin:${env.PATH}`;
  return async (command, expectedCode = 0) => {
    const result = await startProcess("sh", ["-ec", command], { cwd, env }).finished;
    expect(result.code, `${command}\n${result.output}`).toBe(expectedCode);
    return result.output;
  };
}

/** Each function builds the package in `directory`, and returns the argument for `npm install`. */
export const PACKAGE_SOURCES = {
  async tarball(directory) {
    await createShell(REPOSITORY_ROOT, directory)(`npm pack --silent --pack-destination '${directory}'`);
    const fileName = readdirSync(directory).find((name) => name.endsWith(".tgz"));
    return join(directory, fileName);
  },
  /** Includes uncommitted changes. */
  async "Git URL"(directory) {
    const repository = join(directory, "repository");
    const files = execFileSync("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
      cwd: REPOSITORY_ROOT,
      encoding: "utf8",
    });
    for (const file of files.split("\0"))
      if (file && existsSync(join(REPOSITORY_ROOT, file))) cpSync(join(REPOSITORY_ROOT, file), join(repository, file));
    const sh = createShell(repository, directory);
    await sh("git init -q; git add .; git -c user.name=Test -c user.email=test@example.com commit -qm Release");
    return `git+file://${repository}`;
  },
};

/**
 * Installs the package from `source`, a key of `PACKAGE_SOURCES`, into a new directory, and runs `runbook init`.
 * `toolNames` are development dependencies of this repository, which the project gets too.
 */
export async function installPackage(source, toolNames = []) {
  const home = createTemporaryDirectory();
  const directory = join(home, "site");
  mkdirSync(directory);
  // The lock file makes npm select the versions that are in its cache. npm skips the entries that it does not need.
  cpSync(join(REPOSITORY_ROOT, "package-lock.json"), join(directory, "package-lock.json"));
  const devDependencies = Object.fromEntries(toolNames.map((name) => [name, manifest.devDependencies[name]]));
  if (toolNames.length > 0) writeFileSync(join(directory, "package.json"), JSON.stringify({ devDependencies }));
  const sh = createShell(directory, home);
  await sh(`npm install --prefix . --no-audit --no-fund '${await PACKAGE_SOURCES[source](home)}'; runbook init`);
  return { home, directory, sh };
}

/** Starts only etcd and the API server, for the current test. */
export async function startControlPlane(directory) {
  const controlPlane = await ControlPlane.create(directory);
  onTestFinished(() => controlPlane.processes.stop());
  controlPlane.startEtcd();
  await controlPlane.startApiServer();
  return controlPlane;
}
