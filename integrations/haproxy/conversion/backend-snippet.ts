// Writes the backend snippet of an Ingress: it selects nginx's location again, and runs the location's directives.
//
// Ingresses on one Service share a backend, where their snippets follow each other in any order. A snippet therefore
// acts only on the hosts that it names, and skips the directives that another snippet has just run.
import { memoizeByIdentity } from "../../../lib/memoize.ts";
import { type Directive, HOST_VARIABLE, REQUEST_URI_VARIABLE, URI_VARIABLE } from "./contract.ts";
import {
  buildMarkerServer,
  GUARD_VARIABLE,
  LOADED_VARIABLE,
  SERVER_VARIABLE,
  SOLVER_SERVICE_PREFIX,
} from "./frontend.ts";
import type { Entry, Matcher } from "./route-table.ts";
import { escapeRegex, listRegexFailureConditions, quotePattern, quoteWord } from "./rules/escape.ts";
import { getShortHash } from "./services.ts";

/** The entries that a backend needs for one host, in order. */
export interface Program {
  serverId: string;
  serviceName: string;
  entries: Entry[];
}

/** Contains the ID of the selected directives. */
const ROUTE_VARIABLE = "txn.rb_route";
/** Each contains the same ID, until the directives of its keyword have run. */
const PENDING_VARIABLES: Record<Directive["keyword"], string> = {
  "http-request": "txn.rb_request",
  "http-response": "txn.rb_response",
  "http-after-response": "txn.rb_after",
};
const SELECTED = PENDING_VARIABLES["http-request"];
/** HAProxy reads 64 words of a line. */
const MAX_PATTERNS_PER_LINE = 32;

/** Unprotected routes work without the frontend snippet, on the raw path. */
const DEFAULT_VARIABLE_LINES = [
  `set-var(${SERVER_VARIABLE}) str(@),concat(,txn.host_match)`,
  `set-var(${HOST_VARIABLE}) var(txn.host)`,
  `set-var(${URI_VARIABLE}) var(txn.path)`,
  `set-var(${REQUEST_URI_VARIABLE}) pathq`,
].map((action) => `http-request ${action} unless { var(${LOADED_VARIABLE}) -m found }`);

/** A directive, split where the condition for its routes goes. */
interface Line {
  keyword: Directive["keyword"];
  head: string;
  tail: string;
}

const compileDirectives = memoizeByIdentity((directives: Directive[]): { id: string; lines: Line[] } => {
  const keywords = new Set(directives.map(({ keyword }) => keyword));
  const completions = [...keywords]
    .filter((keyword) => keyword !== "http-request")
    .map((keyword): Directive => ({ keyword, action: `unset-var(${PENDING_VARIABLES[keyword]})` }));
  const lines = [...directives, ...completions].map(({ keyword, action, conditions }) => ({
    keyword,
    head: `${keyword} ${action}`,
    tail: conditions?.length ? ` ${conditions.join(" ")}` : "",
  }));
  return { id: getShortHash(lines.map(({ head, tail }) => head + tail).join("\n")), lines };
});

/** Writes a line that several routes have once. The lines of each route keep their order. */
function formatRoutes(linesById: Map<string, Line[]>): string {
  const merged: { line: Line; ids: string[] }[] = [];
  for (const [id, lines] of linesById) {
    let position = 0;
    for (const line of lines) {
      const isEqual = ({ line: other }: { line: Line }, index: number): boolean =>
        index >= position && other.head === line.head && other.tail === line.tail;
      const index = linesById.size > 1 ? merged.findIndex(isEqual) : -1;
      if (index < 0) merged.splice(position, 0, { line, ids: [id] });
      else merged[index]?.ids.push(id);
      position = index < 0 ? position + 1 : index + 1;
    }
  }
  const rules = merged.map(({ line: { keyword, head, tail }, ids }) => {
    // The response variables may hold the ID of another snippet's route.
    const isForAll = keyword === "http-request" && ids.length === linesById.size;
    const match = isForAll ? "found" : `${ids.length > 1 ? "reg" : "str"} ${ids.join("|")}`;
    return `${head} if { var(${PENDING_VARIABLES[keyword]}) -m ${match} }${tail}`;
  });
  return rules.join("\n");
}

/** The results of `formatRoutes` by the IDs of the routes, for as long as the lines of the first route are in use. */
const getFormatCache = memoizeByIdentity<object, Map<string, string>>(() => new Map());

