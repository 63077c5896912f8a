// Converts Ingresses from nginx to HAProxy, and reports the behaviour that each Ingress loses.
import type { Ingress } from "../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import type { IngressController } from "../../ingress-nginx/controllers.ts";
import { getInstalledVersion, resolveControllerVersion } from "../controller.ts";
import { buildControllerConfig, type ControllerConfig } from "./controller-config.ts";
import { buildClosedIngress, buildConvertedIngress, type ConvertedIngress } from "./converted-ingress.ts";
import {
  type AcceptedRisks,
  applyAcceptedRisks,
  type ConversionFinding,
  isBlocking,
  type ObjectFindings,
} from "./findings.ts";
import {
  checkEarlierConversion,
  checkFallThrough,
  checkMigratedIngress,
  enabledRegex,
  hasConvertedRules,
  type OwnedRoute,
  restoreOriginal,
} from "./migrated.ts";
import { resolveNginxSettings } from "./nginx-settings.ts";
import { type Placement, placeRouteTables } from "./placement.ts";
import { listIneffectiveAnnotations } from "./prefixes.ts";
import { buildRouteTable, type Source } from "./route-table.ts";
import { buildServers, listHosts, listRoutes, sortByPrecedence } from "./servers.ts";
import { GENERATED_LABEL } from "./services.ts";
import { checkPlacements, listRouteServiceIds } from "./shared-backends.ts";
import { checkServer, checkSource, createSource, type Environment } from "./sources.ts";
import { checkStaleConversion, listUserListNames } from "./stale-conversion.ts";
import {
  checkPassthrough,
  checkWithoutSnippets,
  convertWithoutSnippets,
  isPassthrough,
  supportsSnippets,
} from "./without-snippets.ts";

export type { ControllerConfig };
export { ORIGINAL_ANNOTATION } from "./migrated.ts";

export interface ConversionInput extends Pick<Environment, "getObject"> {
  /** The Ingresses that nginx serves. */
  ingresses: Ingress[];
  /** The Ingresses that already have HAProxy's class, except for copies. */
  migrated: Ingress[];
  /** The UIDs of the Ingresses that have a copy. */
  copiedUids?: Set<string>;
  /** The input may lack objects that the cluster has. */
  isPartial?: boolean;
  nginx?: IngressController;
  nginxClassRef?: { name: string };
  haproxy?: IngressController;
}

export interface IngressConversion extends ObjectFindings {
  ingress: Ingress;
  /** Undefined if `ingress` is omitted from HAProxy, or is already migrated. Denies every request if it has errors. */
  converted?: Ingress;
  /** The Services, Secrets and further Ingresses that `converted` needs. Several results may have the same object. */
  generatedObjects: KubeObject[];
  /** Remarks that are no difference, such as an annotation that had no effect. */
  notes?: string[];
}

export interface Conversion {
  /** A result for each of `input.ingresses`, and for each of `input.migrated` that has findings. */
  ingresses: IngressConversion[];
  controllerConfig: ControllerConfig;
}

export interface ConversionOptions extends AcceptedRisks {
  haproxyClass: string;
  /** The version of the haproxytech controller, such as `3.0.1`. By default, the installed version. */
  controllerVersion?: string;
  /** The data of the controller's ConfigMap. By default, that of the installed controller. */
  haproxyConfig?: Record<string, string>;
}

type RoutesByHost = Map<string, OwnedRoute[]>;
/** An accepted `offline` finding with one of these keys affects only a part of the Ingress. */
const PARTIAL_KEY = /^(server-alias|auth-)/;

export function convertIngresses(input: ConversionInput, options: ConversionOptions): Conversion {
  const installedConfig = input.haproxy?.configMaps.configmap?.data ?? {};
  const migrated = input.migrated.filter(({ metadata }) => !metadata.labels?.[GENERATED_LABEL]);
  const originals = new Map(migrated.map((ingress) => [ingress, restoreOriginal(ingress)]));
  const foreign = migrated.filter((ingress) => !originals.get(ingress));
  const nativeRoutes = groupRoutes(foreign.filter((ingress) => !hasConvertedRules(ingress)));
  const environment: Environment = {
    settings: resolveNginxSettings(input.nginx, installedConfig, input.nginxClassRef?.name),
    haproxyClass: options.haproxyClass,
    controllerVersion: resolveControllerVersion(options.controllerVersion) ?? getInstalledVersion(input.haproxy),
    nativeServiceIds: listRouteServiceIds([...nativeRoutes.values()].flat()),
    getObject: input.getObject,
  };
  const sources = input.ingresses.map((ingress) => createSource(ingress, environment));
  const restored =
    sources.length > 0
      ? [...originals.values()].flatMap((ingress) => (ingress ? createSource(ingress, environment) : []))
      : [];
  const results = convertSources(sources, restored, foreign, environment, options);

  const foreignRoutes = groupRoutes(foreign);
  const userListNames = input.isPartial ? undefined : listUserListNames(input.migrated);
  const migratedResults = migrated.map((ingress): IngressConversion => {
    const hasCopy = input.copiedUids?.has(ingress.metadata.uid) ?? false;
    const findings = [
      ...checkMigratedIngress(ingress, hasCopy),
      ...checkEarlierConversion(ingress, foreignRoutes),
      ...checkStaleConversion(ingress, environment, userListNames),
    ];
    return { ...applyAcceptedRisks(ingress, findings, options), ingress, generatedObjects: [] };
  });
  const served = [
    ...results.flatMap(({ converted, generatedObjects }) => [...generatedObjects, ...(converted ? [converted] : [])]),
    ...input.migrated,
  ];
  return {
    ingresses: [...results, ...migratedResults.filter(({ findings }) => findings.length > 0)],
    controllerConfig: buildControllerConfig(served, options.haproxyConfig ?? installedConfig, environment),
  };
}

