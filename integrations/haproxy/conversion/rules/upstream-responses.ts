// The changes that nginx's proxy makes to the response of an upstream: hidden headers, redirects and cookies.
import { splitList } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import { HOST_VARIABLE } from "../contract.ts";
import { createStatement, type RuleBuilder, selectStatements, type Statement } from "./builder.ts";
import { escapeRegex, quoteWord } from "./escape.ts";
import { checkHeaderName, parseHeaderValue } from "./response-headers.ts";
import { inheritStatements } from "./statements.ts";
import { SCHEME, type Template, toFormat } from "./variables.ts";

const HIDDEN_HEADERS = "^(server|x-pad|x-accel-(expires|redirect|limit-rate|buffering|charset))$";

/** In the replacement of `replace-header`, a backslash starts a group reference. */
export function escapeReplacement(template: Template): Template {
  return template.map((part) =>
    typeof part === "string"
      ? part.replaceAll("\\", "\\\\")
      : { expression: `${part.expression},regsub('\\\\',%5C,g)` },
  );
}

export function buildReplacement(header: string, pattern: string, replacement: Template): string {
  return `replace-header ${header} ${quoteWord(pattern)} ${toFormat(replacement)}`;
}

export function buildReplacementStatements(nginx: Record<string, string>): Statement[] {
  const { "proxy-redirect-from": from = "off", "proxy-redirect-to": to = "off" } = nginx;
  const cookies = ["domain", "path"].map((attribute) => {
    const key = `proxy-cookie-${attribute}`;
    return createStatement(key, `proxy_cookie_${attribute}`, (nginx[key] ?? "off").split(/\s+/));
  });
  const isRedirectReplaced = from !== "off" && from !== "default" && to !== "off";
  return [
    ...cookies,
    ...(isRedirectReplaced ? [createStatement("proxy-redirect-from", "proxy_redirect", [from, to])] : []),
  ];
}

function addReplacement(builder: RuleBuilder, { name, args: [from = "", to] }: Statement): void {
  if (to === undefined && (from === "off" || from === "default")) return;
  if (to === undefined || /^~|[$\0]/.test(from))
    throw new SnippetError("only a literal text and its replacement are converted");
  const replacement = escapeReplacement(parseHeaderValue(builder, to));
  if (name === "proxy_redirect") {
    const origin = to.startsWith("/") ? [{ expression: SCHEME }, "://", { expression: `var(${HOST_VARIABLE})` }] : [];
    const prefix = escapeRegex(from);
    builder.addUpstreamResponseRule(buildReplacement("location", `^${prefix}(.*)`, [...origin, ...replacement, "\\1"]));
    builder.addUpstreamResponseRule(
      buildReplacement("refresh", `^(.*?(?i:url=))${prefix}(.*)`, ["\\1", ...replacement, "\\2"]),
    );
    return;
  }
  const pattern =
    name === "proxy_cookie_path"
      ? `^(.*?; *(?i:path)=)${escapeRegex(from)}(.*)`
      : `(?i)^(.*?; *domain=\\.?)${escapeRegex(from.replace(/^\./, ""))}(;.*)?$`;
  const value =
    name === "proxy_cookie_path" ? replacement : escapeReplacement(parseHeaderValue(builder, to.replace(/^\./, "")));
  builder.addUpstreamResponseRule(buildReplacement("set-cookie", pattern, ["\\1", ...value, "\\2"]));
}

/** `blocks` are the server and the location. */
export function addUpstreamResponseRules(builder: RuleBuilder, blocks: Statement[][]): void {
  builder.addUpstreamResponseRule(`del-header ${quoteWord(HIDDEN_HEADERS)} -m reg`);
  const hiddenByDefault = splitList(builder.context.settings["hide-headers"])
    .filter(Boolean)
    .map((name) => createStatement("hide-headers", "proxy_hide_header", [name]));
  for (const statement of inheritStatements([hiddenByDefault, ...blocks], "proxy_hide_header"))
    builder.attempt(statement, () =>
      builder.addUpstreamResponseRule(`del-header ${checkHeaderName(statement.args[0] ?? "")}`),
    );

  // The template sets these directives in each location, so those of the server have no effect.
  const replacements = selectStatements(
    blocks.at(-1) ?? [],
    "proxy_redirect",
    "proxy_cookie_path",
    "proxy_cookie_domain",
  );
  const seenNames = new Set<string>();
  for (const statement of replacements.filter(({ args }) => args.length === 2 || args[0] !== "off")) {
    builder.attempt(statement, () => {
      if (seenNames.has(statement.name)) throw new SnippetError("only one directive of this name is converted");
      seenNames.add(statement.name);
      addReplacement(builder, statement);
    });
  }
}
