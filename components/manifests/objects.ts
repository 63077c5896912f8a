// Reads the objects of a `manifests` entry from its files and its inline config.
import { globSync, statSync } from "node:fs";
import { join } from "node:path";
import { boolYaml11Tag, intYaml11Tag, NOT_RESOLVED } from "js-yaml";
import * as z from "zod";
import { getListItems, readManifestFile } from "../../kubernetes/manifest-file.ts";
import { getDisplayName, type ObjectRef } from "../../kubernetes/objects.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { resolvePath } from "../../lib/process-scope.ts";
import type { ManifestsSettings } from "./schema.ts";

const stringSchema = z.string("expected a string");
const manifestSchema = z.looseObject({
  apiVersion: stringSchema.regex(/^([\w.-]+\/)?v\w+$/, "expected an API version such as v1 or apps/v1"),
  kind: stringSchema.regex(/^[A-Z]\w*$/, "expected a capitalized kind such as ConfigMap"),
  metadata: z.looseObject(
    { name: stringSchema.min(1), namespace: stringSchema.optional() },
    "expected a map with a name",
  ),
});

/** The `revision` in state is a hash of these objects, so their field names and field order must not change. */
export interface DeclaredObject {
  /** The namespace defaults to the entry's for every kind, because only the cluster knows which kinds are namespaced. */
  ref: ObjectRef;
  manifest: z.output<typeof manifestSchema>;
  isInline: boolean;
}

/** As in kubectl, `0644` is octal and `yes` is true, but `22:22` is a string instead of a base-60 number. */
const KUBECTL_TAGS = [
  boolYaml11Tag,
  {
    ...intYaml11Tag,
    resolve: (...args: Parameters<typeof intYaml11Tag.resolve>) =>
      args[0].includes(":") ? NOT_RESOLVED : intYaml11Tag.resolve(...args),
  },
];

export async function readObjects(entry: string, settings: ManifestsSettings): Promise<DeclaredObject[]> {
  const objects = new Map<string, DeclaredObject>();
  const addObject = (value: unknown, location: string, isInline: boolean): void => {
    const items = getListItems(value);
    if (items) return items.forEach((item, index) => addObject(item, `${location}.items.${index}`, isInline));
    const { data: manifest, error } = manifestSchema.safeParse(value);
    if (error) {
      const reasons = error.issues.map(({ path, message }) => `${path.join(".")}: ${message}`);
      throwError("manifest/invalid", `${location}: ${reasons.join("; ")}.`, "Correct the manifest.", location);
    }
    const { apiVersion, kind, metadata } = manifest;
    const ref = { apiVersion, kind, name: metadata.name, namespace: metadata.namespace || settings.namespace };
    const name = getDisplayName(ref);
    if (objects.has(`${apiVersion} ${name}`))
      throwError("manifest/duplicate", `${location} declares ${name} again.`, "Declare each object once.", name);
    objects.set(`${apiVersion} ${name}`, { ref, manifest, isInline });
  };
  for (const path of new Set(settings.files.flatMap((pattern) => expandPattern(entry, pattern)))) {
    const { manifests, isBlank } = await readManifestFile(path, KUBECTL_TAGS);
    // A failed `helm template > file` leaves an empty file, and Pulumi would delete all objects that it declared.
    if (isBlank) throwError("manifest/empty", `${path} is empty.`, "Delete the file, or add a comment to it.", path);
    for (const { manifest, location } of manifests) addObject(manifest, `${path}, ${location}`, false);
  }
  settings.objects.forEach((object, index) => addObject(object, `${entry}.objects.${index}`, true));
  if (objects.size === 0)
    throwError("manifest/empty", `${entry} has no object.`, "To delete all of its objects, remove the entry.", entry);
  return [...objects.values()];
}

function expandPattern(entry: string, pattern: string): string[] {
  const stat = statSync(resolvePath(pattern), { throwIfNoEntry: false });
  if (stat && !stat.isDirectory()) return [pattern];
  const paths = stat
    ? globSync("*.{yaml,yml,json}", { cwd: resolvePath(pattern) }).map((name) => join(pattern, name))
    : globSync(pattern, { cwd: resolvePath() });
  if (paths.length > 0) return paths.toSorted();
  const hint = "Correct the path, which is relative to the Pulumi project.";
  throwError("manifest/no-files", `${entry}.files: ${pattern} matches no file.`, hint, `${entry}.files`);
}
