// `runbook ingress audit`: reports the findings of a cutover, and writes nothing.
import { isDeepStrictEqual } from "node:util";
import { getHAProxySettings, parseControllerVersion } from "../../integrations/haproxy/controller.ts";
import {
  checkControllerExists,
  checkControllerSettings,
} from "../../integrations/haproxy/conversion/controller-settings.ts";
import { checkExposure } from "../../integrations/haproxy/conversion/exposure.ts";
import {
  type AcceptedRisks,
  applyAcceptedRisks,
  createFinding,
  type ObjectFindings,
} from "../../integrations/haproxy/conversion/findings.ts";
import { convertIngresses } from "../../integrations/haproxy/conversion/ingresses.ts";
import type { Routing } from "../../integrations/haproxy/routing.ts";
import { getDisplayName, getNamespacedName, parseNamespacedName } from "../../kubernetes/objects.ts";
import { RunbookError, throwError } from "../../lib/diagnostics.ts";
import { type AuditFormat, type AuditReport, printAuditReport } from "../report/ingress-audit.ts";
import { isBlocked } from "../report/ingress-manifests.ts";
import { type IngressInput, type InputFlags, readIngressInput } from "./ingress-input.ts";
import { throwInvalidFlag } from "./options.ts";

export interface AuditFlags extends InputFlags {
  output: AuditFormat;
  haproxyClass: string;
  json?: boolean;
  controllerVersion?: string;
  haproxyConfigmap?: string;
  acceptOffline: string[];
  acceptUnprotected: string[];
}

/** Audits the manifests in `paths`, or the live cluster if `paths` is empty. Returns the exit code. */
export async function runIngressAudit(paths: string[], flags: AuditFlags): Promise<number> {
  const format = flags.json ? "json" : flags.output;
  const report = await auditIngresses(paths, flags);
  const duplicates = report.diagnostics.filter(({ code }) => code === "ingress/duplicate-input");
  // Only one of the definitions could be applied, with a controller config that was derived from all of them.
  if (format === "yaml" && duplicates.length > 0)
    throw new RunbookError(...duplicates.map((duplicate) => ({ ...duplicate, severity: "error" as const })));
  printAuditReport(report, format);
  return [...report.ingresses, ...report.controller].some(isBlocked) ? 1 : 0;
}

export async function auditIngresses(paths: string[], flags: Omit<AuditFlags, "output">): Promise<AuditReport> {
  const options = {
    haproxyClass: flags.haproxyClass,
    controllerVersion: parseVersionFlag(flags.controllerVersion),
    acceptOffline: parseAcceptedKeys(flags.acceptOffline),
    acceptUnprotected: parseAcceptedKeys(flags.acceptUnprotected),
  };
  const input = await readIngressInput(paths, flags);
  const { routing, diagnostics } = input;
  const conversion = convertIngresses(routing, options);
  const ingresses = conversion.ingresses.filter(({ ingress }) => input.isSelected(ingress));
  const controller = checkControllers(input, options);
  const blockedCount = [...ingresses, ...controller].filter(isBlocked).length;
  const skippedText = input.skippedText ? `; ${input.skippedText}` : "";
  const notes = [`${ingresses.length} Ingresses checked, ${blockedCount} objects with errors${skippedText}.`];
  if (input.classRoutings.length > 1)
    notes.push(`All classes are converted to ${flags.haproxyClass}, whose clients can then reach all of their routes.`);
  if (routing.nginx.workloads.length === 0) notes.push("nginx was not found, so its settings were not checked.");

  const installed = routing.haproxy.configMaps.configmap;
  const { haproxyConfigmap } = flags;
  const isInstalled = !haproxyConfigmap || (installed && getNamespacedName(installed) === haproxyConfigmap);
  const configMap = isInstalled ? installed : { metadata: parseNamespacedName(haproxyConfigmap) };
  return { ...conversion, ingresses, controller, configMap, notes, diagnostics };
}

/** Compares the nginx controller of each class with HAProxy. */
function checkControllers({ routing, classRoutings }: IngressInput, acceptedRisks: AcceptedRisks): ObjectFindings[] {
  const haproxySettings = getHAProxySettings(routing.haproxy);
  const results = classRoutings.flatMap((classRouting) => [
    ...checkControllerSettings(classRouting, haproxySettings, acceptedRisks),
    ...checkExposure(classRouting, haproxySettings, acceptedRisks),
    ...checkSameConfig(classRouting, routing, acceptedRisks),
    // The manifests of an application do not normally include the cluster's controller.
    ...(routing.isPartial ? [] : checkControllerExists(classRouting, acceptedRisks)),
  ]);
  // Two classes can have the same controller.
  return [...new Map(results.map((result) => [JSON.stringify(result), result])).values()];
}

/** The conversion applies the ConfigMap of `merged` to the Ingresses of every class. */
function checkSameConfig({ nginx }: Routing, merged: Routing, acceptedRisks: AcceptedRisks): ObjectFindings[] {
  const [[workload], [primary]] = [nginx.workloads, merged.nginx.workloads];
  const [config, primaryConfig] = [nginx, merged.nginx].map(({ configMaps }) => configMaps.configmap?.data ?? {});
  if (!workload || !primary || isDeepStrictEqual(config, primaryConfig)) return [];
  const reason = `its Ingresses are converted with the different ConfigMap of ${getDisplayName(primary)}; audit each class separately, with its own --haproxy-class`;
  return [applyAcceptedRisks(workload, [createFinding("controllers", "unprotected", reason)], acceptedRisks)];
}

function parseVersionFlag(text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const hint = "Give the tag of the controller's image, such as 3.2.1.";
  return (
    parseControllerVersion(text) ?? throwInvalidFlag("--controller-version", `has the invalid value "${text}"`, hint)
  );
}

/** Parses values of the form `SUBJECT:KEY,KEY`. */
function parseAcceptedKeys(values: string[]): Record<string, string[]> {
  const keysBySubject = new Map<string, string[]>();
  for (const value of values) {
    const [, subject, keys] = /^([^:]+):(.+)$/.exec(value) ?? [];
    const hint = "Use namespace/name:key, such as shop/web:auth-url.";
    if (!subject || !keys) throwError("config/invalid", `"${value}" does not name a finding.`, hint);
    keysBySubject.getOrInsert(subject, []).push(...keys.split(","));
  }
  return Object.fromEntries(keysBySubject);
}
