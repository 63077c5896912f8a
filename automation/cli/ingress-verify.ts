// `runbook ingress verify`: compares the responses of two ingress controllers.
import {
  ADDRESS_SYNTAX,
  type ControllerAddress,
  parseControllerAddress,
} from "../../integrations/ingress-verification/address.ts";
import { ACCEPTANCE_SYNTAX, isValidAcceptance } from "../../integrations/ingress-verification/differences.ts";
import { verifyIngresses } from "../../integrations/ingress-verification/verify.ts";
import { createError, RunbookError } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { printVerificationReport } from "../report/ingress-verify.ts";
import { type InputFlags, readIngressInput } from "./ingress-input.ts";
import { throwInvalidFlag } from "./options.ts";

export interface VerifyFlags extends InputFlags {
  old: string[];
  new: string[];
  accept: string[];
  rate: number;
  timeout: string;
  json?: boolean;
}

const MAX_TIMEOUT_MS = 3_600_000;

/** Derives the requests from the manifests in `paths`, or from the live cluster. Returns the exit code. */
export async function runIngressVerify(paths: string[], flags: VerifyFlags): Promise<number> {
  const addresses = { old: parseAddressFlag("--old", flags.old), new: parseAddressFlag("--new", flags.new) };
  const timeoutMs = Math.ceil(toMilliseconds(flags.timeout));
  if (!(timeoutMs > 0 && timeoutMs <= MAX_TIMEOUT_MS))
    throwInvalidFlag(
      "--timeout",
      `has the invalid value "${flags.timeout}"`,
      "Give a duration of at most 1h, such as 10s.",
    );
  for (const acceptance of flags.accept.filter((value) => !isValidAcceptance(value)))
    throwInvalidFlag("--accept", `has the invalid value "${acceptance}"`, `Give ${ACCEPTANCE_SYNTAX}.`);

  const { routing, isSelected, skippedText, diagnostics } = await readIngressInput(paths, flags);
  const ingresses = routing.ingresses.filter(isSelected);
  if (ingresses.length === 0) {
    const hint = "Pass the Ingresses that the old controller serves, and their class with --nginx-class.";
    throw new RunbookError(...diagnostics, createError("ingress/empty-input", "There is no Ingress to verify.", hint));
  }
  const result = await verifyIngresses(ingresses, addresses, { rate: flags.rate, timeoutMs });
  const warnings = [...diagnostics, ...result.warnings];
  const report = { ...result, warnings, ingressCount: ingresses.length, skippedText, acceptances: flags.accept };
  return printVerificationReport(report, flags.json) ? 0 : 1;
}

/** A repeated flag gives the URL of each scheme. */
function parseAddressFlag(flag: string, values: string[]): ControllerAddress {
  // The value is not quoted, because a URL may contain a password.
  return parseControllerAddress(values.join()) ?? throwInvalidFlag(flag, "is not an address", `Use ${ADDRESS_SYNTAX}.`);
}
