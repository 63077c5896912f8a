// Runs many scenarios on one nginx and one HAProxy, and defines two tests for each.
import { spawnSync } from "node:child_process";
import pLimit from "p-limit";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { isBlocked } from "../../automation/report/ingress-manifests.ts";
import { auditObjects, ProxyPair } from "../../bench/ingress/proxy-pair.ts";
import { buildNginxController } from "../../bench/ingress/referenced-objects.ts";
import { getActualFields } from "../../sandbox/data-plane/case-file.ts";
import { sendRequest } from "../../sandbox/data-plane/client.ts";
import { formatDifference, isExposure } from "../../sandbox/data-plane/comparison.ts";
import { getNginxUnavailableReason } from "../../sandbox/data-plane/nginx/index.ts";
import { instantiateScenario, type Scenario } from "./scenario.ts";

const MAX_CONCURRENT_SCENARIOS = 8;

interface SuiteOptions {
  /** nginx's ConfigMap. The audit gets it with a Deployment of the controller. */
  settings?: Record<string, string>;
  /** The audit gets no Services, as when a user passes only an application's Ingresses. */
  omitsServices?: boolean;
}

export function describeOnProxies(name, defineTests) {
  const lacksHAProxy = spawnSync(process.env.RUNBOOKS_HAPROXY_PROGRAM ?? "haproxy", ["-v"]).status !== 0;
  const reason = lacksHAProxy ? "haproxy is missing; .ci/run installs it" : getNginxUnavailableReason();
  if (reason && process.env.RUNBOOKS_REQUIRE_LIBVIRT) throw new Error(`"${name}" cannot run: ${reason}.`);
  if (reason) process.stderr.write(`Skipped "${name}": ${reason}.\n`);
  describe.skipIf(reason)(name, defineTests);
}

/** Returns one result for each of `scenarios`. */
export async function runScenarios(
  proxies: ProxyPair,
  scenarios: Scenario[],
  { settings, omitsServices }: SuiteOptions = {},
) {
  const instances = [];
  for (const [index, scenario] of scenarios.entries())
    instances.push(await instantiateScenario(scenario, index, proxies.upstreams, proxies.dataPlanes.haproxy.httpsPort));
  const objects = instances.flatMap((instance) => instance.objects);
  const audited = objects.filter(({ kind }) => !omitsServices || !["Service", "EndpointSlice"].includes(kind));
  const conversion = await auditObjects([...audited, ...(settings ? buildNginxController(settings) : [])]);
  await proxies.loadNginx(objects, settings);
  await proxies.loadHAProxy(objects, conversion);

  return pLimit(MAX_CONCURRENT_SCENARIOS).map(instances, async ({ namespace, cases, parseLine }, index) => {
    const exchanges = [];
    for (const requestCase of cases)
      exchanges.push({ requestCase, ...(await proxies.compareRequest(requestCase.request)) });
    const runProbe = (dataPlane) =>
      scenarios[index]
        .probe?.((line, options) => sendRequest(dataPlane, { ...parseLine(`${line} => 0`).request, ...options }))
        .catch(String);
    const [nginxProbe, haproxyProbe] = await Promise.all(Object.values(proxies.dataPlanes).map(runProbe));
    const results = conversion.ingresses.filter(({ ingress }) => ingress.metadata.namespace === namespace);
    return {
      exchanges,
      nginxProbe,
      haproxyProbe,
      findings: results.flatMap(({ findings }) => findings),
      blockingFindings: results.filter(isBlocked).flatMap(({ findings }) => findings),
      differences: exchanges.flatMap(({ requestCase, differences }) =>
        differences.map((difference) => `${requestCase.text.replace(/ =>.*/, "")}: ${formatDifference(difference)}`),
      ),
      exposures: exchanges
        .filter(({ nginx, haproxy }) => isExposure(nginx, haproxy))
        .map(({ requestCase }) => requestCase.text),
    };
  });
}

export function describeParity(name: string, scenarios: Record<string, Scenario>, options?: SuiteOptions) {
  describeOnProxies(name, () => {
    let proxies, results;
    beforeAll(async () => {
      proxies = await ProxyPair.start();
      results = await runScenarios(proxies, Object.values(scenarios), options);
    });
    afterAll(() => proxies?.stop());

    for (const [index, [title, { expected, findingKey }]] of Object.entries(scenarios).entries()) {
      test(`nginx: ${title}`, () => {
        const { exchanges, nginxProbe } = results[index];
        for (const { requestCase, nginx } of exchanges)
          expect.soft(getActualFields(requestCase, nginx), requestCase.text).toEqual(requestCase.expected);
        expect(nginxProbe).toEqual(expected);
      });

      test(`HAProxy: ${title}`, () => {
        const { findings, blockingFindings, differences, exposures, haproxyProbe } = results[index];
        expect(exposures).toEqual([]);
        if (findings.some(({ key }) => key === findingKey)) return;
        expect(blockingFindings).toEqual([]);
        expect(differences).toEqual([]);
        expect(haproxyProbe).toEqual(expected);
      });
    }
  });
}
