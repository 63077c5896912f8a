// The preconditions of a cutover, and the warnings and notes of its preview.
import { isOperationRetrying, mayDeclareObject } from "../../integrations/argocd/application.ts";
import { getApplicationSetOwner } from "../../integrations/argocd/managers.ts";
import { planStatusRefresh } from "../../integrations/argocd/operations.ts";
import { findDeclaringApplications } from "../../integrations/argocd/tree.ts";
import { getInlineValues } from "../../integrations/haproxy/chart.ts";
import * as controllerSettings from "../../integrations/haproxy/conversion/controller-settings.ts";
import { checkExposure } from "../../integrations/haproxy/conversion/exposure.ts";
import { type ObjectFindings, toDiagnostic } from "../../integrations/haproxy/conversion/findings.ts";
import { getServiceAddresses, isNginxController, usesHostPorts } from "../../integrations/ingress-nginx/controllers.ts";
import { getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic, toWarning } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { createNote, mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import type { CutoverContext } from "./context.ts";
import { createIngressPatch } from "./copies.ts";
import { checkDns } from "./dns.ts";
import { checkHostPorts } from "./host-ports.ts";
import { isNginxRunning } from "./observe.ts";
import { isHelmRelease } from "./schema.ts";

export function checkCutover(context: CutoverContext, history: History): Plan {
  const { settings, routing, dns } = context;
  const servedIngresses = context.convertedIngresses.map(({ ingress }) => ingress);
  const diagnostics = [
    ...settings.fileErrors,
    ...checkControllers(context),
    ...checkServiceConflict(context),
    ...checkUnfinishedRetirement(context),
    ...checkFindings(context),
    ...checkManagedIngresses(context),
    ...(dns && !mayInheritAddresses(context) ? checkDns(servedIngresses, routing, dns, settings) : []),
    ...(context.activeRetirement ? [] : checkHostPorts(context)),
    ...context.installation.errors,
    getServingNote(context),
  ];
  return mergePlans({ diagnostics }, ...checkNginxParents(context, history));
}

function* checkControllers({ settings, routing, record }: CutoverContext): Generator<PlanDiagnostic> {
  const { nginx, haproxy, nginxClasses, ingresses, migrated } = routing;
  const isClassUnused = [nginx.workloads, nginxClasses, ingresses, migrated].every(({ length }) => length === 0);
  const otherControllers = routing.cluster.workloads.filter(isNginxController).map(getDisplayName);
  const hasRetirementStarted = record.value !== undefined;
  if (isClassUnused && !hasRetirementStarted && otherControllers.length > 0) {
    const message = `No object has the class ${settings.nginxClass}, but nginx runs as ${formatList(otherControllers)}.`;
    const hint = "Set nginxClass to the name of nginx's IngressClass.";
    const object = getDisplayName(routing.nginxClassRef);
    yield { ...createError("ingress/class-not-found", message, hint, object), warningIf: "deferred" };
  }
  if (haproxy.workloads.length === 0 && !settings.chartVersion && !settings.haproxyApplication) {
    const message = `No HAProxy controller serves the class ${settings.haproxyClass}.`;
    const hint = "Set chartVersion or haproxyApplication to install HAProxy, or correct haproxyClass.";
    yield { ...createError("ingress/haproxy-not-found", message, hint), warningIf: "deferred" };
  }
  if (haproxy.workloads.length === 0 && isHelmRelease(settings))
    yield createNote("status", "@pulumi/kubernetes installs the chart as a Helm release.");
  const hasOnlyNodePorts = haproxy.services.every(({ spec }) => spec?.type === "NodePort" && !spec.externalIPs?.length);
  const needsProbeAddress = settings.probes.length > 0 && settings.probeAddress === undefined;
  if (needsProbeAddress && haproxy.services.length > 0 && hasOnlyNodePorts) {
    const message = "HAProxy has only node ports, so the probes have no address.";
    yield createError("ingress/no-probe-address", message, "Set probeAddress to the address of a node.");
  }
}

function* checkServiceConflict({ isRetiring, conflictingEndpoint }: CutoverContext): Generator<Diagnostic> {
  const conflictMessage = `nginx and HAProxy both request ${conflictingEndpoint}`;
  if (conflictingEndpoint && isRetiring)
    yield createNote("traffic", `${conflictMessage}: traffic is down until HAProxy replaces nginx`);
  if (conflictingEndpoint && !isRetiring) {
    const hint = "Change HAProxy's Service, or set phase: retire and accept downtime.";
    yield createError("ingress/service-conflict", `${conflictMessage}, so they cannot run in parallel.`, hint);
  }
}

function* checkUnfinishedRetirement({ isRetiring, activeRetirement }: CutoverContext): Generator<Diagnostic> {
  if (activeRetirement && !isRetiring)
    yield createError("ingress/retirement-unfinished", "The retirement of nginx is unfinished.", "Set phase: retire.");
}

function* checkFindings(context: CutoverContext): Generator<Diagnostic> {
  const { settings, routing, haproxySettings } = context;
  const isHAProxyKnown = haproxySettings.services !== undefined || haproxySettings.config !== undefined;
  const controllerSettingResults = new Set(
    controllerSettings.checkControllerSettings(routing, haproxySettings, settings),
  );
  const hasRetirementStarted = context.record.value !== undefined;
  const results = [
    ...context.ingresses.filter(({ isRetired }) => !isRetired),
    ...controllerSettingResults,
    ...(hasRetirementStarted ? [] : controllerSettings.checkControllerExists(routing, settings)),
    // A retirement deletes nginx's Services, after which nginx would appear to be cluster-internal.
    ...(context.activeRetirement ? [] : listExposureFindings(context)),
  ];
  for (const result of results) {
    for (const finding of result.findings) {
      const diagnostic = toDiagnostic(result, finding);
      // A finding about a controller setting is only a warning while HAProxy's unknown settings may resolve it. If its
      // risk is `offline`, it is instead a warning until `phase: retire`, because nginx keeps serving until then.
      const isFindingConfirmed = isHAProxyKnown || controllerSettings.isUnconditionalFinding(finding);
      const isEnforced =
        !controllerSettingResults.has(result) || (finding.risk === "offline" ? context.isRetiring : isFindingConfirmed);
      if (finding.acceptedAs) yield createNote("traffic", diagnostic.message, diagnostic.object);
      else yield isEnforced ? diagnostic : toWarning(diagnostic);
    }
  }
}

function listExposureFindings(context: CutoverContext): ObjectFindings[] {
  const { settings, routing, haproxySettings, requestedSettings } = context;
  if (!context.conflictingEndpoint || haproxySettings.services)
    return checkExposure(routing, haproxySettings, settings);
  const isTypeUnknown = getInlineValues(context.haproxyTree?.root.app).controller?.service?.type === undefined;
  return checkExposure(routing, requestedSettings, settings, isTypeUnknown);
}

function checkManagedIngresses({ settings, isRetiring, convertedIngresses }: CutoverContext): PlanDiagnostic[] {
  return convertedIngresses.flatMap(({ object, ingress, converted, generatedObjects, manager, isRetired }) => {
    if (!manager || isRetired) return [];
    const patchJson = JSON.stringify(createIngressPatch(ingress, converted));
    // The garbage collector deletes the generated objects if the manager recreates the Ingress.
    const addition =
      generatedObjects.length > 0
        ? `deploy ${formatList(generatedObjects.map(getDisplayName))} from the output of runbook ingress audit -o yaml, and `
        : "";
    const patchInstruction = `${addition}apply this merge patch to the Ingress's manifest in ${manager} (null removes a key): ${patchJson}`;
    const note = `${object}: managed by ${manager}. Once DNS points at HAProxy, ${patchInstruction}`;
    if (!isRetiring || settings.keepCopies) return createNote("keep", note, object);
    const message = `${object} still has nginx's class, and is not patched because ${manager} manages it.`;
    const hint = `Set keepCopies: true to keep serving its copy, or ${patchInstruction}`;
    return { ...createError("ingress/externally-managed", message, hint, object), warningIf: "deferred" };
  });
}

/** Whether HAProxy may take over all of nginx's addresses, in which case DNS needs no change. */
function mayInheritAddresses(context: CutoverContext): boolean {
  const { routing, requestedSettings, unsyncedApplication } = context;
  // While Argo CD retries a sync, the status does not show whether HAProxy requests one of nginx's node ports.
  if (unsyncedApplication) return context.hasRemainingResources && isOperationRetrying(unsyncedApplication);
  if (!context.conflictingEndpoint || usesHostPorts(routing.nginx)) return false;
  const specs = requestedSettings.services?.flatMap(({ spec }) => spec ?? []) ?? [];
  const requested = specs.flatMap(({ loadBalancerIP, externalIPs = [] }) => [loadBalancerIP, ...externalIPs]);
  return getServiceAddresses(routing.nginx.services).every((address) => requested.includes(address));
}

/** A parent Application or an ApplicationSet that still declares one of nginx's Applications would recreate it. */
function checkNginxParents(context: CutoverContext, history: History): Partial<Plan>[] {
  const { remaining, applicationIndex, activeRetirement } = context;
  return remaining.apps.map((app) => {
    const object = getDisplayName(app);
    // Once the retirement has started, a failed comparison with Git must not stop it.
    const appsWithComparisonError = [...applicationIndex.applications.values()].filter(
      (other) => !activeRetirement && mayDeclareObject(other, app),
    );
    const candidates = [...findDeclaringApplications(applicationIndex, app), ...appsWithComparisonError];
    const parent = candidates.find((other) => !remaining.apps.includes(other));
    const owner = parent ?? (isTerminating(app) ? undefined : getApplicationSetOwner(app));
    if (!owner) return {};
    const ownerName = getDisplayName(owner);
    const message = `${ownerName} still declares ${object}, and would recreate it.`;
    const hint = `Remove the Application from ${ownerName} without pruning, and run again once Argo CD shows that change.`;
    const declaredError = createError("nginx/still-declared", message, hint, object);
    if (!parent) return { diagnostics: [declaredError] };
    const unverifiedMessage = `${ownerName} may still declare ${object}: Argo CD cannot compare it with Git.`;
    const error = appsWithComparisonError.includes(parent)
      ? createError("check/unverified", unverifiedMessage, "Fix the comparison error, then run again.", object)
      : declaredError;
    const statusRefresh = planStatusRefresh(parent, true, history);
    return { diagnostics: [{ ...error, mayBeStale: true, warningIf: "deferred" }], statusRefresh };
  });
}

/** A `serving` note is printed after the prefix "Traffic: ". */
function getServingNote({ routing, activeRetirement }: CutoverContext): Diagnostic {
  if (isNginxRunning(routing) && !activeRetirement) return createNote("serving", "nginx is still serving");
  if (routing.haproxy.services.length > 0) return createNote("serving", "nginx is retired, and HAProxy has a Service");
  return createNote("serving", "may be down: nginx is retired, and HAProxy has no Service");
}
