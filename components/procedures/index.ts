import type * as pulumi from "../../pulumi/sdk.ts";
import type { StepDefinition } from "../../sdk/types.ts";
import type { Cluster } from "../cluster.ts";
import { getCustomSection, registerSecrets } from "../custom-component.ts";
import { Runbook } from "../runbook.ts";
import type { ProcedureArgs } from "./args.ts";
import type { ProcedureOutputs } from "./schema.ts";

export type { ProcedureArgs, ProcedureOutputs };

/** An item of `steps` that runs one of `Steps`, such as `{ dnsRecords: { name: "shop.example.com" } }`. */
type CustomStepItem<Steps> = Steps extends StepDefinition<infer Name, infer Config> ? Record<Name, Config> : never;
type BuiltInStepItem = Extract<ProcedureArgs["steps"], unknown[]>[number];

export type CustomProcedureArgs<Steps> = Omit<ProcedureArgs, "steps"> & {
  steps?: pulumi.Input<(BuiltInStepItem | CustomStepItem<Steps>)[] | undefined>;
};

export interface ProcedureOptions<Steps> extends pulumi.ComponentResourceOptions {
  /** Results of `defineStep`, whose names the procedure's `steps` may use. */
  customSteps?: Steps[];
}

/** Runs a sequence of steps under temporary overrides, once for each value of a token. */
export class Procedure<Steps extends StepDefinition = never> extends Runbook<ProcedureOutputs> {
  constructor(
    name: string,
    cluster: Cluster,
    args?: NoInfer<pulumi.Input<CustomProcedureArgs<Steps>>>,
    { customSteps, ...options }: ProcedureOptions<Steps> = {},
  ) {
    const section = getCustomSection("procedures", customSteps ?? [], "customSteps");
    super("procedures", name, cluster, customSteps ? registerSecrets(args ?? {}) : (args ?? {}), options, section);
  }
}
