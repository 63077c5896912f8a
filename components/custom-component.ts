// The components of a hand-written program that use custom steps.
import { formatDiagnostics } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { Program } from "../pulumi/program.ts";
import * as pulumi from "../pulumi/sdk.ts";
import type { StepDefinition } from "../sdk/types.ts";
import { Cluster } from "./cluster.ts";
import { createRegistry } from "./custom-steps.ts";
import { getSection, loadStep, type Section } from "./registry.ts";
import { type ClusterComponentClass, Runbook, type StandaloneComponentClass } from "./runbook.ts";

type ComponentArgs<Step extends StepDefinition> = NonNullable<Step["$types"]>["config"] extends infer Config
  ? { [Key in keyof Config]: pulumi.Input<Config[Key]> }
  : never;

/** The class that `defineComponent` returns. */
export type CustomComponentClass<Step extends StepDefinition, Outputs> = Step["isStandalone"] extends true
  ? StandaloneComponentClass<ComponentArgs<Step>, Outputs>
  : ClusterComponentClass<ComponentArgs<Step>, Outputs>;

/**
 * Returns the component class of a step that `defineStep` has made. Its constructor takes `(name, cluster, args,
 * options)`, or `(name, args, options)` for a step with `isStandalone`.
 *
 * @example
 * ```ts
 * const DnsRecord = defineComponent(dnsRecords);
 * const shop = new DnsRecord("shop", { name: "shop.example.com", address: "10.0.0.1" });
 * ```
 */
export function defineComponent<Step extends StepDefinition, Outputs = Record<string, unknown>>(
  step: Step,
): CustomComponentClass<Step, Outputs> {
  getCustomSection("procedures", [step], "defineComponent");
  class CustomComponent extends Runbook {
    constructor(name: string, ...parameters: unknown[]) {
      const [cluster, args = {}, options = {}] = step.isStandalone ? [undefined, ...parameters] : parameters;
      if (step.isStandalone ? args instanceof Cluster : !(cluster instanceof Cluster)) {
        const expected = step.isStandalone ? "(name, args), without a Cluster" : "(name, cluster, args)";
        throw pulumi.createRunError(`The component ${name} of the step ${step.name} takes ${expected}.`);
      }
      const section = getCustomSection(step.name, [step], "defineComponent");
      super(step.name, name, cluster as Cluster | undefined, registerSecrets(args), options as object, section);
    }
  }
  return CustomComponent as unknown as CustomComponentClass<Step, Outputs>;
}

/** The section `name` of a registry with `steps`. Throws if `steps` is invalid. */
export function getCustomSection(name: string, steps: unknown, optionName: string): Section {
  const { registry, diagnostics } = createRegistry(steps, optionName);
  if (diagnostics.length > 0) throw pulumi.createRunError(formatDiagnostics(diagnostics));
  return registry[name] ?? getSection(name);
}

/** Resolves to `args` when its secrets are registered for redaction, because a user's step may print any argument. */
export async function registerSecrets(args: unknown): Promise<unknown> {
  const { redactor } = Program.getCurrent(loadStep).context;
  const visitInput = async (input: unknown): Promise<void> => {
    const value = await input;
    if (pulumi.isOutput(value)) {
      const knownValue = await pulumi.getKnownValue(value);
      if (await pulumi.isSecret(value)) redactor.add(knownValue);
      else await visitInput(knownValue);
    } else if (Array.isArray(value) || isPlainObject(value)) await Promise.all(Object.values(value).map(visitInput));
  };
  await visitInput(args);
  return args;
}
