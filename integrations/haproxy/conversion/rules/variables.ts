// Converts text with nginx's variables to HAProxy's samples and log-format strings.
import { isTrue } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import { HOST_VARIABLE, type LocationContext, REQUEST_URI_VARIABLE, URI_VARIABLE } from "../contract.ts";
import type { RuleBuilder } from "./builder.ts";
import { escapeArgument, escapeFormat, quoteWord } from "./escape.ts";

/** A sample expression that always has a value, in requests and in responses. */
export interface Sample {
  expression: string;
  isNeverEmpty?: boolean;
}
/** Literal text and samples. */
export type Template = (string | Sample)[];
/** Resolves the variables that only one directive has, such as the captures of its regular expression. */
export type Resolver = (name: string) => Sample | undefined;

export const SCHEME = "ssl_fc,iif(https,http)";
/** The ports of nginx's pod. HAProxy's pod listens on others. */
const SERVER_PORT = "ssl_fc,iif(443,80)";

/** Percent-encodes like nginx does for a path. Escapes that must stay are doubled, so that `url_dec` keeps them. */
export const ENCODE_PATH = `url_enc,regsub("%(?!2[146-9A-CF]|3[ABD]|40|5[BD])",%25,g),url_dec`;
export const ENCODE_QUERY_VALUE = `url_enc,regsub("%(?!2[147-9ACF]|3[AD]|40|5[BD])",%25,g),url_dec`;

const STABLE_VARIABLES: Record<string, string> = {
  scheme: SCHEME,
  server_port: SERVER_PORT,
  remote_addr: "src",
  binary_remote_addr: "src",
  remote_port: "src_port",
  realip_remote_addr: "fc_src",
  host: `var(${HOST_VARIABLE})`,
  request_uri: `var(${REQUEST_URI_VARIABLE})`,
};

/** Log-format strings. A variable stores each before the request changes, and keeps it for the response. */
const CAPTURED_VARIABLES: Record<string, string> = {
  uri: `%[var(${URI_VARIABLE})]`,
  args: "%[query]",
  https: "%[ssl_fc,iif(on,)]",
  request_method: "%[method]",
  request_id: "%[uuid,regsub(-,,g)]",
  server_protocol: "HTTP/%[req.ver]",
  ssl_protocol: "%[ssl_fc_protocol]",
  ssl_cipher: "%[ssl_fc_cipher]",
  ssl_server_name: "%[ssl_fc_sni]",
  remote_user: "%[http_auth_user]",
  msec: '%[date(0,ms),regsub("(...)$",.\\1)]',
  pass_access_scheme: `%[${SCHEME}]`,
  pass_port: `%[${SERVER_PORT}]`,
  best_http_host: "%[req.fhdr(host)]",
  escaped_request_uri: `%[var(${REQUEST_URI_VARIABLE}),url_enc]`,
};
const NEVER_EMPTY = /^(uri|request_(method|id)|server_protocol|msec|pass_(access_scheme|port)|escaped_request_uri)$/;
const ALIASES: Record<string, string> = {
  document_uri: "uri",
  query_string: "args",
  content_type: "http_content_type",
  content_length: "http_content_length",
  pass_server_port: "pass_port",
};
/** The variables of nginx and ingress-nginx whose assignment has an effect beyond their value. */
const RESERVED_VARIABLE =
  /^(args|limit_rate|proxy_\w+|pass_\w+|best_http_host|(force_(no_)?)?ssl_redirect|preserve_trailing_slash|use_port_in_redirects|auth_(cookie|path|response_headers)|authheader\d+|target|(arg|cookie|upstream|sent)_\w+|namespace|ingress_name|service_(name|port)|location_path)$/;

export function getVariableName(name: string): string {
  return `txn.rb_var_${name}`;
}

