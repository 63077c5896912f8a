// Builds the controller's settings. They do not depend on the routes, so that any later run computes the same ones.
import type { KubeObject } from "../../../kubernetes/objects.ts";
import { SNIPPET_ANNOTATION } from "./converted-ingress.ts";
import { listFrontendLines } from "./frontend.ts";
import { encodeSettings } from "./nginx-settings.ts";
import { HAPROXY_PREFIX, hasNativeProtection } from "./prefixes.ts";
import { getRulesConfig } from "./rules/index.ts";
import { hasBlock, replaceBlock } from "./snippet-block.ts";
import type { Environment } from "./sources.ts";

const FRONTEND_KEY = "frontend-config-snippet";
const GLOBAL_KEY = "global-config-snippet";

export interface ControllerConfig {
  /** The keys to set in the controller's ConfigMap. A snippet includes the lines that the user has there. */
  data: Record<string, string>;
  /** The Lua files that the controller's pod needs, by name. */
  files: Record<string, string>;
}

/** `served` has all Ingresses that HAProxy will serve. Returns no setting if none of them has converted rules. */
export function buildControllerConfig(
  served: KubeObject[],
  existing: Record<string, string>,
  { settings }: Environment,
): ControllerConfig {
  const snippets = served
    .flatMap(({ metadata }) => metadata.annotations?.[HAPROXY_PREFIX + SNIPPET_ANNOTATION] ?? [])
    .filter(hasBlock);
  if (snippets.length === 0) return { data: {}, files: {} };
  const { globalLines, frontendLines, files } = getRulesConfig(
    snippets,
    [existing[GLOBAL_KEY], existing[FRONTEND_KEY]].join("\n"),
  );
  // The controller turns a protection of its ConfigMap into a rule of each Ingress.
  const isProtected = hasNativeProtection(existing);
  const data = {
    ...encodeSettings(settings),
    [FRONTEND_KEY]: replaceBlock(existing[FRONTEND_KEY], [...frontendLines, ...listFrontendLines(isProtected)]),
    ...((globalLines.length > 0 || hasBlock(existing[GLOBAL_KEY])) && {
      [GLOBAL_KEY]: replaceBlock(existing[GLOBAL_KEY], globalLines),
    }),
  };
  return { data, files };
}
