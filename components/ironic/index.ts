import { defineClusterComponent } from "../runbook.ts";
import type { IronicArgs } from "./args.ts";
import type { IronicOutputs } from "./outputs.ts";

export type { IronicArgs, IronicOutputs };

/** Deploys Ironic through ironic-operator, with its Routes, Certificates and application credentials. */
export class Ironic extends defineClusterComponent<IronicArgs, IronicOutputs>("ironic") {}