/** Returns the name of the HAProxy variable for `$name` on the left of an assignment. */
export function declareAssignment(builder: RuleBuilder, argument: string): string {
  const name = /^\$(\w+)$/.exec(argument)?.[1]?.toLowerCase();
  if (!name || RESERVED_VARIABLE.test(name) || !isAssignable(name))
    throw new SnippetError("the variable belongs to nginx or to its controller");
  resolveVariable(builder, name);
  return getVariableName(name);
}

function isAssignable(name: string): boolean {
  return (
    !/^\d/.test(name) && ![STABLE_VARIABLES, CAPTURED_VARIABLES, ALIASES].some((table) => Object.hasOwn(table, name))
  );
}

/** The converter that replaces its input with the group `index` of `pattern`, or with "" if the group is unset. */
export function buildGroupExtractor(pattern: string, index: number): string {
  return `regsub(${escapeArgument(`\\A(?s:.*?)(?:${pattern})(?s:.*)`)},\\${index})`;
}

/** The converter that selects the value of `name` from a list of `name=value` pairs. */
export function buildPairExtractor(name: string, separator: "&" | ";"): string {
  const space = separator === ";" ? " *" : "";
  const pair = `(?:.*?${separator}${space})??${name}=([^${separator}]*)`;
  return `regsub(${escapeArgument(`(?is)\\A(?:${pair})?.*`)},\\1)`;
}

/** The paths of the Ingress that nginx serves with the location of `context`. */
export function findIngressPaths({ ingress, path }: LocationContext): { path: string; name: string; port: string }[] {
  return (ingress.spec?.rules ?? [])
    .flatMap(({ http }) => http?.paths ?? [])
    .filter((candidate) => [path, path.replace(/\/$/, "")].includes(candidate.path ?? "/"))
    .map(({ path = "/", backend }) => {
      const { name = "", port = {} } = (backend?.service ?? {}) as { name?: string; port?: object };
      return { path, name, port: String(Object.values(port).find(Boolean) ?? "") };
    });
}

function resolveConstant({ context }: RuleBuilder, name: string): string | undefined {
  if (name === "proxy_protocol_addr" && !isTrue(context.settings["use-proxy-protocol"])) return "";
  if (name === "literal_dollar") return "$";
  if (name === "namespace") return context.ingress.metadata.namespace ?? "default";
  if (name === "ingress_name") return context.ingress.metadata.name;
  const field = ({ service_name: "name", service_port: "port", location_path: "path" } as const)[name];
  if (typeof field !== "string") return undefined;
  const [value = "", ...otherValues] = new Set(findIngressPaths(context).map((path) => path[field]));
  if (otherValues.length > 0) throw new SnippetError(`$${name} differs between hosts; use one Ingress for each host`);
  return value;
}

/** Then `$server_name` equals `$host`. */
function hasOnlyExactHosts({ ingress, nginx }: LocationContext): boolean {
  return !nginx["server-alias"] && (ingress.spec?.rules?.every(({ host = "*" }) => !host.startsWith("*")) ?? false);
}

function resolveDerived(builder: RuleBuilder, name: string): Sample | undefined {
  const derive = (source: string, converter: string): Sample => ({
    expression: `${toExpression([resolveVariable(builder, source)])},${converter}`,
  });
  if (name === "server_name" && hasOnlyExactHosts(builder.context))
    return { expression: `var(${HOST_VARIABLE})`, isNeverEmpty: true };
  if (name === "proxy_protocol_addr") return { expression: "fc_src", isNeverEmpty: true };
  if (name === "is_args") return derive("args", "regsub(.+,?)");
  if (name === "connection_upgrade") return derive("http_upgrade", "regsub(.+,upgrade)");
  if (name.startsWith("arg_")) return derive("args", buildPairExtractor(name.slice(4), "&"));
  if (name.startsWith("cookie_")) return derive("http_cookie", buildPairExtractor(name.slice(7), ";"));
  const appendAddress = (address: string): Sample => {
    const prefix = derive("http_x_forwarded_for", 'regsub("(.+)","\\1, ")');
    const format = toFormat([prefix, { expression: address }]);
    return { expression: builder.declare(getVariableName(name), format), isNeverEmpty: true };
  };
  if (name === "proxy_add_x_forwarded_for") return appendAddress("src");
  if (name === "full_x_forwarded_for") return appendAddress("fc_src");
  if (name !== "req_id") return undefined;
  const clientId = resolveVariable(builder, "http_x_request_id");
  if (!isTrue(builder.context.settings["generate-request-id"] ?? "true"))
    return { expression: toExpression([clientId]) };
  // The first of two lines is the client's ID, unless that is empty.
  const ids = toFormat([clientId, "\n", resolveVariable(builder, "request_id")]);
  return { expression: `${builder.declare(getVariableName(name), ids)},word(1,"\\n")`, isNeverEmpty: true };
}