function groupRoutes(ingresses: Ingress[]): RoutesByHost {
  const routes = ingresses.flatMap((ingress) => listRoutes(ingress).map((route) => ({ ...route, ingress })));
  return Map.groupBy(routes, ({ host }) => host);
}

/** `restored` are the originals of converted Ingresses. They have no result, but take part in the routing. */
function convertSources(
  sources: Source[],
  restored: Source[],
  foreign: Ingress[],
  { controllerVersion }: Environment,
  acceptedRisks: AcceptedRisks,
): IngressConversion[] {
  const findings = new Map(sources.map((source) => [source, [...checkSource(source), ...checkPassthrough(source)]]));
  const addFindings = (pairs: Iterable<[Source, ConversionFinding]>): void => {
    for (const [source, finding] of pairs) {
      const list = findings.get(source);
      if (!list?.some(({ key, reason }) => key === finding.key && reason === finding.reason)) list?.push(finding);
    }
  };
  const evaluate = (source: Source): ObjectFindings =>
    applyAcceptedRisks(source.context.ingress, findings.get(source) ?? [], acceptedRisks, true);

  const hasSnippets = supportsSnippets(controllerVersion);
  const ordered = sortByPrecedence([...sources, ...restored]).filter((source) => !isPassthrough(source));
  const regexHosts = new Set(foreign.filter(enabledRegex).flatMap(listHosts));
  const servers = buildServers(ordered).map((server) =>
    regexHosts.has(server.host) ? { ...server, isRegex: true } : server,
  );
  for (const server of servers) addFindings(hasSnippets ? checkServer(server) : checkWithoutSnippets(server));
  for (const source of sources) {
    const result = evaluate(source).findings;
    source.isServed = !result.some(isBlocking) && !isOmitted(result);
  }

  const passthrough = sources.filter((source) => source.isServed && isPassthrough(source));
  const foreignRoutes = groupRoutes([...foreign, ...passthrough.map(({ context }) => context.ingress)]);
  const tables = hasSnippets
    ? servers.map((server) => buildRouteTable(server, foreignRoutes.get(server.host) ?? []))
    : [];
  const placed = ordered.filter(({ isServed }) => isServed && hasSnippets);
  const placements = placeRouteTables(placed, tables, listRouteServiceIds([...foreignRoutes.values()].flat()));
  addFindings(checkPlacements([...placements.values()], foreignRoutes));

  const servedRoutes = groupRoutes(sources.filter(({ isServed }) => isServed).map(({ context }) => context.ingress));
  const listWiderRoutes = (host: string): OwnedRoute[] => {
    // A converted Ingress of the same host denies the paths of an omitted one.
    const otherHosts = [host.replace(/^[^.]+/, "*"), ""].filter((other) => other !== host);
    const hosts = hasSnippets ? otherHosts : [host, ...otherHosts];
    return [
      ...[host, ...otherHosts].map((name) => foreignRoutes.get(name)),
      ...hosts.map((name) => servedRoutes.get(name)),
    ].flatMap((routes) => routes ?? []);
  };
  return sources.map((source) => {
    const { ingress } = source.context;
    const placement = placements.get(source);
    let output: Partial<ConvertedIngress> = {};
    if (source.isServed) output = placement ? buildConvertedIngress(placement) : convertWithoutSnippets(source);
    findings.get(source)?.push(...(output.findings ?? []));
    const result = {
      ...evaluate(source),
      ingress,
      notes: listNotes(source, placement),
    };
    if (!isOmitted(result.findings))
      return {
        ...result,
        converted: output.converted ?? buildClosedIngress(source),
        generatedObjects: output.generatedObjects ?? [],
      };
    // An omitted Ingress cannot be served unprotected, so omitting it accepts all of its findings.
    const accepted = result.findings
      .filter(({ risk }) => risk === "unprotected" || risk === "offline")
      .map((finding): ConversionFinding => ({ ...finding, acceptedAs: "offline" }));
    const fallThrough = applyAcceptedRisks(ingress, checkFallThrough(ingress, listWiderRoutes), acceptedRisks).findings;
    return { ...result, findings: [...accepted, ...fallThrough], generatedObjects: [] };
  });
}

function listNotes({ context, rules }: Source, placement: Placement | undefined): string[] {
  const { ingress, controllerVersion } = context;
  const notes = [...rules.notes, ...listIneffectiveAnnotations(ingress, controllerVersion)];
  if (placement?.routes.length === 0)
    notes.push(
      "The Ingress has no route, as in nginx: an older Ingress has its paths, or it is a canary without a primary.",
    );
  if (placement?.needsVersion && !controllerVersion)
    notes.push(
      "Many Ingresses share the Service. Controller 3.2.13 and later needs other output: pass --controller-version.",
    );
  return notes;
}

function isOmitted(findings: ConversionFinding[]): boolean {
  return findings.some(
    ({ key, risk, acceptedAs }) => acceptedAs === "offline" && (risk === "unprotected" || !PARTIAL_KEY.test(key)),
  );
}
