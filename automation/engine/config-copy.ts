// Pulumi saves the whole stack file when it adds a salt or a data key, which reformats the file and changes scalars such
// as `1.10`. The engine therefore runs on a temporary copy.
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { loadProject, parseSettings, readSettingsFile } from "../../config/project.ts";
import { getErrorMessage, throwError } from "../../lib/diagnostics.ts";
import { getBackendUrl, getEncryptionSettings, getSelectedStack, type StackOptions } from "./workspace.ts";

export interface ConfigCopy {
  path: string;
  originalPath: string;
}

/** Returns `undefined` if Pulumi would not write the stack file, or if the engine will report a missing project or stack. */
export async function copyStackConfig(options: StackOptions, directory: string): Promise<ConfigCopy | undefined> {
  const originalPath = options.configFile ?? (await findWritableStackFile(options).catch(() => undefined));
  if (!originalPath) return undefined;
  const path = join(directory, basename(originalPath));
  try {
    if (existsSync(originalPath)) writeFileSync(path, readFileSync(originalPath));
  } catch (error) {
    const message = `${originalPath} cannot be read: ${getErrorMessage(error)}.`;
    throwError("file/unreadable", message, "Check the file's type and permissions.", originalPath);
  }
  return { path, originalPath };
}

/** Pulumi Cloud needs no salt, and can store a stack's config remotely, which `--config-file` would override. */
async function findWritableStackFile(options: StackOptions): Promise<string | undefined> {
  const path = (await loadProject(options.cwd)).getStackFilePath(options.stack ?? (await getSelectedStack(options)));
  const hasOwnEncryption =
    Object.keys(getEncryptionSettings(await readSettingsFile(path).catch(() => ({})))).length > 0;
  return hasOwnEncryption || !/^https?:/.test(await getBackendUrl(options)) ? path : undefined;
}

/**
 * Appends the salt or data key that the engine has generated to the stack file, so that later runs reuse it. The state has
 * its own copy, so the file stays unchanged if it is read-only, or if an appended line would change its other values.
 */
export async function saveEncryptionSettings({ path, originalPath }: ConfigCopy): Promise<void> {
  try {
    const text = existsSync(originalPath) ? readFileSync(originalPath, "utf8") : "";
    const settings = await parseSettings(text, originalPath);
    if (settings.encryptionsalt || settings.encryptedkey) return;
    const added = Object.entries(getEncryptionSettings(await readSettingsFile(path))).filter(
      ([key]) => !(key in settings),
    );
    if (added.length === 0) return;
    const newline = text.includes("\r\n") ? "\r\n" : "\n";
    const suffix =
      (/[^\n]$/.test(text) ? newline : "") + added.map(([key, value]) => `${key}: ${value}${newline}`).join("");
    const expected = { ...settings, ...Object.fromEntries(added) };
    if (isDeepStrictEqual(await parseSettings(text + suffix, originalPath), expected))
      appendFileSync(originalPath, suffix);
  } catch {
    // The next run generates new settings.
  }
}
