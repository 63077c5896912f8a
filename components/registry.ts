import type { SectionMetadata, StepLoader, StepModules } from "../config/section.ts";
import { throwError } from "../lib/diagnostics.ts";
import { getWorkingDirectory } from "../lib/process-scope.ts";
import type { ClusterComponent } from "../pulumi/cluster.ts";
import type { CustomResourceOptions } from "../pulumi/sdk.ts";
import type { UpstreamResult } from "../pulumi/upstream-packages.ts";
import type { SectionDefinition } from "../reconciler/step.ts";
import { isSourcePatchedBy } from "./restarts/order.ts";

export interface Section extends SectionMetadata {
  /** The name of the component's class, which is part of its stored type token. */
  component: string;
  /** The section is a user's step. */
  isCustom?: boolean;
  /** Locates the custom steps that the entry with `config` uses. Throws a RunbookError if the provider could not import one. */
  getModules?: (config: unknown) => Promise<StepModules | undefined>;
  /** The resources of an upstream provider do all the work, and the section's only step validates the arguments. */
  isUpstreamOnly?: boolean;
  /** Imports the module that declares the resources of upstream providers. They depend on the entry's first step. */
  loadUpstream?(): Promise<{
    declare(
      cluster: ClusterComponent | undefined,
      config: unknown,
      isSecret: boolean,
      options: CustomResourceOptions,
      entry: string,
    ): void | Promise<UpstreamResult>;
  }>;
}

/** All sections except `cluster`. The program, the provider and the generated reference use this table. */
export const SECTIONS: Record<string, Section> = {
  edgeUpgrade: {
    component: "EdgeUpgrade",
    steps: ["cutover", "bootCertificate", "artifacts"],
    isSingleton: true,
    load: () => import("./edge-upgrade/definition.ts"),
  },
  ingressCutovers: {
    component: "HAProxyIngress",
    // `way` is the stored id of the step beforeHelmRelease.
    steps: ["way", "main"],
    load: () => import("./ingress-cutovers/definition.ts"),
    loadUpstream: () => import("./ingress-cutovers/helm-release.ts"),
  },
  webhookRemovals: { component: "WebhookRemoval", load: () => import("./webhook-removals/definition.ts") },
  applications: { component: "HealthyApplications", load: () => import("./applications/definition.ts") },
  patches: { component: "Patch", load: () => import("./patches/definition.ts") },
  applicationPatches: { component: "ApplicationPatch", load: () => import("./application-patches/definition.ts") },
  absent: { component: "Absent", load: () => import("./absent/definition.ts") },
  restarts: { component: "Restart", mustFollow: isSourcePatchedBy, load: () => import("./restarts/definition.ts") },
  procedures: { component: "Procedure", steps: ["anchor", "main"], load: () => import("./procedures/definition.ts") },
  certificates: { component: "CertificateReady", load: () => import("./certificates/definition.ts") },
  gates: { component: "Ready", load: () => import("./gates/definition.ts") },
  managedClusters: {
    component: "ManagedClusters",
    steps: ["anchor", "main"],
    isSingleton: true,
    load: () => import("./managed-clusters/definition.ts"),
  },
  guests: {
    component: "LibvirtGuest",
    steps: ["main", "domains"],
    isStandalone: true,
    load: () => import("./guests/definition.ts"),
  },
  okd: {
    component: "OkdCluster",
    steps: ["main", "install"],
    isSingleton: true,
    isStandalone: true,
    load: () => import("./okd/definition.ts"),
  },
  ironic: {
    component: "Ironic",
    steps: ["main", "install"],
    isSingleton: true,
    load: () => import("./ironic/definition.ts"),
  },
  manifests: {
    component: "Manifests",
    steps: ["check"],
    isUpstreamOnly: true,
    load: () => import("./manifests/definition.ts"),
    loadUpstream: () => import("./manifests/resources.ts"),
  },
  commands: {
    component: "Command",
    steps: ["check"],
    isUpstreamOnly: true,
    isStandaloneEntry: ({ useCluster }) => /^(false|0|no?|off|disabled)$/i.test(String(useCluster)),
    load: () => import("./commands/definition.ts"),
    loadUpstream: () => import("./commands/resources.ts"),
  },
};

export function getSection(name: string): Section {
  const section = SECTIONS[name];
  if (!section) throw new TypeError(`This version of pulumi-runbooks has no section "${name}".`);
  return section;
}

/** The `StepLoader` of built-in and custom steps. */
export async function loadStep(
  id: string,
  modules?: StepModules,
  directory = getWorkingDirectory(),
): ReturnType<StepLoader> {
  const [section = "", key = ""] = id.split(".");
  const { resolveArgs, steps } = modules
    ? await importCustomDefinition(section, modules, directory)
    : (await getSection(section).load()).definition;
  const step = steps[key];
  if (step) return { resolveArgs, step };
  if (!modules) throw new TypeError(`This version of pulumi-runbooks has no step "${id}".`);
  const message = `The stack's state has the step ${id}, but ${modules[section]} no longer defines the step key ${key}.`;
  throwError("step/module-missing", message, "Restore that step. To remove it, first destroy its entries.", id);
}

/** `section` is either one of the custom steps in `modules`, or `procedures`. */
async function importCustomDefinition(
  section: string,
  modules: StepModules,
  directory: string,
): Promise<SectionDefinition> {
  const steps = await (await import("./step-modules/stored.ts")).importStoredSteps(modules, directory);
  return (
    steps.find(({ name }) => name === section) ?? (await import("./procedures/definition.ts")).createDefinition(steps)
  );
}
