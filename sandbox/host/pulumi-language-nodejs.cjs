#!/usr/bin/env node
// Test scaffolding: conda-forge's Pulumi lacks the Node.js language host. An upstream install has its own.
require("./readiness-probe.cjs");
const { spawn } = require("node:child_process");
const { createRequire } = require("node:module");

const sdk = createRequire(require.resolve("@pulumi/pulumi", { paths: [process.cwd()] }));
const grpc = sdk("@grpc/grpc-js");
const { LanguageRuntimeService } = sdk("./proto/language_grpc_pb");
const { GetRequiredPluginsResponse, RunResponse } = sdk("./proto/language_pb");
const { PluginInfo } = sdk("./proto/plugin_pb");

const ERROR_ALREADY_SHOWN = 32;

function run({ request }, reply) {
  const flags = {
    engine: process.argv.at(-1),
    monitor: request.getMonitorAddress(),
    organization: request.getOrganization(),
    project: request.getProject(),
    stack: request.getStack(),
    pwd: request.getPwd(),
    parallel: request.getParallel(),
    "dry-run": request.getDryrun(),
  };
  const args = Object.entries(flags).flatMap(([name, value]) => (value ? [`--${name}=${value}`] : []));
  const program = spawn(process.execPath, [sdk.resolve("./cmd/run"), ...args, request.getProgram() || "."], {
    stdio: ["ignore", "inherit", "inherit"],
    env: {
      ...process.env,
      PULUMI_CONFIG: JSON.stringify(Object.fromEntries(request.getConfigMap().toArray())),
      PULUMI_CONFIG_SECRET_KEYS: JSON.stringify(request.getConfigsecretkeysList()),
    },
  });
  process.on("exit", () => program.kill("SIGKILL"));
  program.on("exit", (code, signal) => {
    const response = new RunResponse();
    if (code === ERROR_ALREADY_SHOWN) response.setBail(true);
    else if (code !== 0) response.setError(`the program ended with ${code ?? signal}`);
    reply(null, response);
  });
}

const server = new grpc.Server();
server.addService(LanguageRuntimeService, {
  run,
  getPluginInfo: (_, reply) => reply(null, new PluginInfo()),
  getRequiredPlugins: (_, reply) => reply(null, new GetRequiredPluginsResponse()),
});
server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (error, port) => {
  if (error) throw error;
  console.log(String(port));
});
process.stdin.on("end", () => process.exit()).resume();
