// Not util.parseEnv: after `A= ` it takes the next line as the value, and it drops the text after a closing quote.
import { parse } from "dotenv";
import { objectNameSchema, parseSection } from "../../config/schema.ts";
import { toSyncSettings } from "../../integrations/argocd/schema.ts";
import { createError, type Diagnostic, RunbookError } from "../../lib/diagnostics.ts";
import { expandHome } from "../../lib/home.ts";
import { getEnvironment } from "../../lib/process-scope.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { edgeUpgradeSchema, type Settings } from "./schema.ts";

const MAX_ENV_FILE_MIB = 1;

/** The config keys that fall back to an environment variable. */
const VARIABLES = {
  targetEnv: { variable: "TARGET_ENV", type: "namespace", isValid: isObjectName },
  clusterFqdn: { variable: "CLUSTER_FQDN", type: "domain name", isValid: isDomainWithPort },
};

/** Takes each of `VARIABLES` from the config, else from the env file, else from `environment`. */
export async function resolveSettings(
  section: string,
  config: unknown,
  environment = getEnvironment(),
): Promise<Settings> {
  const { envFile, targetEnv, clusterFqdn, ...settings } = parseSection(section, edgeUpgradeSchema, config);
  const fileValues = envFile === undefined || (targetEnv && clusterFqdn) ? {} : await readEnvFile(envFile);

  const resolveValue = (key: keyof typeof VARIABLES, configValue: string | undefined): string | Diagnostic => {
    const { variable, type, isValid } = VARIABLES[key];
    const path = `${section}.${key}`;
    const fileValue =
      fileValues[variable] ?? Object.entries(fileValues).findLast(([name]) => name.toUpperCase() === variable)?.[1];
    const source = [
      { location: path, text: configValue },
      { location: `${variable} in ${envFile}`, text: fileValue },
      { location: `${variable} in the environment`, text: environment[variable] },
    ].find(({ text }) => text?.trim());
    if (!source?.text) {
      const message = `${variable} is not set in the config${envFile ? `, ${envFile}` : ""} or the environment.`;
      return createError("config/invalid", message, `Set ${path} or ${section}.envFile.`, path);
    }
    // A fully qualified name may end with a dot.
    const value = source.text
      .trim()
      .toLowerCase()
      .replace(/\.(?=:|$)/, "");
    if (isValid(value)) return value;
    // The message omits the value. After an unclosed quote, the value contains the following lines of the file.
    const reason = /[$`]/.test(value) ? "uses shell syntax, and the file is never executed" : `is not a valid ${type}`;
    return createError("config/invalid", `${source.location} ${reason}.`, `Use a literal value, or set ${path}.`, path);
  };

  const namespace = resolveValue("targetEnv", targetEnv);
  const authority = resolveValue("clusterFqdn", clusterFqdn);
  if (typeof namespace !== "string" || typeof authority !== "string")
    throw new RunbookError(...[namespace, authority].filter((result) => typeof result !== "string"));
  const [domain, port = "443"] = authority.split(":");
  return {
    ...toSyncSettings(settings),
    targetEnv: namespace,
    artifactsDir: settings.artifactsDir && expandHome(settings.artifactsDir),
    bootHost: settings.bootHost ?? `tinkerbell-haproxy.${domain}`,
    bootPort: Number(port),
    isHostDerived: settings.bootHost === undefined,
  };
}

function isObjectName(value: string): boolean {
  return objectNameSchema.safeParse(value).success;
}

function isDomainWithPort(value: string): boolean {
  return isObjectName(value.replace(/:\d+$/, "")) && URL.canParse(`https://x.${value}`);
}

async function readEnvFile(path: string): Promise<Record<string, string>> {
  const hint = "Correct envFile, which is relative to the Pulumi project.";
  return parse(await readTextFile(path, MAX_ENV_FILE_MIB, "The env file", hint));
}
