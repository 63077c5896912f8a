// Prints the result of `runbook ingress verify` as text or as JSON.
import { isDifferenceAccepted, listAcceptances } from "../../integrations/ingress-verification/differences.ts";
import type { VerificationResult } from "../../integrations/ingress-verification/verify.ts";
import { formatDiagnostic } from "../../lib/diagnostics.ts";
import { formatCount, formatList, toSingleLine } from "../../lib/text.ts";

interface VerificationReport extends VerificationResult {
  ingressCount: number;
  skippedText?: string;
  acceptances: string[];
}

/** Returns whether every difference is accepted. */
export function printVerificationReport(report: VerificationReport, isJson = false): boolean {
  const { ingressCount, requestCount, warnings, skippedText } = report;
  const acceptances = new Set(report.acceptances);
  // The field names are a public format.
  const differences = report.differences.map((difference) => {
    const { name, request, old } = difference;
    return { name, request, old, new: difference.new, accepted: isDifferenceAccepted(difference, acceptances) };
  });
  const blocking = differences.filter(({ accepted }) => !accepted);
  const unused = [...acceptances.difference(new Set(differences.flatMap(({ name }) => listAcceptances(name))))];
  const counts = `${formatCount(blocking.length, "difference")}, ${differences.length - blocking.length} accepted`;
  const notes = [`${ingressCount} Ingresses verified with ${requestCount} requests: ${counts}.`];
  if (skippedText) notes.push(`${skippedText}.`);
  if (unused.length > 0) notes.push(`No difference matches --accept ${formatList(unused)}.`);

  if (isJson) {
    const result = blocking.length > 0 ? "refused" : "succeeded";
    console.log(
      JSON.stringify({ result, ingressCount, requestCount, differences, notes, diagnostics: warnings }, null, 2),
    );
    return blocking.length === 0;
  }
  const isExposure = ({ name }: { name: string }): number => Number(name.split(":")[1] === "exposed");
  const lines = blocking
    .toSorted((a, b) => isExposure(b) - isExposure(a))
    .flatMap((difference) => [
      toSingleLine(difference.name, Infinity),
      ...(["request", "old", "new"] as const).map((key) => `  ${`${key}:`.padEnd(9)}${toSingleLine(difference[key])}`),
      "",
    ]);
  if (blocking.length > 0) notes.push("Fix each difference, or accept it with --accept NAME.");
  console.log([...lines, ...warnings.map((warning) => `warning: ${formatDiagnostic(warning)}`), ...notes].join("\n"));
  return blocking.length === 0;
}
