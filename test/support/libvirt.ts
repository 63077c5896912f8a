// Starts a hypervisor for a test file, and inspects it independently of the product.
import { once } from "node:events";
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished } from "vitest";
import { getUnavailableReason, Hypervisor } from "../../sandbox/libvirt/hypervisor.ts";
import { isChangeAllowed } from "../../testing/preview-coverage.ts";
import { createTemporaryDirectory } from "./project.ts";
import { expectErrors, runPreview, runUp } from "./steps.ts";

const WRITE_COMMANDS =
  "define|undefine|start|shutdown|destroy|resume|autostart|metadata|set*|blockresize|vol-[cru]*|vol-delete|" +
  "net-define|net-undefine|net-start|net-destroy|net-autostart|net-update";

export function describeOnLibvirt(name, defineTests) {
  const reason = getUnavailableReason();
  if (reason && process.env.RUNBOOKS_REQUIRE_LIBVIRT) throw new Error(`"${name}" cannot run: ${reason}.`);
  if (reason) process.stderr.write(`Skipped "${name}": ${reason}.\n`);
  describe.skipIf(reason)(name, defineTests);
}

export function useHypervisor(prepare = async () => {}) {
  let hypervisor;
  beforeAll(async () => {
    hypervisor = await Hypervisor.start();
    await prepare(hypervisor);
  });
  afterAll(() => hypervisor?.stop());
  return (): Hypervisor => hypervisor;
}

const NOTIFY = '/usr/bin/socat -t 600 - "UNIX-CONNECT:$(dirname "$0")/socket"';
const FAIL = '{ echo "error: the connection was reset" >&2; exit 1; }';
const REPORT_RESULT = `status=$?\n[ "$(echo "after$status $request" | ${NOTIFY})" != fail ] || ${FAIL}`;
/**
 * The commands of a batch have one name, and are quoted as for a shell. The wrapper runs each write of a batch in its
 * own process, so that a fault can occur between two of them. A partial upload sends 100 bytes.
 */
const WRAPPERS = {
  virsh: `name=\${4#?}
case "\${name%%\\'*}" in ${WRITE_COMMANDS}) ;; *) exec /usr/bin/virsh "$@" ;; esac
uri=$3 delimiter=\${4##* }
run_write() {
  request=$(echo "$*" | sed 's|/dev/fd/[0-9]*|INPUT|')
  case $(echo "before $request" | ${NOTIFY}) in
    complete) /usr/bin/virsh --quiet --connect "$uri" "$@" ;;
    partial) head -c 100 "$7" | /usr/bin/virsh --quiet --connect "$uri" "$1" "$2" "$3" "$4" "$5" "$6" /dev/stdin ;;
    *) ${FAIL} ;;
  esac
  ${REPORT_RESULT}
}
eval "run_write $(printf %s "$4" | sed "s/echo --err $delimiter; /&run_write /g; s/echo --err $delimiter/echo $delimiter >\\&2/g")"`,
  socat: `request=$(cat)
case "$request" in *show*) echo "$request" | /usr/bin/socat "$@"; exit ;; esac
[ "$(echo "before $request" | ${NOTIFY})" = complete ] || ${FAIL}
echo "$request" | /usr/bin/socat "$@"
${REPORT_RESULT}
exit $status`,
};

