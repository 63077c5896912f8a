// Most Ingresses of a cluster share a few sets of annotations, so equal locations are converted once.
import { memoizeByIdentity } from "../../../../lib/memoize.ts";
import type { LocationContext, LocationRules } from "../contract.ts";
import type { RuleBuilder } from "./builder.ts";
import { buildLocation, getPathKey } from "./location.ts";

type LocationResult = Pick<RuleBuilder, "findings" | "annotations" | "backendLines" | "generatedObjects"> & {
  rules: LocationRules;
};

/** One cache for each conversion, which its `settings` identify. */
const getResults = memoizeByIdentity<object, Map<string, LocationResult>>(() => new Map());

/** The result must not be mutated. */
export function getLocationResult(context: LocationContext): LocationResult {
  const { nginx, settings, hasSettings, hasCertificate, serverSnippet } = context;
  const key = JSON.stringify([nginx, hasSettings, hasCertificate, serverSnippet, getPathKey(context)]);
  const cached = getResults(settings).get(key);
  if (cached) return cached;

  let isShareable = true;
  const builder = buildLocation({
    ...context,
    get ingress() {
      isShareable = false;
      return context.ingress;
    },
    getObject(kind, name) {
      isShareable = false;
      return context.getObject(kind, name);
    },
  });
  const { findings, annotations, backendLines, generatedObjects } = builder;
  const result = { findings, annotations, backendLines, generatedObjects, rules: builder.build() };
  if (isShareable) getResults(settings).set(key, result);
  return result;
}