export function resolveVariable(builder: RuleBuilder, writtenName: string): string | Sample {
  const lowerName = writtenName.toLowerCase();
  const name = (Object.hasOwn(ALIASES, lowerName) && ALIASES[lowerName]) || lowerName;
  const capture = (format = ""): Sample => ({
    expression: builder.declare(getVariableName(name), quoteWord(format)),
    isNeverEmpty: NEVER_EMPTY.test(name),
  });
  if (Object.hasOwn(STABLE_VARIABLES, name)) return { expression: STABLE_VARIABLES[name] ?? "", isNeverEmpty: true };
  if (Object.hasOwn(CAPTURED_VARIABLES, name)) return capture(CAPTURED_VARIABLES[name]);
  if (name.startsWith("http_")) return capture(`%[req.fhdr(${name.slice(5).replaceAll("_", "-")},1)]`);
  const value = resolveConstant(builder, name) ?? resolveDerived(builder, name);
  if (value !== undefined) return value;
  if (builder.userVariables.has(name) && !RESERVED_VARIABLE.test(name)) return capture("%[str()]");
  throw new SnippetError(`the variable $${name} has no conversion`);
}

/** A sample expression for `$name` that is valid only until the request's headers change. It needs no declaration. */
export function readVariable(builder: RuleBuilder, name: string): string {
  const direct = builder.isDeclared(getVariableName(name)) ? undefined : CAPTURED_VARIABLES[name];
  return direct?.startsWith("%[") ? direct.slice(2, -1) : toExpression([resolveVariable(builder, name)]);
}

/** Throws a SnippetError if `text` has a variable without a conversion. */
export function parseTemplate(builder: RuleBuilder, text: string, resolve?: Resolver): Template {
  if (text.includes("\0")) throw new SnippetError("the value contains a NUL character");
  return text
    .split(/(\$(?:[1-9]|\{\w+\}|\w*))/)
    .map((part, index) => {
      if (index % 2 === 0) return part;
      const name = part.replace(/[${}]/g, "");
      if (!name) throw new SnippetError('"$" is not followed by the name of a variable');
      return resolve?.(name.toLowerCase()) ?? resolveVariable(builder, name);
    })
    .filter((part) => part !== "");
}

/** The log-format string of `template`, as one word. */
export function toFormat(template: Template): string {
  const format = template.map((part) => (typeof part === "string" ? escapeFormat(part) : `%[${part.expression}]`));
  return quoteWord(format.join("") || "%[str()]");
}

/** The sample expression of a template with at most one part. */
export function toExpression([part = ""]: Template): string {
  return typeof part === "string" ? `str(${part && escapeArgument(part)})` : part.expression;
}

/** The conditions under which `template` is not empty. Undefined if it is always empty. */
export function buildNonEmptyConditions(template: Template): string[] | undefined {
  const samples = template.filter((part) => typeof part !== "string");
  if (samples.length < template.length || samples.some(({ isNeverEmpty }) => isNeverEmpty)) return [];
  if (samples.length > 1) throw new SnippetError("a header value of several variables needs some literal text");
  return samples[0] && [`{ ${quoteWord(samples[0].expression)} -m len gt 0 }`];
}
