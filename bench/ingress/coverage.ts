// Measures the share of Ingresses that the audit converts, and the share that then behave as under nginx.
// Each file is one cluster. Lines of the form `#> REQUEST => RESPONSE` in a file are checked on both proxies.
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { execa } from "execa";
import { loadAll } from "js-yaml";
import pLimit from "p-limit";
import { isBlocked } from "../../automation/report/ingress-manifests.ts";
import type { ObjectFindings } from "../../integrations/haproxy/conversion/findings.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { getActualFields, parseCaseFile } from "../../sandbox/data-plane/case-file.ts";
import { formatDifference, isExposure } from "../../sandbox/data-plane/comparison.ts";
import { getControllerVersion } from "../../sandbox/data-plane/haproxy/index.ts";
import type { IngressManifest } from "../../sandbox/data-plane/manifest-types.ts";
import { isInNetworkNamespace } from "../../sandbox/data-plane/upstreams.ts";
import type { Job } from "../measure.ts";
import { settings } from "../settings.ts";
import { auditObjects, ProxyPair } from "./proxy-pair.ts";
import { buildNginxController, createReferencedObjects } from "./referenced-objects.ts";
import { type DerivedRequest, deriveRequests } from "./requests.ts";

const MAX_CONCURRENT_REQUESTS = 8;

interface IngressResult {
  isConverted: boolean;
  findings: string[];
  requestCount: number;
  /** One example for each field that differs. */
  differences: string[];
  exposureCount: number;
}

interface FileResult {
  ingresses: IngressResult[];
  /** For each `#>` line, the proxies that responded otherwise. */
  caseFailures: string[][];
  controllerFindings: string[];
}

/** The job has one size. The manifests name arbitrary addresses and ports, so it runs in a network namespace. */
export const runJob: Job = async (scale) => {
  const { manifests, size, only } = settings;
  if (scale !== (size?.[0] ?? 1)) return;
  if (!manifests) return console.log("\nSkipped coverage: pass a directory of Ingresses with --manifests.");
  if (!isInNetworkNamespace()) {
    const args = [
      "coverage",
      "--manifests",
      manifests,
      "--only",
      only.source,
      ...(settings.auditObjects ? ["--audit-objects"] : []),
    ];
    const command = [process.execPath, join(import.meta.dirname, "../main.ts"), ...args];
    await execa(join(import.meta.dirname, "../../sandbox/data-plane/in-namespace.sh"), command, { stdio: "inherit" });
    return;
  }
  const paths = globSync("**/*.{yaml,yml}", { cwd: manifests })
    .filter((path) => only.test(path))
    .sort();
  if (paths.length === 0) throw new Error(`--manifests ${manifests} has no YAML file that matches --only.`);
  const proxies = await ProxyPair.start();
  const results: FileResult[] = [];
  try {
    for (const path of paths)
      results.push(printFileResult(path, await measureFile(readFileSync(join(manifests, path), "utf8"), proxies)));
  } finally {
    await proxies.stop();
  }
  printSummary(results);
};

async function measureFile(text: string, proxies: ProxyPair): Promise<FileResult> {
  const documents = (loadAll(text) as (KubeObject | null)[]).filter(
    (document) => document?.metadata !== undefined,
  ) as KubeObject[];
  for (const { metadata } of documents) metadata.namespace ??= "default";
  const ingresses = documents.filter(({ kind }) => kind === "Ingress");
  if (ingresses.length === 0) return { ingresses: [], caseFailures: [], controllerFindings: [] };
  await proxies.upstreams.stop();
  const objects = [...ingresses, ...(await createReferencedObjects(ingresses, documents, proxies.upstreams))];
  const conversion = await auditObjects(settings.auditObjects ? [...objects, ...buildNginxController()] : documents);
  const loadError = await proxies
    .loadNginx(objects)
    .then(() => proxies.loadHAProxy(objects, conversion))
    .catch((error: Error) => `not compared: ${error.message.split("\n").slice(0, 3).join(" ")}`);

  const controllerFindings = conversion.controller?.flatMap(formatFindings) ?? [];
  const result: FileResult = { ingresses: [], caseFailures: [], controllerFindings };
  for (const requestCase of parseCaseFile(text)) {
    const comparison = loadError ? undefined : await proxies.compareRequest(requestCase.request);
    const failures = (["nginx", "haproxy"] as const).flatMap((name) => {
      const actual = comparison && getActualFields(requestCase, comparison[name]);
      return isDeepStrictEqual(actual, requestCase.expected)
        ? []
        : `${name}: ${requestCase.text}: got ${JSON.stringify(actual)}`;
    });
    result.caseFailures.push(failures);
  }
  for (const audited of conversion.ingresses) {
    // An error of the controller blocks every Ingress. Its warnings are listed once, in the summary.
    const results = [audited, ...(conversion.controller ?? []).filter(isBlocked)];
    const isConverted = !results.some(isBlocked);
    const findings = results.flatMap(formatFindings);
    const observed = await compareRequests(
      isConverted && !loadError ? deriveRequests(audited.ingress as IngressManifest) : [],
      proxies,
    );
    result.ingresses.push({ isConverted, findings, ...observed, ...(loadError && { differences: [loadError] }) });
  }
  return result;
}