function buildMatchConditions({ matcher, isFallback }: Entry): string {
  const conditions =
    matcher.kind === "prefix" && matcher.text === "/" ? "" : ` { var(${URI_VARIABLE}) ${formatMatcher(matcher)} }`;
  return isFallback ? `${conditions} { var(${GUARD_VARIABLE}) -m found }` : conditions;
}

function formatMatcher({ kind, text, ignoresCase }: Matcher): string {
  if (kind === "prefix") return `-m beg -- ${quoteWord(text)}`;
  return quotePattern(kind === "exact" ? "str" : "reg", text, ignoresCase);
}

function listServerConditions(serverIds: string[]): string[] {
  const words = [...new Set(serverIds)].map(quoteWord);
  return Array.from({ length: Math.ceil(words.length / MAX_PATTERNS_PER_LINE) }, (_, index) => {
    const patterns = words.slice(index * MAX_PATTERNS_PER_LINE, (index + 1) * MAX_PATTERNS_PER_LINE);
    return `{ var(${SERVER_VARIABLE}) -m str ${patterns.join(" ")} }`;
  });
}

/** Equal for the programs that differ only in their host. */
export const getProgramSignature = memoizeByIdentity(({ serviceName, entries }: Program): string =>
  [serviceName, ...entries.map((entry) => compileDirectives(entry.directives).id + buildMatchConditions(entry))].join(
    "\n",
  ),
);

/** The last assignment wins, so the entries are in reverse. */
function listSelectionLines(programs: [Program, ...Program[]]): string[] {
  const [{ serviceName, entries }] = programs;
  // The rest of a backend's name depends on the controller's version, and on the name of the Service's port.
  const isBackend = `{ be_name ${quotePattern("reg", `_${escapeRegex(serviceName)}_[^_]+$`)} }`;
  return listServerConditions(programs.map(({ serverId }) => serverId)).flatMap((isServer) =>
    entries.toReversed().flatMap((entry) => {
      const { id } = compileDirectives(entry.directives);
      const scope = `${isServer} ${isBackend}`;
      const selection = `http-request set-var(${SELECTED}) str(${id}) if ${scope}${buildMatchConditions(entry)}`;
      // HAProxy reads an error of PCRE as no match, which would select a wider location.
      const { kind, text, ignoresCase = false } = entry.matcher;
      const failure = kind === "regex" && listRegexFailureConditions(`var(${URI_VARIABLE})`, text, ignoresCase);
      return failure ? [`http-request deny deny_status 500 if ${scope} ${failure.join(" ")}`, selection] : selection;
    }),
  );
}

export function buildBackendSnippet(programs: Program[], backendLines: string[], isAlwaysGuarded: boolean): string[] {
  const serverIds = [...new Set(programs.map(({ serverId }) => serverId))];
  const serverConditions = listServerConditions(serverIds);
  const compiled = programs.flatMap(({ entries }) => entries.map(({ directives }) => compileDirectives(directives)));
  const linesById = new Map(compiled.map(({ id, lines }) => [id, lines]));
  const cache = getFormatCache(compiled[0] ?? {});
  const routeText = cache.getOrInsertComputed([...linesById.keys()].join(), () => formatRoutes(linesById));
  const responseVariables = (["http-response", "http-after-response"] as const)
    .filter((keyword) => linesById.values().some((lines) => lines.some((line) => line.keyword === keyword)))
    .map((keyword) => PENDING_VARIABLES[keyword]);
  const groups = Map.groupBy(programs, getProgramSignature).values() as Iterable<[Program, ...Program[]]>;
  const isUnhandled = `{ var(${GUARD_VARIABLE}) -m found } !{ var(${ROUTE_VARIABLE}) -m found } !{ be_name -m sub ${SOLVER_SERVICE_PREFIX} }`;
  return [
    ...serverIds.map(buildMarkerServer),
    ...backendLines,
    ...(isAlwaysGuarded ? [] : DEFAULT_VARIABLE_LINES),
    ...serverConditions.map(
      (isServer) => `http-request deny deny_status 400 if ${isServer} !{ var(${URI_VARIABLE}) -m beg / }`,
    ),
    ...[...groups].flatMap(listSelectionLines),
    `http-request unset-var(${SELECTED}) if { var(${SELECTED}),strcmp(${ROUTE_VARIABLE}) eq 0 }`,
    ...[ROUTE_VARIABLE, ...responseVariables].map((variable) => `http-request set-var(${variable}) var(${SELECTED})`),
    ...serverConditions.map((isServer) => `http-request deny deny_status 503 if ${isServer} ${isUnhandled}`),
    ...(routeText ? [routeText] : []),
    `http-request unset-var(${SELECTED})`,
  ];
}
