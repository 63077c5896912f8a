// The entry point of the host process, which serves the default program and the dynamic provider to one engine. Its
// argument is the stack file, unless the run is a destroy. It prints its two ports, and exits after its standard input ends.
import { once } from "node:events";
import { closeSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer, type Server } from "node:net";

async function createListener(): Promise<Server> {
  const listener = createServer({ noDelay: true }).listen(0, "127.0.0.1");
  await once(listener, "listening");
  return listener;
}

/** A spare host of a rollout loads the modules first. It then blocks until it has the environment and the stack file. */
async function waitForLaunch(): Promise<string | undefined> {
  await Promise.all([import("../pulumi/host-server.ts"), import("../pulumi/provider.ts"), import("./stack.ts")]);
  // If the rollout was killed, the text is empty, and the error ends this process.
  const launch = JSON.parse(readFileSync(3, "utf8")) as { env: NodeJS.ProcessEnv; stackFilePath?: string };
  closeSync(3);
  for (const name of Object.keys(process.env)) if (!(name in launch.env)) Reflect.deleteProperty(process.env, name);
  Object.assign(process.env, launch.env);
  return launch.stackFilePath;
}

async function runHost(argument: string | undefined): Promise<void> {
  const stackFilePath = argument === "--spare" ? await waitForLaunch() : argument;
  const [language, provider] = await Promise.all([createListener(), createListener()]);
  // The engine boots during the imports. They are synchronous in the bundle, so no connection is accepted before they end.
  console.log([language, provider].map((listener) => (listener.address() as AddressInfo).port).join(" "));
  const [{ serveEngine }, { preloadProgram }] = await Promise.all([
    import("../pulumi/host-server.ts"),
    // It creates the provider, which watches standard input.
    import("./host-program.ts"),
  ]);
  serveEngine({ language, provider }, preloadProgram(stackFilePath));
}

runHost(process.argv[2]).catch((error: unknown) => {
  // The process has no secret yet. The CLI shows this output.
  console.log(String(error));
  process.exit(1);
});
