// Reads the manifests in a directory tree, which also contains charts, kustomizations and unrelated files.
import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import * as z from "zod";
import { createWarning, type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { wrapIoErrors } from "../../lib/io-errors.ts";
import { parseYaml } from "../../lib/yaml.ts";

const MANIFEST_FILE = /\.(ya?ml|jsonl?)$/i;
const TEMPLATE_FILE = /\.(tpl|tmpl|gotmpl|tftpl|template|j2|jinja2?)$/i;
const KUSTOMIZATION_FILE = /^kustomization(\.ya?ml)?$/i;
const IGNORED_DIRECTORY = /^(\.git|\.hg|\.svn|\.terraform|\.venv|node_modules)$/;
/** The syntax of Go templates, Jinja, ytt and envsubst. */
const TEMPLATE_SYNTAX = /\{[{%]|^#@|\$\{/m;
const INGRESS_DOCUMENT = /(^kind|"kind")[ \t]*:\s*["']?ingress(es|list)?\b|^kind: *["']?List\b/im;
const INGRESS_REFERENCE = /\bkind["']?[ \t]*:\s*["']?ingress\b/i;
const AUDITED_DOCUMENT = /(^kind|"kind"): *["']?(ConfigMap|Secret|Service|Deployment|DaemonSet|IngressClass)\b/m;

const patchListSchema = z.array(z.union([z.string(), z.looseObject({ path: z.string().optional() })])).nullish();
const kustomizationSchema = z.looseObject({
  patches: patchListSchema,
  patchesStrategicMerge: patchListSchema,
  patchesJson6902: patchListSchema,
});

interface TreeFile {
  path: string;
  isChartTemplate: boolean;
}

/**
 * Calls `readFile` for each manifest file under `directory`, and returns warnings for the skipped files that may affect
 * an Ingress. An invalid file that declares an Ingress is an error, unless it is a template or a patch.
 */
export async function readManifestDirectory(
  directory: string,
  readFile: (path: string) => Promise<void>,
): Promise<Diagnostic[]> {
  const warnings: Diagnostic[] = [];
  const warn: Warn = (path, reason, hint) =>
    void warnings.push(createWarning("ingress/input-skipped", `${path} ${reason}.`, hint, path));
  await wrapIoErrors("file/unreadable", `read the directory ${directory}`, async () => {
    const files = [...listFiles(directory, new Set([realpathSync(directory)]), warn)];
    const patchPaths = await listPatchPaths(files, warn);
    for (const file of files)
      if (!patchPaths.has(resolve(file.path)) && !KUSTOMIZATION_FILE.test(basename(file.path)))
        await readTreeFile(file, readFile, warn);
  });
  return warnings;
}

type Warn = (path: string, reason: string, hint: string) => void;

/** Follows symbolic links. `visited` has real paths, so that cycles end and each file is listed once. */
function* listFiles(directory: string, visited: Set<string>, warn: Warn, isChartTemplate = false): Generator<TreeFile> {
  const names = readdirSync(directory).toSorted();
  for (const name of names.filter((candidate) => !IGNORED_DIRECTORY.test(candidate))) {
    const path = join(directory, name);
    const realPath = resolveLink(path);
    if (realPath === undefined) {
      warn(path, "is a broken symbolic link", "Correct or delete the link.");
      continue;
    }
    const stats = statSync(realPath);
    const isCandidate = [MANIFEST_FILE, TEMPLATE_FILE, KUSTOMIZATION_FILE].some((pattern) => pattern.test(name));
    if (visited.has(realPath) || !(stats.isDirectory() || (stats.isFile() && isCandidate))) continue;
    visited.add(realPath);
    if (stats.isFile()) yield { path, isChartTemplate };
    else
      yield* listFiles(path, visited, warn, isChartTemplate || (name === "templates" && names.includes("Chart.yaml")));
  }
}

function resolveLink(path: string): string | undefined {
  try {
    return realpathSync.native(path);
  } catch (error) {
    if (["ENOENT", "ELOOP", "ENOTDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  }
}

/** Returns the absolute paths of the files that the kustomizations among `files` use as patches. */
async function listPatchPaths(files: TreeFile[], warn: Warn): Promise<Set<string>> {
  const patchPaths = new Set<string>();
  for (const { path } of files.filter((file) => KUSTOMIZATION_FILE.test(basename(file.path)))) {
    const text = readText(path);
    const [document] = await parseYaml(text, path, { maxAliases: 1000 }).catch((error: unknown) => {
      if (TEMPLATE_SYNTAX.test(text)) return [];
      throw error;
    });
    const { data = {} } = kustomizationSchema.safeParse(document);
    const patches = [data.patches, data.patchesStrategicMerge, data.patchesJson6902].flatMap((list) => list ?? []);
    for (const patch of patches)
      patchPaths.add(resolve(dirname(path), typeof patch === "string" ? patch : (patch.path ?? "")));
    if (
      Object.keys(data).some((key) => !["apiVersion", "kind", "metadata", "resources", "bases", "images"].includes(key))
    )
      warn(path, "changes its resources, and is not applied", "Pass the output of kubectl kustomize instead.");
  }
  return patchPaths;
}

async function readTreeFile(file: TreeFile, readFile: (path: string) => Promise<void>, warn: Warn): Promise<void> {
  const { path } = file;
  const skipTemplate = (text: string): void => {
    const hint = "Render the template, for example with helm template, and pass the output.";
    if (INGRESS_REFERENCE.test(text)) warn(path, "is a template of an Ingress, and was skipped", hint);
  };
  if (file.isChartTemplate || TEMPLATE_FILE.test(path)) return skipTemplate(readText(path));
  try {
    await readFile(path);
  } catch (error) {
    const [diagnostic] = getDiagnostics(error);
    const text = readText(path);
    if (TEMPLATE_SYNTAX.test(text)) return skipTemplate(text);
    if (INGRESS_DOCUMENT.test(text)) throw error;
    if (INGRESS_REFERENCE.test(text) || AUDITED_DOCUMENT.test(text))
      warn(path, `was skipped: ${diagnostic?.message.replace(/\.$/, "")}`, "If the file is a manifest, correct it.");
  }
}

/** Drops the byte order mark and the zero bytes of UTF-16, so that the patterns match a manifest in any encoding. */
function readText(path: string): string {
  return readFileSync(path, "utf8").replace(/[\0\uFEFF\uFFFD]/g, "");
}
