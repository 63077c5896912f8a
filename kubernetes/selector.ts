// Formats label selectors, and evaluates them in the cases in which the API server cannot.
export interface LabelSelector {
  matchLabels?: Record<string, string>;
  matchExpressions?: { key: string; operator: "In" | "NotIn" | "Exists" | "DoesNotExist"; values?: string[] }[];
}

const REQUIREMENT = /(?:[^,(]|\([^)]*\))+/g;
const REQUIREMENT_PARTS = /^(!?)\s*([\w./-]+)\s*(==?|!=|>|<|in\b|notin\b)?\s*\(?([^)]*)\)?$/;

/** Combines maps of labels and selectors into one selector in kubectl's syntax. */
export function formatSelector(...parts: (Record<string, unknown> | string | undefined)[]): string {
  const requirements = parts.flatMap((part) =>
    typeof part === "object" ? Object.entries(part).map((label) => label.join("=")) : part,
  );
  return requirements.filter(Boolean).join();
}

/** `selector` has kubectl's syntax, and the API server has accepted it. */
export function matchesSelector(selector: string, labels: Record<string, string> = {}): boolean {
  return (selector.match(REQUIREMENT) ?? []).every((requirement) => {
    const [, negation, key = "", operator, operand = ""] = REQUIREMENT_PARTS.exec(requirement.trim()) ?? [];
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    if (!operator) return (value === undefined) === Boolean(negation);
    if (operator === ">") return Number(value) > Number(operand);
    if (operator === "<") return Number(value) < Number(operand);
    const isListed = operand.split(",").some((listed) => listed.trim() === value);
    return ["!=", "notin"].includes(operator) ? !isListed : isListed;
  });
}

export function matchesLabelSelector(
  { matchLabels = {}, matchExpressions = [] }: LabelSelector = {},
  labels: Record<string, string> = {},
): boolean {
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(({ key, operator, values }) => {
      const isMatch = Object.hasOwn(labels, key) && (!values?.length || values.some((value) => value === labels[key]));
      return isMatch === (operator === "In" || operator === "Exists");
    })
  );
}
