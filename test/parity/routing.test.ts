import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { auditObjects, ProxyPair } from "../../bench/ingress/proxy-pair.ts";
import { findActiveWorker, sendCommand } from "../../sandbox/data-plane/haproxy/process.ts";
import { CATCH_ALL_SCENARIOS, ROUTING_SCENARIOS, SERVICE_SCENARIOS } from "./routing-scenarios.ts";
import { buildIngress, instantiateScenario } from "./scenario.ts";
import { describeOnProxies, describeParity } from "./suite.ts";

describeParity("routing", { ...ROUTING_SCENARIOS, ...SERVICE_SCENARIOS });
describeParity("routing, audited without Services", ROUTING_SCENARIOS, { omitsServices: true });
describeParity("routing of unknown hosts", CATCH_ALL_SCENARIOS);

describeOnProxies("a reload", () => {
  test.skipIf(process.env.RUNBOOKS_HAPROXY_CONTROLLER)(
    "the old worker still selects a canary",
    async ({ onTestFinished }) => {
      const proxies = await ProxyPair.start();
      onTestFinished(() => proxies.stop());
      const ingresses = [
        buildIngress(["/ Prefix"]),
        buildIngress(["/ Prefix next"], { canary: true, "canary-weight": 100 }),
      ];
      const { objects, cases } = await instantiateScenario(
        { objects: ingresses, cases: ["GET / => 200"] },
        0,
        proxies.upstreams,
      );
      const conversion = await auditObjects(objects);
      conversion.controllerConfig.data["timeout-http-request"] = "2m";
      await proxies.loadHAProxy(objects, conversion);
      const { address, httpPort, configDirectory } = proxies.dataPlanes.haproxy;
      const masterSocket = join(configDirectory, "../master.sock");
      const oldWorker = await findActiveWorker(masterSocket);
      const socket = connect(httpPort, address);
      await once(socket, "connect");
      socket.write("GET / HTTP/1.0\r\n");
      await expect.poll(() => sendCommand(masterSocket, "@1 show info")).toContain("CurrConns: 1");

      await sendCommand(masterSocket, "reload").catch(() => "");
      await expect.poll(async () => (await findActiveWorker(masterSocket)) ?? oldWorker).not.toBe(oldWorker);
      socket.write(`Host: ${new URL(cases[0].request.url).host}\r\n\r\n`);
      expect(await text(socket)).toContain('"service":"next"');
    },
  );
});
