// Registers the steps that a user has made with `defineStep` as sections.
import { getCallSites } from "node:util";
import { listSectionNames, type StepModules } from "../config/section.ts";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { getWorkingDirectory } from "../lib/process-scope.ts";
import { isStepDefinition } from "../sdk/define.ts";
import type { StepDefinition } from "../sdk/types.ts";
import { getSection, type Section, SECTIONS } from "./registry.ts";

/** The keys of a procedure's `steps`, whose modules are too slow to load for this check, and a definition of the schema. */
const RESERVED_NAMES = [
  ...["patch", "delete", "restart", "wait", "job", "exec", "command", "recreate", "migrateStorageVersion"],
  "indirectValue",
];
/** `runbook schema` subscribes to this diagnostics channel, on which `declareStack` publishes its option `sections`. */
export const SECTIONS_CHANNEL = "pulumi-runbooks:sections";
const MAX_CALL_SITES = 50;

export interface CustomRegistry {
  /** The built-in sections, and a section for each valid step. */
  registry: Record<string, Section>;
  diagnostics: Diagnostic[];
}

/** `steps` is the user's unvalidated input, and `optionName` names that input in errors. */
export function createRegistry(steps: unknown, optionName = "sections"): CustomRegistry {
  const { validSteps, diagnostics } = validateSteps(steps, optionName);
  if (validSteps.length === 0) return { registry: SECTIONS, diagnostics };
  const declarationFiles = getCallSites(MAX_CALL_SITES, { sourceMap: false }).map(({ scriptName }) => scriptName);
  const specifiers = new Map<StepDefinition, Promise<string>>();
  const getModules = async (usedSteps: StepDefinition[]): Promise<StepModules | undefined> => {
    const modules: StepModules = {};
    for (const step of usedSteps)
      modules[step.name] = await specifiers.getOrInsertComputed(step, () => getStepSpecifier(step, declarationFiles));
    return usedSteps.length > 0 ? modules : undefined;
  };
  const sections = validSteps.map((step): [string, Section] => [
    step.name,
    {
      component: step.name,
      isCustom: true,
      steps: step.stepKeys,
      isStandalone: step.isStandalone,
      load: () => Promise.resolve({ definition: step }),
      getModules: () => getModules([step]),
    },
  ]);
  let proceduresModule: ReturnType<Section["load"]> | undefined;
  const procedures: Section = {
    ...getSection("procedures"),
    load: () =>
      (proceduresModule ??= import("./procedures/definition.ts").then(({ createDefinition }) => ({
        definition: createDefinition(validSteps),
      }))),
    async getModules(config) {
      const kinds = (await import("./procedures/settings.ts")).listSteps(config).map(({ kind }) => kind);
      return getModules(validSteps.filter(({ name }) => kinds.includes(name)));
    },
  };
  return { registry: { ...SECTIONS, procedures, ...Object.fromEntries(sections) }, diagnostics };
}

/** The specifier from which `loadStep` imports `step`. */
async function getStepSpecifier({ name, sourceFiles }: StepDefinition, declarationFiles: string[]): Promise<string> {
  const [{ locateStep }, { getProjectLayout }] = await Promise.all([
    import("./step-modules/locate.ts"),
    import("./step-modules/project-layout.ts"),
  ]);
  return locateStep(await getProjectLayout(getWorkingDirectory()), { name, sourceFiles, declarationFiles });
}

function validateSteps(
  steps: unknown,
  optionName: string,
): { validSteps: StepDefinition[]; diagnostics: Diagnostic[] } {
  const createInvalidError = (message: string): Diagnostic =>
    createError("step/invalid-option", message, "Import each step from its module, and pass it unchanged.", optionName);
  if (!Array.isArray(steps))
    return { validSteps: [], diagnostics: [createInvalidError(`${optionName} must be an array of steps.`)] };
  const stepsByName = new Map<string, StepDefinition>();
  const diagnostics = steps.flatMap((step: unknown, index) => {
    if (!isStepDefinition(step))
      return createInvalidError(`Step ${index + 1} of ${optionName} is not a result of defineStep.`);
    const { name } = step;
    const hint = "Change the name in defineStep.";
    if ([...listSectionNames(SECTIONS), ...RESERVED_NAMES].includes(name))
      return createError("step/name-conflict", `${name} is the name of a built-in section or step.`, hint, name);
    if (stepsByName.getOrInsert(name, step) === step) return [];
    return createError("step/name-conflict", `${optionName} has two different steps named ${name}.`, hint, name);
  });
  return { validSteps: [...stepsByName.values()], diagnostics };
}
