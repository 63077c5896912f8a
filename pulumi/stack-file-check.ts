// A destroy runs no program, and uses the values of `retain` and `protect` that the last up stored. A user who has set
// either key since then expects the entry's objects to survive, so the provider compares the state with the stack file.
import type { Entry } from "../config/entries.ts";
import { loadStackConfig } from "../config/load.ts";
import { loadProject, readStackFile } from "../config/project.ts";
import type { SectionRegistry, SectionValues, StepLoader } from "../config/section.ts";
import { RunbookError, throwError } from "../lib/diagnostics.ts";
import { getEntryName } from "../reconciler/step.ts";
import { GUARD_SUFFIX, isProtected, isStep, type StoredProperties } from "./stored-properties.ts";

/** The stack file of each stack name, read once in a destroy. Undefined if the file is missing or invalid. */
export type StackFileCache = Map<string, Promise<{ path: string; entries: Map<string, Entry> } | undefined>>;

/** The engine deletes no retained resource, so `stored` has `retain: false`. */
export async function assertStackFileAllowsDestroy(
  stored: StoredProperties,
  registry: SectionRegistry,
  loadStep: StepLoader,
  configFile?: string,
  cache: StackFileCache = new Map(),
): Promise<void> {
  const isDestructive = isStep(stored)
    ? (await loadStep(stored.step, stored.modules)).step.undo
    : stored.name.endsWith(GUARD_SUFFIX);
  if (!isDestructive || !stored.stack) return;
  const name = isStep(stored) ? getEntryName(stored.name, stored.step) : stored.name.slice(0, -GUARD_SUFFIX.length);
  const file = await cache.getOrInsertComputed(stored.stack, async (stack) => {
    try {
      const project = await loadProject(".");
      const path = configFile ?? project.getStackFilePath(stack);
      const { sections } = await readStackFile(project, path);
      const { entries } = await loadStackConfig(addCustomSections(registry, sections), { sections });
      return { path, entries: new Map(entries.map((entry) => [entry.name, entry])) };
    } catch (error) {
      // A stack whose files are missing or invalid can still be destroyed.
      if (!(error instanceof RunbookError)) throw error;
    }
  });
  const entry = file?.entries.get(name);
  if (!file || !entry) return;
  const isNewlyProtected = isStep(stored) && isProtected(entry.config) && !isProtected(JSON.parse(stored.args));
  if (!entry.retain && !isNewlyProtected) return;
  const key = entry.retain ? "retain" : "protect";
  const message = `${name} has ${key}: true in ${file.path}, but a destroy uses the value of the last up, which is false.`;
  throwError("entry/not-stored", message, `Run up first, or set ${key}: false in that file.`, name);
}

/** Only the program knows the custom sections, so each unknown name counts as one. Listing entries needs no definition. */
function addCustomSections(registry: SectionRegistry, sections: SectionValues): SectionRegistry {
  const names = Object.keys({ ...sections, ...(Object(sections.defaults) as object) });
  const load = (): Promise<never> => Promise.reject(new TypeError("A destroy loads no section of the stack file."));
  return { ...Object.fromEntries(names.map((name) => [name, { load }])), ...registry };
}
