// Rejects names and label selectors that no object can match.
import * as z from "zod";
import { DNS_LABEL, objectNameSchema } from "../../config/schema.ts";
import { getApiGroup, type Kind } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";

const LABEL_NAME = "[A-Za-z0-9](?:[\\w.-]{0,61}[A-Za-z0-9])?";
const LABEL_KEY = `(?:[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?/)?${LABEL_NAME}`;
const LABEL_VALUE = `(?: *${LABEL_NAME})?`;
const COMPARISON = ` *(?:==?|!=)${LABEL_VALUE}| *[<>] *\\d+| +(?:in|notin) *\\(${LABEL_VALUE}(?: *,${LABEL_VALUE})* *\\)`;
const REQUIREMENT = ` *(?:! *${LABEL_KEY}|${LABEL_KEY}(?:${COMPARISON})?) *`;
const LABEL_PATTERN = new RegExp(`^${LABEL_KEY}=(${LABEL_NAME})?$`);

const EMPTY_SELECTOR_MESSAGE = "expected at least one label, because an empty selector matches everything";

/** The built-in kinds, and OpenShift's, whose names need not be DNS subdomains. */
const FREE_FORM_GROUP_PATTERN = /^(policy|(rbac\.authorization|certificates)\.k8s\.io|.+\.openshift\.io)$/;
const FREE_FORM_KINDS = ["CSIDriver", "Event", "IPAddress", "LeaseCandidate", "APIService"];
const DNS_LABEL_KINDS = ["Namespace", "Service"];

export const namespaceSchema = z
  .string()
  .regex(DNS_LABEL, "expected a namespace: at most 63 lower-case letters, digits and -");

/** The rules for an object name of any kind. */
export const targetNameSchema = z
  .string()
  .regex(/^[^/]+$/, "expected a name without /; set kind and namespace separately")
  .regex(
    /^[^*?[\]{}]*$/,
    "expected an exact name, because wildcards are not expanded; use selector to match several objects",
  )
  .regex(/^(?!\.\.?$|\s)[^%]*(?<!\s)$/, "expected a Kubernetes name, without % and without surrounding spaces");

export const selectorSchema = z
  .string()
  .regex(/\w/, EMPTY_SELECTOR_MESSAGE)
  .refine(
    (text) => new RegExp(`^${REQUIREMENT}(?:,${REQUIREMENT})*$`).test(text.replace(/\s+/g, " ")),
    "expected a label selector such as app=web,tier in (a,b), without wildcards",
  );

export const labelMapSchema = z
  .record(z.string(), z.union([z.string(), z.number(), z.boolean()]).pipe(z.coerce.string()))
  .refine((labels) => Object.keys(labels).length > 0, EMPTY_SELECTOR_MESSAGE)
  .refine(
    (labels) => Object.entries(labels).every(([key, value]) => LABEL_PATTERN.test(`${key}=${value}`)),
    "expected label keys and values of at most 63 letters, digits, -, _ and ., without wildcards",
  );

/** An error if the API server would reject `name` for an object of `kind`. Call it for a name that was not found. */
export function validateName(entryName: string, kind: Kind, name: string): Diagnostic | undefined {
  const group = getApiGroup(kind);
  if (FREE_FORM_GROUP_PATTERN.test(group) || FREE_FORM_KINDS.includes(kind.kind)) return undefined;
  const isDnsLabel = group === "" && DNS_LABEL_KINDS.includes(kind.kind);
  if (isDnsLabel ? DNS_LABEL.test(name) : objectNameSchema.safeParse(name).success) return undefined;
  const rule = isDnsLabel ? "63 lower-case letters, digits and -" : "253 lower-case letters, digits, - and .";
  const hint = `Use at most ${rule}, starting and ending with a letter or a digit.`;
  return createError(
    "target/invalid-name",
    `${entryName}: no ${kind.kind} can have the name "${name}".`,
    hint,
    entryName,
  );
}
