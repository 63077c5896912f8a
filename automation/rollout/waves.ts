// Selects the stacks of a rollout, and orders them into waves.
import { existsSync } from "node:fs";
import { SECTIONS } from "../../components/registry.ts";
import { loadStackConfig } from "../../config/load.ts";
import { getShortStackName, type Project, readStackFile } from "../../config/project.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";

export interface WaveFlags {
  cwd: string;
  wave?: string[];
  waveSize?: number;
  /** Set by `runbook preview`, which has no canary and no order. */
  isSingleWave?: boolean;
}

export interface WaveMember {
  stack: string;
  /** The stacks of this rollout whose outputs `stack` reads. */
  dependencies: string[];
  /** `stack` is the first stack on the command line, or one of that stack's dependencies. */
  isCanary?: boolean;
}

/** Each argument is a comma-separated list of patterns. A pattern may have an organization prefix, and `*` wildcards. */
function selectStacks(project: Project, args: string[]): string[] {
  // If an unset shell variable were ignored, the next stack would become the canary.
  if (args.some((arg) => !/[^\s,]/.test(arg)))
    throwError("rollout/no-stack", "A stack argument is empty.", "Name a stack, or remove the argument.");
  const patterns = args.flatMap((arg) => arg.split(",")).map((pattern) => pattern.trim());
  return [...new Set(patterns.filter(Boolean).flatMap((pattern) => expandPattern(project, pattern)))];
}

function expandPattern(project: Project, pattern: string): string[] {
  const glob = getShortStackName(pattern).replace(/^Pulumi\.(.+)\.ya?ml$/, "$1");
  const prefix = pattern.endsWith(glob) ? pattern.slice(0, -glob.length) : "";
  const matcher = new RegExp(`^${glob.split(/\*+/).map(RegExp.escape).join(".*")}$`);
  const stacks = project.stacks.filter((stack) => matcher.test(stack));
  if (stacks.length === 0) {
    const hint = `The project's stacks are: ${formatList(project.stacks, 20) || "none"}.`;
    throwError("rollout/no-stack", `No stack file matches ${pattern}.`, hint, pattern);
  }
  // Pulumi would find no config, and remove every entry of the stack.
  const missingFile = stacks.map((stack) => project.getStackFilePath(stack)).find((path) => !existsSync(path));
  if (missingFile) {
    const hint = "Rename the stack file: Pulumi reads only files with the project file's extension.";
    throwError("rollout/wrong-extension", `${missingFile} does not exist.`, hint, missingFile);
  }
  return stacks.map((stack) => prefix + stack);
}

/** Orders each `--wave`, then the positional `args`. A stack belongs to the first group that matches it. */
export async function planWaves(project: Project, args: string[], flags: WaveFlags): Promise<WaveMember[][]> {
  if (flags.isSingleWave) return [selectStacks(project, args).map((stack) => ({ stack, dependencies: [] }))];
  const groups = [...(flags.wave ?? []).map((wave) => [wave]), args].map((group) => selectStacks(project, group));
  const stacksByShortName = new Map<string, string>();
  for (const stack of groups.flat()) stacksByShortName.getOrInsert(getShortStackName(stack), stack);
  if (stacksByShortName.size === 0)
    throwError("rollout/no-stack", "The command names no stack.", "Name the canary first, as in: staging 'site-*'.");

  const waves: WaveMember[][] = [];
  for (const group of groups) {
    const members: WaveMember[] = [];
    for (const stack of group.filter((stack) => stacksByShortName.get(getShortStackName(stack)) === stack)) {
      const sources = (await listSourceStacks(project, stack)).flatMap((name) => stacksByShortName.get(name) ?? []);
      members.push({ stack, dependencies: [...new Set(sources)].filter((source) => source !== stack) });
    }
    waves.push(...splitIntoWaves(flags.wave ? members : markCanaries(members), waves.flat(), flags.waveSize));
  }
  return waves;
}

/** Marks the first member and its transitive dependencies. */
function markCanaries(members: WaveMember[]): WaveMember[] {
  const canaries = new Set(members.slice(0, 1));
  for (const { dependencies } of canaries)
    for (const member of members) if (dependencies.includes(member.stack)) canaries.add(member);
  return members.map((member) => (canaries.has(member) ? { ...member, isCanary: true } : member));
}

/** Each member follows its dependencies. The canaries come first, each in its own wave. */
function splitIntoWaves(members: WaveMember[], earlierMembers: WaveMember[], waveSize?: number): WaveMember[][] {
  const waves: WaveMember[][] = [];
  const scheduled = new Set(earlierMembers.map(({ stack }) => stack));
  const isPending = (stack: string): boolean => !scheduled.has(stack);
  for (;;) {
    const pending = members.filter(({ stack }) => isPending(stack));
    const [first] = pending;
    if (!first) return waves;
    const ready = pending.filter(({ dependencies }) => !dependencies.some(isPending));
    const wave = pending.some(({ isCanary }) => isCanary)
      ? ready.filter(({ isCanary }) => isCanary).slice(0, 1)
      : ready.slice(0, waveSize);
    if (wave.length === 0) {
      const dependency = first.dependencies.find(isPending);
      const message = `${first.stack} reads the outputs of ${dependency}, which cannot run before it.`;
      throwError("rollout/dependency-order", message, `Put ${dependency} in an earlier wave.`, first.stack);
    }
    waves.push(wave);
    for (const { stack } of wave) scheduled.add(stack);
  }
}

/** The short names of the project's stacks whose outputs `stack` reads. */
async function listSourceStacks(project: Project, stack: string): Promise<string[]> {
  const config = await loadStackConfig(SECTIONS, await readStackFile(project, project.getStackFilePath(stack)));
  return config.references.flatMap(({ reference }) => {
    const [source, sourceProject = project.name] = String(reference.fromStack).split("/").toReversed();
    return source && sourceProject === project.name ? [source] : [];
  });
}
