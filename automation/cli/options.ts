// Options that several commands share, and parsers for option values.
import { type Command, InvalidArgumentError, Option } from "commander";
import { throwError } from "../../lib/diagnostics.ts";

export const MARKDOWN_OPTION = new Option(
  "--markdown",
  "print a report for a pull request, and progress on standard error",
).conflicts("json");

export const PARALLEL_OPTION = new Option("-p, --parallel <number>", "maximum concurrent stacks")
  .argParser(parsePositiveInteger)
  .default(6);

/** `problem` completes a sentence that starts with `flag`. */
export function throwInvalidFlag(flag: string, problem: string, hint: string): never {
  throwError("cli/invalid-flag", `${flag} ${problem}.`, hint, flag);
}

export function collectValues(value: string, previous: string[] = []): string[] {
  return [...previous, value];
}

/** An empty value, as from an unset variable, would otherwise select the default: the selected stack, or no plan. */
export function parseNonEmpty(value: string): string {
  if (!value.trim()) throw new InvalidArgumentError("The value is empty.");
  return value;
}

/** Collects the values of a repeatable flag, each of which may be a comma-separated list. */
export function collectNames(value: string, previous: string[] = []): string[] {
  return [...new Set([...previous, ...value.split(",").map((name) => parseNonEmpty(name).trim())])];
}

export function parseNamespacedNameFlag(value: string): string {
  if (!/^[a-z\d-]+\/[a-z\d.-]+$/.test(value)) throw new InvalidArgumentError("Expected NAMESPACE/NAME.");
  return value;
}

export function parseIntOrPercent(value: string): string {
  if (!/^\d{1,6}%?$/.test(value)) throw new InvalidArgumentError("Expected an integer, or a percentage such as 10%.");
  return value;
}

export function parsePositiveInteger(value: string): number {
  if (!/^[1-9]\d{0,5}$/.test(value)) throw new InvalidArgumentError("Expected a positive integer.");
  return Number(value);
}

export function addStackOptions(command: Command): Command {
  return command
    .option("-s, --stack <name>", "the stack (default: the selected stack)", (name, previous?: string[]) =>
      collectValues(parseNonEmpty(name), previous),
    )
    .option("-C, --cwd <directory>", "the Pulumi project", ".")
    .option("--config-file <file>", "the stack's config, instead of Pulumi.<stack>.yaml", parseNonEmpty)
    .option("-j, --json", "print the result as JSON, and progress on standard error")
    .option("--non-interactive", "never prompt");
}

export function addWaveOptions(command: Command): Command {
  return command
    .argument("[stacks...]", "names, or patterns such as 'site-*'. Without --wave, the first stack is the canary")
    .option("-C, --cwd <directory>", "the Pulumi project", ".")
    .option("-w, --wave <stacks>", "an earlier wave, as comma-separated names or patterns; repeatable", collectValues)
    .option("--wave-size <number>", "split larger waves", parsePositiveInteger);
}

export function addConnectionOptions(command: Command): Command {
  return command
    .option("--kubeconfig <file>", "default: $KUBECONFIG, ~/.kube/config, then the pod's service account")
    .option("--context <name>", "required if the kubeconfig has several contexts")
    .option("-j, --json", "print the result as JSON");
}
