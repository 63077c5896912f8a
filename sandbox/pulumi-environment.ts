import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { getToolsDirectory } from "./tools.ts";

/** Environment variables that isolate Pulumi in `directory` from the user's login, stacks and kubeconfig. */
export function createPulumiEnvironment(directory: string): Record<string, string> {
  const stateDirectory = join(directory, "state");
  mkdirSync(stateDirectory, { recursive: true });
  // The program runs on this process's Node. That Node's own directory could shadow the pinned tools.
  const nodeDirectory = join(directory, "bin");
  mkdirSync(nodeDirectory, { recursive: true });
  if (!existsSync(join(nodeDirectory, "node"))) symlinkSync(process.execPath, join(nodeDirectory, "node"));
  // RUNBOOKS_PULUMI_BIN is the directory of another `pulumi` to test with.
  const directories = [nodeDirectory, process.env.RUNBOOKS_PULUMI_BIN, getToolsDirectory(), process.env.PATH];
  return {
    PATH: directories.filter(Boolean).join(":"),
    KUBECONFIG: join(directory, "kubeconfig"),
    PULUMI_HOME: join(directory, "pulumi"),
    PULUMI_BACKEND_URL: pathToFileURL(stateDirectory).href,
    PULUMI_CONFIG_PASSPHRASE: "sandbox",
    PULUMI_SKIP_UPDATE_CHECK: "true",
    PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
  };
}
