// The behaviour that a conversion to HAProxy does not preserve, and the risks that the config accepts.
import { getDisplayName, getNamespacedName, type KubeObject, type ObjectRef } from "../../../kubernetes/objects.ts";
import { createError, createWarning, type Diagnostic, type DiagnosticCode } from "../../../lib/diagnostics.ts";
import { NGINX_PREFIX } from "../../ingress-nginx/annotations.ts";

/** `unprotected` and `offline` are errors until they are accepted. The other risks are warnings. */
export type Risk = "unprotected" | "offline" | "weaker" | "different";

export interface ConversionFinding {
  /** An annotation without its prefix, or the name of a check. The config accepts the finding by this key. */
  key: string;
  risk: Risk;
  reason: string;
  acceptedAs?: "unprotected" | "offline";
}

/** The accepted keys, by the `subject` or the `object` of an `ObjectFindings`. */
export interface AcceptedRisks {
  acceptOffline: Record<string, string[]>;
  acceptUnprotected: Record<string, string[]>;
}

export interface ObjectFindings {
  /** The display name. */
  object: string;
  /** `namespace/name` for an Ingress, and the display name for any other object. */
  subject: string;
  findings: ConversionFinding[];
  /** `acceptOffline` resolves an `unprotected` finding, by omitting the object from HAProxy. */
  canBeOmitted: boolean;
}

type Target = KubeObject | ObjectRef;

const RISKS: Record<Risk, { code: DiagnosticCode; effect: string }> = {
  unprotected: { code: "ingress/unprotected", effect: "would be served unprotected" },
  offline: { code: "ingress/offline", effect: "would go offline, in whole or in part" },
  weaker: { code: "ingress/weaker", effect: "has weaker protection" },
  different: { code: "ingress/different", effect: "behaves differently" },
};

export function createFinding(key: string, risk: Risk, reason: string): ConversionFinding {
  return { key, risk, reason };
}

function getSubject(target: Target): string {
  return target.kind === "Ingress" ? getNamespacedName(target) : getDisplayName(target);
}

/** `acceptedKeys` is one of the fields of `AcceptedRisks`. */
export function isAccepted(acceptedKeys: Record<string, string[]>, target: Target, key: string): boolean {
  return [getSubject(target), getDisplayName(target)]
    .flatMap((name) => (Object.hasOwn(acceptedKeys, name) && acceptedKeys[name]) || [])
    .some((acceptedKey) => acceptedKey.replace(NGINX_PREFIX, "").toLowerCase() === key.toLowerCase());
}

export function applyAcceptedRisks(
  target: Target,
  candidates: Iterable<ConversionFinding>,
  { acceptOffline, acceptUnprotected }: AcceptedRisks,
  canBeOmitted = false,
): ObjectFindings {
  const findings = Array.from(candidates, (finding): ConversionFinding => {
    const { key, risk } = finding;
    const mayGoOffline = risk === "offline" || (risk === "unprotected" && canBeOmitted);
    if (mayGoOffline && isAccepted(acceptOffline, target, key)) return { ...finding, acceptedAs: "offline" };
    const isExposureAccepted = risk === "unprotected" && isAccepted(acceptUnprotected, target, key);
    return isExposureAccepted ? { ...finding, acceptedAs: "unprotected" } : finding;
  });
  return { object: getDisplayName(target), subject: getSubject(target), findings, canBeOmitted };
}

export function isBlocking({ risk, acceptedAs }: ConversionFinding): boolean {
  return (risk === "unprotected" || risk === "offline") && acceptedAs === undefined;
}

/** An error if `finding` is blocking, and otherwise a warning. */
export function toDiagnostic(
  { object, subject, canBeOmitted }: ObjectFindings,
  finding: ConversionFinding,
): Diagnostic {
  const { key, risk, reason, acceptedAs } = finding;
  const { code, effect } = RISKS[acceptedAs ?? risk];
  const message = `${object} ${effect}${acceptedAs ? " (accepted)" : ""}: ${key}: ${reason}.`;
  if (!isBlocking(finding)) return createWarning(code, message, undefined, object);
  const alternative = canBeOmitted ? ", or under acceptOffline to omit the Ingress from HAProxy" : "";
  const setting = risk === "offline" ? "acceptOffline" : `acceptUnprotected${alternative}`;
  return createError(code, message, `Resolve the finding, or list "${subject}": [${key}] under ${setting}.`, object);
}
