// Prints the result of `runbook ingress audit` as a table, as JSON, or as converted manifests.
import { dump } from "js-yaml";
import { isBlocking, type ObjectFindings, toDiagnostic } from "../../integrations/haproxy/conversion/findings.ts";
import type { IngressConversion } from "../../integrations/haproxy/conversion/ingresses.ts";
import { HAPROXY_PREFIX } from "../../integrations/haproxy/conversion/prefixes.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { type Diagnostic, formatDiagnostic } from "../../lib/diagnostics.ts";
import { toSingleLine } from "../../lib/text.ts";
import {
  type AuditedConversion,
  buildControllerManifests,
  buildIngressManifests,
  buildManifests,
  isBlocked,
  listApplyNotices,
  redactSecret,
} from "./ingress-manifests.ts";

export type AuditFormat = "table" | "json" | "yaml";

type AuditResult = ObjectFindings & Partial<IngressConversion>;

export interface AuditReport extends AuditedConversion {
  controller: ObjectFindings[];
  notes: string[];
  /** Warnings about the input. */
  diagnostics: Diagnostic[];
}

export function printAuditReport(report: AuditReport, format: AuditFormat): void {
  const { notes, diagnostics } = report;
  const results: AuditResult[] = [...report.ingresses, ...report.controller];
  const summary = [...diagnostics.map((diagnostic) => `warning: ${formatDiagnostic(diagnostic)}`), ...notes];
  if (format === "table") return console.log([...formatTable(results), "", ...summary].join("\n"));
  if (format === "json") {
    const result = results.some(isBlocked) ? "refused" : "succeeded";
    const [objects, controllerObjects] = [results.map(toJson), buildControllerManifests(report)];
    return console.log(JSON.stringify({ result, objects, controllerObjects, notes, diagnostics }, null, 2));
  }
  const manifests = buildManifests(report);
  for (const manifest of manifests) process.stdout.write(`---\n${dump(manifest, { lineWidth: -1, noRefs: true })}`);
  const lines = results
    .flatMap((result) => result.findings.map((finding) => toDiagnostic(result, finding)))
    .map(({ severity, code, message }) => `${severity}: [${code}] ${toSingleLine(message)}`);
  const objectNotes = results.flatMap(
    (result) => result.notes?.map((note) => toSingleLine(`note: ${result.object}: ${note}`)) ?? [],
  );
  console.error([...lines, ...objectNotes, ...summary, ...listApplyNotices(manifests)].join("\n"));
}

/** The values are part of the JSON format. */
function getAuditStatus(result: AuditResult): string {
  if (isBlocked(result)) return "refused";
  if (result.canBeOmitted && !result.converted) return "left out";
  return result.findings.length > 0 ? "warning" : "converted";
}

/** The field names are a public format. */
function toJson(result: AuditResult): object {
  const findings = result.findings.map((finding) => {
    const { key, risk, reason, acceptedAs } = finding;
    return { code: toDiagnostic(result, finding).code, key, risk, why: reason, acceptedAs };
  });
  const { converted, generated } = buildIngressManifests(result);
  const verdict = getAuditStatus(result);
  return {
    object: result.object,
    verdict,
    losses: findings,
    notes: result.notes ?? [],
    converted,
    generated: generated.map(redactSecret),
  };
}

function formatTable(results: AuditResult[]): string[] {
  const objectWidth = results.reduce((width, { object }) => Math.max(width, object.length), "OBJECT".length);
  const formatRow = (object: string, status: string, detail = ""): string =>
    `${toSingleLine(object).padEnd(objectWidth)}  ${status.padEnd(9)}  ${toSingleLine(detail)}`.trimEnd();
  const rows = results.flatMap((result) => {
    const findings = result.findings
      .toSorted((a, b) => Number(isBlocking(b)) - Number(isBlocking(a)))
      .map(({ key, risk, reason, acceptedAs }) => `- ${key} (${acceptedAs?.concat(", accepted") ?? risk}): ${reason}`);
    const annotations = Object.entries(result.converted?.metadata.annotations ?? {})
      .filter(([key]) => key.startsWith(HAPROXY_PREFIX))
      .map(([key, value]) => `+ ${key}: ${value.includes("\n") ? "(see -o yaml)" : value}`);
    const notes = result.notes?.map((note) => `note: ${note}`) ?? [];
    const generated = result.generatedObjects?.map((object) => `+ ${getDisplayName(object)}`) ?? [];
    const [firstDetail, ...details] = [...findings, ...notes, ...annotations, ...generated];
    const firstRow = formatRow(result.object, getAuditStatus(result), firstDetail);
    return [firstRow, ...details.map((detail) => formatRow("", "", detail))];
  });
  return [formatRow("OBJECT", "VERDICT", "FINDINGS (-) AND HAPROXY ANNOTATIONS (+)"), ...rows];
}