async function compareRequests(
  requests: DerivedRequest[],
  proxies: ProxyPair,
): Promise<Omit<IngressResult, "isConverted" | "findings">> {
  const comparisons = await pLimit(MAX_CONCURRENT_REQUESTS).map(requests, async (request) => ({
    request,
    ...(await proxies.compareRequest(request)),
  }));
  const examplesByField = new Map<string, string>();
  for (const {
    request: { method = "GET", url, headers = {}, isForOtherHost },
    nginx,
    differences,
  } of comparisons)
    // The headers of the controller's own 404 for an unknown host do not belong to the Ingress.
    for (const difference of differences.filter(
      ({ field }) => !(isForOtherHost && nginx.status === 404) || field === "status" || field === "service",
    ))
      examplesByField.getOrInsert(
        difference.field,
        `${[method, url, ...Object.keys(headers)].join(" ")}: ${formatDifference(difference)}`,
      );
  const exposureCount = comparisons.filter(({ nginx, haproxy }) => isExposure(nginx, haproxy)).length;
  return { requestCount: requests.length, differences: [...examplesByField.values()], exposureCount };
}

function formatFindings({ findings }: ObjectFindings): string[] {
  return findings.map(({ key, risk, reason }) => `${risk}: ${key}: ${reason}`);
}

function printFileResult(path: string, result: FileResult): FileResult {
  const lines = [
    ...result.ingresses.flatMap(({ findings, differences }) => [...findings, ...differences]),
    ...result.caseFailures.flat(),
  ];
  if (lines.length > 0) console.log([path, ...lines].join("\n    "));
  return result;
}

function printSummary(results: FileResult[]): void {
  const ingresses = results.flatMap((result) => result.ingresses);
  const converted = ingresses.filter(({ isConverted }) => isConverted);
  const unreported = converted.filter(({ findings }) => findings.length === 0);
  const sumField = (field: "requestCount" | "exposureCount"): number =>
    ingresses.reduce((sum, result) => sum + result[field], 0);
  const formatShare = ({ length }: unknown[], total = ingresses.length): string =>
    `${length} of ${total} (${Math.round((100 * length) / total)}%)`;
  const controller = process.env.RUNBOOKS_HAPROXY_CONTROLLER ? "the real controller" : "the renderer of controller";
  console.log(
    `\nCoverage with ${controller} ${getControllerVersion()}, in ${sumField("requestCount")} derived requests`,
  );
  console.log(`  pass the audit: ${formatShare(converted)}`);
  console.log(
    `  no finding and no difference: ${formatShare(unreported.filter(({ differences }) => differences.length === 0))}`,
  );
  console.log(
    `  no finding, but a difference or no comparison: ${formatShare(unreported.filter(({ differences }) => differences.length > 0))}`,
  );
  console.log(`  requests that nginx denies and HAProxy serves: ${sumField("exposureCount")}`);
  for (const finding of new Set(results.flatMap(({ controllerFindings }) => controllerFindings)))
    console.log(`  for the controller: ${finding}`);
  const caseFiles = results.map(({ caseFailures }) => caseFailures).filter((cases) => cases.length > 0);
  for (const name of caseFiles.length > 0 ? ["nginx", "haproxy"] : []) {
    const passingFiles = caseFiles.filter((cases) => !cases.flat().some((failure) => failure.startsWith(name)));
    console.log(`  case files that ${name} passes: ${formatShare(passingFiles, caseFiles.length)}`);
  }
}
