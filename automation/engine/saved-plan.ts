// Creates, saves and loads the plan that a user approves. A name or a value can be a secret, so a plan has only HMACs.
import { writeFileSync } from "node:fs";
import * as z from "zod";
import { createError, type Diagnostic, getErrorMessage, throwError } from "../../lib/diagnostics.ts";
import { parseJson } from "../../lib/json.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { formatList } from "../../lib/text.ts";
import { approvedStepSchema, type SavedPlan } from "../../pulumi/protocol.ts";
import { applyHmac, computeDigest, PREVIEW_AGAIN_HINT } from "../../reconciler/approval.ts";
import { createPlanKey, decryptPlanKey, encryptPlanKey } from "./plan-key.ts";
import { type FieldChange, formatResourceChange, type ResourceChange } from "./resource-changes.ts";
import type { OperationResult } from "./result.ts";
import type { StackOptions } from "./workspace.ts";

type KeyedPlan = SavedPlan & { hmacKey: string };

const MAX_FILE_SIZE_MIB = 32;

const planFileSchema = z.discriminatedUnion("format", [
  z.object({
    format: z.literal(1),
    steps: z.record(z.string(), approvedStepSchema.omit({ values: true, config: true })),
    operations: z.array(z.string()).optional(),
  }),
  z.object({
    format: z.literal(2),
    encryptedKey: z.string(),
    steps: z.record(z.string(), approvedStepSchema.required({ values: true })),
    operations: z.array(z.string()),
  }),
]);

export function toSavedPlan({ approvals, resources }: OperationResult): KeyedPlan {
  const { steps = {}, hmacKey = createPlanKey() } = approvals ?? {};
  const operations = resources
    .filter((change) => needsApproval(change, 2))
    .flatMap((change) => [
      getOperationKey(change),
      ...getBoundFields(change).map((field) => getFieldDigest(change, field)),
    ]);
  return { format: 2, steps, operations: operations.map((text) => applyHmac(text, hmacKey)), hmacKey };
}

/** The program keeps its steps within the plan. Only a preview can check the engine's own operations before they run. */
export function findUnapprovedOperations(
  { format, operations, hmacKey }: SavedPlan,
  resources: ResourceChange[],
): Diagnostic[] {
  const approved = new Set(operations);
  const isApproved = (text: string): boolean => approved.has(applyHmac(text, hmacKey));
  return resources
    .filter((change) => needsApproval(change, format))
    .flatMap((change) => {
      const isListed = isApproved(getOperationKey(change));
      const boundFields = isListed && format > 1 ? getBoundFields(change) : [];
      const paths = boundFields.filter((field) => !isApproved(getFieldDigest(change, field))).map(({ path }) => path);
      if (isListed && paths.length === 0) return [];
      const difference = isListed ? ` The plan has another value, or none, for ${formatList(paths)}.` : "";
      const message = `The reviewed plan does not cover: ${formatResourceChange(change)}.${difference}`;
      return createError("plan/not-approved", message, PREVIEW_AGAIN_HINT, change.name);
    });
}

function needsApproval({ isDestructive, isOwn, op }: ResourceChange, format: SavedPlan["format"]): boolean {
  return isDestructive || (format > 1 && !isOwn && op !== "delete");
}

function getBoundFields({ isOwn, fields }: ResourceChange): FieldChange[] {
  return isOwn ? [] : fields;
}

function getOperationKey({ op, urn }: ResourceChange): string {
  return `${op} ${urn}`;
}

function getFieldDigest({ urn }: ResourceChange, { path, after }: FieldChange): string {
  return computeDigest([urn, path, after]);
}

export async function savePlan(path: string, plan: KeyedPlan, stack: StackOptions): Promise<void> {
  const { format, steps, operations, hmacKey } = plan;
  const file = { format, encryptedKey: await encryptPlanKey(hmacKey, stack), steps, operations };
  try {
    writeFileSync(path, `${JSON.stringify(file, null, 2)}\n`);
  } catch (error) {
    const hint = "Pass a writable path to --save-plan.";
    throwError("plan/unwritable", `Could not save the plan: ${getErrorMessage(error)}`, hint, path);
  }
}

export async function loadPlan(path: string, stack: StackOptions): Promise<SavedPlan> {
  const hint = "Create a plan with `runbook preview --save-plan`.";
  const { data } = planFileSchema.safeParse(parseJson(await readTextFile(path, MAX_FILE_SIZE_MIB, "The plan", hint)));
  if (!data) throwError("file/invalid", `${path} is not a saved plan.`, hint, path);
  if (data.format === 1) return data;
  const { encryptedKey, ...plan } = data;
  return { ...plan, hmacKey: await decryptPlanKey(encryptedKey, stack) };
}
