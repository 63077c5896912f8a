import { lookUpOutput } from "../config/references.ts";
import { getDiagnostics, throwError } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { formatList } from "../lib/text.ts";
import { RunContext } from "../pulumi/run-context.ts";
import * as pulumi from "../pulumi/sdk.ts";
import type { SecretOutputName, StackOutputs } from "./stack-outputs.ts";

const MAX_SUGGESTED_PATHS = 20;

/** The outputs of another stack, as of its last `up`. A missing output is an error, never `undefined`. */
export class RunbookStack {
  readonly name: string;
  readonly reference: pulumi.StackReference;

  /** `name` is a stack of this project, or `ORGANIZATION/PROJECT/STACK`. */
  constructor(name: string, options?: pulumi.CustomResourceOptions) {
    this.name = RunbookStack.qualifyName(name);
    this.reference = new pulumi.StackReference(this.name, {}, options);
  }

  /** Pulumi Cloud would resolve an unqualified name in the user's default organization instead of this stack's. */
  static qualifyName(name: string): string {
    return name.includes("/") ? name : `${pulumi.getOrganization()}/${pulumi.getProject()}/${name}`;
  }

  /** The outputs of a section, or of an entry as `section.name`. */
  output<Path extends keyof StackOutputs>(path: Path): pulumi.Output<StackOutputs[Path]> {
    return this.#readAsOutput(path) as pulumi.Output<StackOutputs[Path]>;
  }

  secret(name: SecretOutputName): pulumi.Output<string> {
    return pulumi.secret(this.#readAsOutput(name) as pulumi.Output<string>);
  }

  /** Reads any output path as a plain value. Errors name `configPath`, the location of the reference. */
  async read(path: string, configPath?: string): Promise<{ value: unknown; isSecret: boolean }> {
    const outputs = (await pulumi.getKnownValue(this.reference.outputs)) ?? {};
    const secretNames = (await pulumi.getKnownValue(this.reference.secretOutputNames)) ?? Object.keys(outputs);
    const match = lookUpOutput(outputs, path);
    if (match) return { value: match.value, isSecret: secretNames.includes(match.key) };
    const knownPaths = Object.entries(outputs).flatMap(([key, value]) =>
      secretNames.includes(key) ? [key] : listLeafPaths(key, value),
    );
    throwError(
      "config/missing-output",
      `${configPath ?? "This program"} reads ${path} of the stack ${this.name}, which has no such output.`,
      knownPaths.length === 0
        ? "Run up on that stack first."
        : `Use one of: ${formatList(knownPaths, MAX_SUGGESTED_PATHS)}. Pulumi omits secrets that this stack cannot decrypt.`,
      configPath,
    );
  }

  #readAsOutput(path: string): pulumi.Output<unknown> {
    return this.reference.urn.apply(async () => {
      const { value, isSecret } = await this.read(path).catch((error: unknown) => {
        throw pulumi.createRunError(new RunContext().serializeDiagnostics(getDiagnostics(error)));
      });
      return isSecret ? pulumi.secret(value) : value;
    });
  }
}

/** A list counts as one leaf. */
function listLeafPaths(path: string, value: unknown): string[] {
  const fields = Object.entries(isPlainObject(value) ? value : {});
  return fields.length === 0 ? [path] : fields.flatMap(([key, field]) => listLeafPaths(`${path}.${key}`, field));
}
