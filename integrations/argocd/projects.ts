// Reads the AppProjects that apply to an Application: its own, and the global projects that `argocd-cm` adds to it.
import * as z from "zod";
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { APPLICATION, CONFIG_MAP, type DataObject } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, type KubeObject, type ObjectRef } from "../../kubernetes/objects.ts";
import { type LabelSelector, matchesLabelSelector } from "../../kubernetes/selector.ts";
import { parseYaml } from "../../lib/yaml.ts";
import type { Application } from "./application.ts";

export interface SyncWindow {
  kind?: string;
  schedule?: string;
  duration?: string;
  timeZone?: string;
  applications?: string[];
  namespaces?: string[];
  clusters?: string[];
  andOperator?: boolean;
}

interface AppProject extends KubeObject {
  spec?: { syncWindows?: SyncWindow[] };
}

export interface EffectiveProjects {
  /** The Application's own project is first. */
  projects: AppProject[];
  /** The object that cannot be read, because of which `projects` may be incomplete. */
  unreadableRef?: ObjectRef;
}

const APP_PROJECT = { ...APPLICATION, kind: "AppProject" };
const FORBIDDEN = "forbidden";
const YAML_LIMITS = { maxAliases: 100, maxValues: 100_000 };

const globalProjectsSchema = z.array(
  z.object({ projectName: z.string().default(""), labelSelector: z.custom<LabelSelector>().nullish() }),
);

export function getProjectName(app: Application): string {
  return app.spec.project || "default";
}

/** Returns a function that reads each project only once. Global projects are omitted if none can have a sync window. */
export async function createProjectReader(
  cache: ObjectCache,
): Promise<(app: Application) => Promise<EffectiveProjects>> {
  const listed = await cache.list<AppProject>(APP_PROJECT).catch(ignoreForbidden);
  const results = new Map<string, Promise<EffectiveProjects>>();
  return (app) => {
    const name = getProjectName(app);
    const namespace =
      app.status?.controllerNamespace ??
      listed?.find(({ metadata }) => metadata.name === name)?.metadata.namespace ??
      app.metadata.namespace;
    const candidates = listed?.filter(({ metadata }) => metadata.namespace === namespace);
    const ref = { ...APP_PROJECT, namespace, name };
    return results.getOrInsertComputed(getDisplayName(ref), () => readEffectiveProjects(cache, ref, candidates));
  };
}

/** `listed` has the projects in the namespace of `ref`, unless listing them is forbidden. */
async function readEffectiveProjects(
  cache: ObjectCache,
  ref: ObjectRef,
  listed?: AppProject[],
): Promise<EffectiveProjects> {
  const readProject = async (name: string): Promise<AppProject | typeof FORBIDDEN | undefined> =>
    listed ? listed.find(({ metadata }) => metadata.name === name) : readObject<AppProject>(cache, { ...ref, name });
  const project = await readProject(ref.name);
  // Without the list, a missing project can also mean that `ref` has the wrong namespace.
  if (!project || project === FORBIDDEN) return { projects: [], unreadableRef: listed ? undefined : ref };
  const projects = [project];
  if (listed?.every((other) => other === project || !other.spec?.syncWindows?.length)) return { projects };

  const configRef = { ...CONFIG_MAP, namespace: ref.namespace, name: "argocd-cm" };
  const config = await readObject<DataObject>(cache, configRef);
  if (config === FORBIDDEN) return { projects, unreadableRef: configRef };
  for (const { projectName, labelSelector } of await parseGlobalProjects(config)) {
    if (projectName === ref.name || !matchesLabelSelector(labelSelector ?? {}, project.metadata.labels)) continue;
    const globalProject = await readProject(projectName);
    if (globalProject === FORBIDDEN) return { projects, unreadableRef: { ...ref, name: projectName } };
    // Argo CD also ignores the entries after a missing project.
    if (!globalProject) break;
    projects.push(globalProject);
  }
  return { projects };
}

/** Argo CD ignores an invalid setting. */
async function parseGlobalProjects(config: DataObject | undefined): Promise<z.output<typeof globalProjectsSchema>> {
  const text = config?.data?.globalProjects;
  const [document] = text
    ? await parseYaml(text, "globalProjects", { ...YAML_LIMITS, allowDeficientIndentation: true }).catch(() => [])
    : [];
  return globalProjectsSchema.safeParse(document).data ?? [];
}

/** A role may grant `list` in the object's namespace, or only `get` on the object. */
function readObject<T extends KubeObject>(
  cache: ObjectCache,
  ref: ObjectRef,
): Promise<T | typeof FORBIDDEN | undefined> {
  return cache.get<T>(ref).catch((listError: unknown) => {
    ignoreForbidden(listError);
    return cache.poll(getDisplayName(ref), (signal) =>
      cache.client.get<T>(ref, signal).catch((error: unknown) => {
        ignoreForbidden(error);
        return FORBIDDEN;
      }),
    );
  });
}