/** Returns the options for a run whose writes to libvirt and HAProxy are recorded, and passed to `interceptor`. */
export async function interceptWrites(hypervisor, interceptor = async () => {}, env = {}) {
  const directory = createTemporaryDirectory();
  for (const [name, script] of Object.entries(WRAPPERS))
    writeFileSync(join(directory, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const [requestNames, pendingExchanges] = [[], []];
  const server = createServer({ allowHalfOpen: true }, async (socket) => {
    socket.on("error", () => {});
    const [, phase, requestName] = /^(\S+) (.*)/s.exec(String((await once(socket, "data"))[0]).trim());
    if (phase !== "before") {
      const index = pendingExchanges.findIndex((pending) => pending.requestName === requestName);
      const [exchange] = pendingExchanges.splice(index, 1);
      exchange.finish(phase === "after0");
      await exchange.interception;
      return socket.end(exchange.hasFailed ? "fail" : "");
    }
    const { promise, resolve: finish } = Promise.withResolvers();
    const exchange = {
      requestName,
      finish,
      /** Resolves to whether the write succeeded, before the run receives the result. */
      forward(extent = "complete") {
        if (socket.writable) {
          pendingExchanges.push(exchange);
          socket.end(extent);
        }
        return promise;
      },
      /** The run receives an error, even if the write was forwarded. */
      fail() {
        exchange.hasFailed = true;
        socket.end();
      },
    };
    requestNames.push(requestName);
    exchange.interception = interceptor(exchange);
    await exchange.interception;
    void exchange.forward();
  });
  await once(server.listen(join(directory, "socket")), "listening");
  onTestFinished(() => void server.close());
  return {
    commandPrefix: hypervisor.commandPrefix,
    env: { PATH: `${directory}:${process.env.PATH}`, XDG_CACHE_HOME: join(hypervisor.directory, "user-cache"), ...env },
    listWrites: () => requestNames.map((requestName) => requestName.split(" ")[0]),
  };
}

/** `runSteps` is `runUp`, `runPreview` or `runDestroy`. Each result includes the names of the commands in `writes`. */
export function createRunners(getHypervisor) {
  const run = async (runSteps, config, { env, interceptor } = {}) => {
    const options = await interceptWrites(getHypervisor(), interceptor, env);
    const result = await runSteps(config, options);
    expect(result.output, "the output has no stack trace").not.toMatch(/^\s+at /m);
    return { ...result, writes: options.listWrites() };
  };
  const expectRunSucceeds = async (...args) => {
    const result = await run(...args);
    expect(result.code, result.output).toBe(0);
    return result;
  };
  /** Expects a failure without a write. See `expectErrors` for `expectations`. */
  const expectPreflightError = async (runSteps, config, ...expectations) => {
    const result = await run(runSteps, config);
    expect(result.writes, result.output).toEqual([]);
    expectErrors(result, ...expectations);
  };
  /** Expects that the preview writes nothing, and that its plans allow every action of `up`. */
  const previewAndApply = async (config, options) => {
    const preview = await expectRunSucceeds(runPreview, config);
    const result = await expectRunSucceeds(runUp, config, options);
    const unplanned = result.attempts.filter(
      (action) => !preview.plans.some(({ allowedChanges }) => isChangeAllowed(allowedChanges, action)),
    );
    expect([preview.writes, unplanned], preview.output).toEqual([[], []]);
    return { ...result, preview };
  };
  return { run, expectRunSucceeds, expectPreflightError, previewAndApply };
}

/** The diagnostics of the initial plans of a run. */
export const listDiagnostics = ({ plans }) => plans.flatMap(({ diagnostics }) => diagnostics);

/** Deletes all domains, volumes and reservations. */
export async function resetHypervisor(hypervisor) {
  const { reservations, running } = await readHypervisorState(hypervisor);
  const commands = [
    ...running.map((name) => `destroy ${name}`),
    ...(await listDomains(hypervisor, "--all")).map((name) => `undefine ${name}`),
    ...listPoolFiles(hypervisor).map((name) => `vol-delete --pool default ${name}`),
    ...reservations.map((entry) => `net-update lab delete ip-dhcp-host "${entry}" --live --config`),
  ];
  await hypervisor.runVirsh([...commands, "echo"].join(";"));
}

export const splitLines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean)
    .toSorted();
export const listDomains = async (hypervisor, ...flags) =>
  splitLines(await hypervisor.runVirsh("list", "--name", ...flags));
export const listPoolFiles = (hypervisor) => readdirSync(hypervisor.pool).toSorted();

/** Polls the HTTP server of the guest at `address` until the guest has booted. */
export async function fetchFromGuest(hypervisor, address, path) {
  let text;
  const fetchText = async () =>
    (text = await hypervisor.runCommand("curl", "-fsS", "--noproxy", "*", "-m", "2", `http://${address}/${path}`));
  await expect.poll(fetchText, { timeout: 90_000, interval: 200 }).toBeDefined();
  return text;
}

export async function readHypervisorState(hypervisor) {
  const domains = await listDomains(hypervisor, "--all");
  const networks = splitLines(await hypervisor.runVirsh("net-list", "--all", "--name"));
  const definitions = await Promise.all(domains.map((name) => hypervisor.runVirsh("dumpxml", "--inactive", name)));
  const reservations = await Promise.all(networks.map((name) => hypervisor.runVirsh("net-dumpxml", name)));
  return {
    definitions: definitions.map((text) => text.replace(/createdAt="[^"]*"/, "")),
    running: await listDomains(hypervisor),
    autostarted: await listDomains(hypervisor, "--all", "--autostart"),
    networks,
    reservations: splitLines(reservations.join("\n")).filter((line) => line.startsWith("<host mac")),
    // The size of a disk changes while its guest runs.
    files: listPoolFiles(hypervisor).map((name) =>
      name.includes(".disk-") ? name : `${name} ${statSync(join(hypervisor.pool, name)).size}`,
    ),
  };
}

export async function waitForListener(hypervisor, port) {
  await expect.poll(() => hypervisor.runCommand("ss", "-Hltn", `sport = :${port}`)).not.toBe("");
}
