// Reports the conflicts between Ingresses that share a backend or a route in HAProxy.
import { getDisplayName } from "../../../kubernetes/objects.ts";
import { type ConversionFinding, createFinding } from "./findings.ts";
import { hasConvertedRules, type OwnedRoute } from "./migrated.ts";
import { mayIgnoreSnippets, type Placement } from "./placement.ts";
import { listServiceIds } from "./pools.ts";
import type { Source } from "./route-table.ts";
import { checkApproximateRoutes } from "./sources.ts";

/** A backend has one value for each of these, whereas nginx has one for each location. */
const CONNECTION_SETTINGS = ["server-ssl", "server-proto", "server-crt", "server-ca"];

function getConnectionSettings({ source, primary }: Placement): string {
  const annotations = { ...primary.rules.annotations, ...source.context.haproxy };
  return JSON.stringify(CONNECTION_SETTINGS.map((name) => annotations[name]));
}

/** `placements` are in order of precedence. `foreignRoutes` has the routes of unconverted Ingresses by host. */
export function* checkPlacements(
  placements: Placement[],
  foreignRoutes: Map<string, OwnedRoute[]>,
): Generator<[Source, ConversionFinding]> {
  const firstUsers = new Map<string, Placement>();
  const foreignServiceIds = listRouteServiceIds([...foreignRoutes.values()].flat());
  for (const placement of placements) {
    const { source, routes, isStandalone, hosts } = placement;
    const upstreamIds = isStandalone ? [] : new Set(routes.map(({ upstream }) => upstream.id));
    for (const id of upstreamIds) {
      const first = firstUsers.getOrInsert(id, placement);
      if (first === placement || getConnectionSettings(first) === getConnectionSettings(placement)) continue;
      const reason = `${getDisplayName(first.source.context.ingress)} connects to ${id} with another protocol or certificate, and HAProxy has one backend for both; give one of them its own Service`;
      yield [source, createFinding("shared-backend", "offline", reason)];
    }
    for (const finding of checkSharedBackend(placement, foreignServiceIds)) yield [source, finding];
    if (hosts.values().some(({ isApproximate }) => isApproximate) || routes.some(({ isGated }) => isGated))
      for (const finding of checkApproximateRoutes(source)) yield [source, finding];
    if (placement.primary !== source && placement.primary.context.nginx.affinity === "cookie")
      yield [source, createFinding("affinity", "different", "a session does not stay on the canary or on its primary")];
    for (const finding of checkForeignRoutes(placement, foreignRoutes)) yield [source, finding];
  }
}

function* checkSharedBackend(placement: Placement, foreignServiceIds: Set<string>): Generator<ConversionFinding> {
  const { controllerVersion } = placement.source.context;
  const foreignId = placement.isStandalone
    ? undefined
    : listServiceIds(placement).find((id) => foreignServiceIds.has(id));
  if (controllerVersion && mayIgnoreSnippets(controllerVersion) && (foreignId || placement.needsVersion)) {
    const reason = `controller ${controllerVersion} uses only the oldest Ingress's snippet for a Service, and a name with a dot cannot have a standalone backend; rename the Ingress`;
    yield createFinding("shared-backend", "offline", reason);
  } else if (foreignId) {
    const reason = `an Ingress of HAProxy's class uses Service ${foreignId} too, and both get the same backend settings`;
    yield createFinding("shared-backend", "different", reason);
  }
}

export function listRouteServiceIds(routes: OwnedRoute[]): Set<string> {
  return new Set(routes.map(({ ingress, path }) => `${ingress.metadata.namespace}/${path.backend?.service?.name}`));
}

function* checkForeignRoutes(
  { routes, guards, hosts }: Placement,
  foreignRoutes: Map<string, OwnedRoute[]>,
): Generator<ConversionFinding> {
  const trim = (path = ""): string => path.replace(/\/$/, "");
  for (const { table } of hosts) {
    const { host } = table.server;
    const siblings = foreignRoutes.get(host) ?? [];
    const duplicate = siblings.find(({ path }) =>
      routes.some((route) => route.host === host && trim(route.path) === trim(path.path)),
    );
    if (duplicate) {
      const reason = `${getDisplayName(duplicate.ingress)} has HAProxy's class and the same path, and HAProxy may select either`;
      yield createFinding("duplicate-route", guards.has("always") ? "unprotected" : "different", reason);
    }
    const converted = siblings.find(({ ingress }) => hasConvertedRules(ingress));
    if (converted) {
      const reason = `${getDisplayName(converted.ingress)} was converted separately, and nginx combined the Ingresses of ${host || "the default host"}; convert the originals together`;
      yield createFinding("shared-host", "different", reason);
    }
  }
}
