import { expect, test } from "vitest";
import { Client } from "../../kubernetes/client.ts";
import { IMAGES } from "../../sandbox/kubelet.ts";
import { getToolPath } from "../../sandbox/tools.ts";
import { startForwardProxy } from "../support/forward-proxy.ts";
import { useKubeletSandbox } from "../support/kubelet.ts";
import { startProcess } from "../support/project.ts";

const { getSandbox, getKubelet, getPath, startPod } = useKubeletSandbox();

async function runExec(client, pod, command, stdin) {
  let output = "";
  const request = { container: "app", command, stdin, onOutput: (chunk) => (output += chunk) };
  return { ...(await client.exec(pod, request, new AbortController().signal)), output };
}

function runKubectl(args, input = "") {
  const kubeconfig = getSandbox().controlPlane.getKubeconfigPath("admin");
  const options = ["--kubeconfig", kubeconfig, "--cache-dir", getPath("kubectl-cache"), "-n", "shop"];
  const run = startProcess(getToolPath("kubectl"), [...options, ...args]);
  run.child.stdin.end(input);
  return run.finished;
}

function connectWith(editKubeconfig) {
  const kubeconfig = JSON.parse(getSandbox().controlPlane.renderKubeconfig("admin"));
  editKubeconfig(kubeconfig.clusters[0].cluster, kubeconfig.users[0].user);
  return Client.connect({ kubeconfig: JSON.stringify(kubeconfig) });
}

test("kubectl and the client read the same log", async () => {
  const command = ["sh", "-c", "seq 5; sleep 60"];
  const pod = await startPod("logging", {}, [{ name: "app", image: IMAGES.process, command }]);
  await expect.poll(() => getSandbox().client.readLog(pod, "app", 2)).toBe("4\n5\n");
  expect(await runKubectl(["logs", "logging", "--tail", "2"])).toMatchObject({ code: 0, stdout: "4\n5\n" });
  await expect(getSandbox().client.readLog(pod, "other", 2)).rejects.toMatchObject({ status: 400 });
});

test("kubectl and the client get the same output and exit code", async () => {
  const pod = await startPod("shell");
  const command = ["sh", "-c", 'read -r line; echo "$line $HOSTNAME $0"; exit 3', "a b&c=ü"];
  const expected = "input shell a b&c=ü\n";
  expect(await runKubectl(["exec", "-i", "shell", "--", ...command], "input\n")).toMatchObject({
    code: 3,
    stdout: expected,
  });
  expect(await runExec(getSandbox().client, pod, command, "input\n")).toEqual({ exitCode: 3, output: expected });
  expect(await runKubectl(["exec", "shell", "--", "sh", "-c", "echo text >&2"])).toMatchObject({
    code: 0,
    stderr: "text\n",
  });
  expect(await runExec(getSandbox().client, pod, ["no-such-program"])).toMatchObject({ exitCode: 127 });
});

test("a lost connection has no exit code", async () => {
  const pod = await startPod("disconnected");
  const request = { container: "app", command: ["sh", "-c", "echo started; sleep 60"] };
  const onOutput = (chunk) => chunk.length > 0 && getKubelet().dropConnections();
  const result = await getSandbox().client.exec(pod, { ...request, onOutput }, new AbortController().signal);
  expect(result).toEqual({ error: expect.any(String) });
});

test.for(["http", "socks5"])("exec uses the kubeconfig's %s proxy", async (protocol) => {
  const pod = await startPod(`proxied-${protocol}`);
  const proxy = await startForwardProxy(protocol, getSandbox().controlPlane.ports.api);
  const client = await connectWith((cluster) => (cluster["proxy-url"] = proxy.url));
  expect(await runExec(client, pod, ["echo", "text"])).toEqual({ exitCode: 0, output: "text\n" });
  expect(proxy.requests).toHaveLength(1);
});

test("exec impersonates the kubeconfig's user and groups", async () => {
  const pod = await startPod("impersonated");
  const denied = await connectWith((_, user) => (user.as = "visitor"));
  const expected = { status: 403, reason: expect.stringContaining('User "visitor"') };
  await expect(runExec(denied, pod, ["true"])).rejects.toMatchObject(expected);
  const allowed = await connectWith((_, user) =>
    Object.assign(user, { as: "visitor", "as-groups": ["a", "system:masters"] }),
  );
  expect(await runExec(allowed, pod, ["true"])).toMatchObject({ exitCode: 0 });
});

test("exec verifies the server's certificate", async () => {
  const pod = await startPod("unverified");
  const client = await connectWith((cluster) => (cluster["tls-server-name"] = "other.test"));
  await expect(runExec(client, pod, ["sh", "-s"], "exit\n")).rejects.toMatchObject({
    reason: expect.stringContaining("other.test"),
  });
});
