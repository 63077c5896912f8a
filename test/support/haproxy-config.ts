// Reduces a configuration directory to the parts that the renderer and the real controller must agree on.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const IGNORED_SECTIONS = /^(peers|resolvers sandbox|frontend (healthz|stats)|backend haproxy-controller_)/;
/** Process management, logging, and values that the controller fixes and that no response depends on. */
const IGNORED_LINES =
  /^(#|daemon|master-worker|pidfile|stats |limited-quic|localpeer|httpclient.resolvers.id sandbox|maxconn|log |log-format|option dontlognull|ssl-default-bind-ciphers|dynamic-cookie-key|server .* disabled$)/;
const RULE_ID = /\{ var\(txn\.\w+_match\) -m dom (\w{32}) \}/;

export function summarizeConfig(directory) {
  const readFile = (path) => readFileSync(join(directory, path), "utf8");
  const sections = parseSections(readFile("haproxy.cfg").replaceAll(`${directory}/`, ""));
  const frontends = Object.entries(sections).filter(([heading]) => heading.startsWith("frontend"));
  /** Rule ids differ, so each frontend is reduced to the lines that apply to a route with `ids`. */
  const selectLines = (ids) =>
    frontends.map(([heading, lines]) => [
      heading,
      ...lines.filter((line) => !RULE_ID.test(line) || ids.includes(RULE_ID.exec(line)[1])).map(removeRuleId),
    ]);
  const rows = readdirSync(join(directory, "maps")).flatMap((name) =>
    readFile(`maps/${name}`)
      .split("\n")
      .filter(Boolean)
      .map((row) => [name, ...row.split("\t\t\t")]),
  );
  const describeRow = ([name, key, value = ""]) => {
    const [backend, ...ids] = /^(path|sni)/.test(name) ? value.split(".") : [value];
    return [`${removeDigest(name)} ${key} ${backend}`, ids.length > 0 && selectLines(ids).toSorted()];
  };
  return {
    sections: { ...sections, ...Object.fromEntries(selectLines([]).map(([heading, ...lines]) => [heading, lines])) },
    rows: Object.fromEntries(rows.map(describeRow)),
    certificates: readdirSync(directory, { recursive: true })
      .filter((path) => path.startsWith("certs/frontend/"))
      .toSorted(),
  };
}

function removeDigest(text) {
  return text.replace(/-\w{32}\.map/, ".map");
}

function removeRuleId(line) {
  return line.replace(RULE_ID, "ROUTE");
}

/** The order matters only for rules and snippets, so the other lines are sorted. */
function parseSections(config) {
  const sections = config
    .split(/^(?=[a-z])/m)
    .map((text) => text.split("\n").map((line) => line.trim()))
    .filter(([heading]) => /^[a-z]/.test(heading) && !IGNORED_SECTIONS.test(heading))
    .map(([heading, ...lines]) => {
      const normalized = lines.filter((line) => line && !IGNORED_LINES.test(line)).map(normalizeLine);
      const isOrdered = (line) => /^(http-|tcp-|use_backend)/.test(line);
      return [heading, [...normalized.filter((line) => !isOrdered(line)).toSorted(), ...normalized.filter(isOrdered)]];
    });
  return Object.fromEntries(sections);
}

function normalizeLine(line) {
  const text = removeDigest(line)
    .replaceAll(/ +/g, " ")
    .replace(/^server \S+ (.*?)( enabled)?( init-addr \S+)?$/, "server $1")
    .replace(/^((?:bind|server)) 127\.0\.0\.1:\d+( name v4)?/, "$1")
    .replace(/ size (\d+)k /, (_, count) => ` size ${count * 1024} `);
  return /^(bind|default-server|group)/.test(text) ? text.split(/[ ,]/).toSorted().join(" ") : text;
}
