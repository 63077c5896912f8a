import { join } from "node:path";
import { onTestFinished } from "vitest";
import { startApiProxy } from "../../testing/proxy.ts";
import { createTemporaryDirectory } from "./project.ts";

/** Starts the proxy of testing/proxy.ts for the current test. */
export async function startProxy(controlPlane, interceptor = async () => {}, user = "operator") {
  const proxy = await startApiProxy(controlPlane, join(createTemporaryDirectory(), "kubeconfig"), user);
  onTestFinished(() => proxy[Symbol.dispose]());
  return Object.assign(proxy, { interceptor });
}
