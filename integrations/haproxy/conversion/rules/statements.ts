// Reads the snippets of a location, and keeps the directives that have a conversion in their context.
import { type Directive, parseSnippet, SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { RuleBuilder, Statement } from "./builder.ts";

/** `terminal` is a location of a server-snippet, which has no upstream. `auth` is the location of an auth-snippet. */
export type BlockKind = "server" | "serverIf" | "location" | "terminal" | "if" | "auth" | "authIf";

const SCRIPT = "set return rewrite";
const HEADERS = "add_header expires more_set_headers more_clear_headers";
const INHERITED = `${HEADERS} allow deny satisfy proxy_hide_header proxy_set_header grpc_set_header
  more_set_input_headers more_clear_input_headers proxy_cookie_path proxy_cookie_domain proxy_redirect default_type
  set_real_ip_from real_ip_header real_ip_recursive proxy_ssl_name proxy_ssl_server_name`;
/** The template sets these in each location, so a server's value is overridden and a location's is a duplicate. */
const OVERRIDDEN = "client_max_body_size proxy_read_timeout proxy_send_timeout proxy_connect_timeout";

const SUPPORTED: Record<BlockKind, string> = {
  server: `${SCRIPT} ${INHERITED} ${OVERRIDDEN} if location large_client_header_buffers grpc_read_timeout grpc_send_timeout`,
  serverIf: SCRIPT,
  location: `${SCRIPT} ${INHERITED} if location break auth_request_set`,
  terminal: `${SCRIPT} ${HEADERS} if allow deny default_type internal`,
  if: `${SCRIPT} ${HEADERS} break`,
  auth: "proxy_set_header if",
  authIf: "return",
};
const IF_KINDS: Partial<Record<BlockKind, BlockKind>> = { server: "serverIf", auth: "authIf" };
const SUPPORTED_NAMES = new Map(Object.entries(SUPPORTED).map(([kind, names]) => [kind, new Set(names.split(/\s+/))]));

/** The directives that change only logs, buffers, framing or the handling of idle connections. */
const UNOBSERVABLE =
  /^((access|error|rewrite)_log|log_(not_found|subrequest)|keepalive_(timeout|requests|time)|tcp_no(push|delay)|sendfile|chunked_transfer_encoding|resolver(_timeout)?|client_(header|body)_buffer_size|client_(header|body)_timeout|send_timeout|proxy_(request_)?buffering|proxy_(buffers|busy_buffers_size|max_temp_file_size|temp_file_write_size|cache_bypass|no_cache|headers_hash_(max|bucket)_size|socket_keepalive|ssl_session_reuse)|grpc_socket_keepalive|http2_push_preload|uninitialized_variable_warn)$/;
/** The directives that repeat what is in effect without them. */
const DEFAULTS =
  /^((server_tokens|proxy_cache|underscores_in_headers|proxy_ssl_verify|proxy_redirect|gzip|proxy_intercept_errors|autoindex) off|proxy_http_version 1\.1|proxy_pass_request_headers on)$/;

const ARGUMENT_COUNTS: Record<string, [number, number]> = {
  set: [2, 2],
  auth_request_set: [2, 2],
  return: [1, 2],
  rewrite: [2, 3],
  add_header: [2, 3],
  proxy_set_header: [2, 2],
  grpc_set_header: [2, 2],
  proxy_cookie_path: [1, 2],
  proxy_cookie_domain: [1, 2],
  proxy_redirect: [1, 2],
  large_client_header_buffers: [2, 2],
  location: [1, 2],
  if: [1, 5],
  break: [0, 0],
  internal: [0, 0],
};

function hasNoEffect({ name, args, block }: Directive, kind: BlockKind): boolean {
  if (block) return false;
  const text = [name, ...args].join(" ");
  // A location without an upstream inherits no authentication.
  const isRedundant = kind === "terminal" && /^(auth_basic|auth_request|modsecurity) off$/.test(text);
  if (kind === "auth" && /^proxy_(pass_request_body off|ssl_server_name on)$/.test(text)) return true;
  return UNOBSERVABLE.test(name) || DEFAULTS.test(text) || isRedundant;
}

function checkDirective({ name, args, block }: Directive, kind: BlockKind): void {
  if (kind === "location" && OVERRIDDEN.split(" ").includes(name))
    throw new SnippetError("nginx rejects the directive as a duplicate; use the annotation");
  if (!SUPPORTED_NAMES.get(kind)?.has(name))
    throw new SnippetError("the directive has no conversion in this block, and may be a protection");
  const [min, max] = ARGUMENT_COUNTS[name] ?? [1, name.startsWith("more_") ? Infinity : 1];
  if (args.length < min || args.length > max) throw new SnippetError("the number of arguments has no conversion");
  if ((name === "if" || name === "location") !== (block !== undefined))
    throw new SnippetError(block ? "the directive takes no block" : "the directive needs a block");
}

function readBlock(builder: RuleBuilder, key: string, directives: Directive[], kind: BlockKind): Statement[] {
  return directives.flatMap((directive) => {
    if (hasNoEffect(directive, kind)) return [];
    const statement: Statement = { ...directive, key, block: undefined };
    const result = builder.attempt(statement, () => {
      checkDirective(directive, kind);
      const { name, args, block } = directive;
      if (name === "set" || name === "auth_request_set")
        builder.userVariables.add(args[0]?.slice(1).toLowerCase() ?? "");
      const blockKind = name === "location" ? "terminal" : (IF_KINDS[kind] ?? "if");
      return { ...statement, block: block && readBlock(builder, key, block, blockKind) };
    });
    return result ?? [];
  });
}

/** Reports each directive of `text` that has no conversion, and returns the others. */
export function readSnippet(builder: RuleBuilder, key: string, text: string | undefined, kind: BlockKind): Statement[] {
  if (!text) return [];
  // The controller trims each line, also inside quotes.
  const trimmed = text.split("\n").map((line) => line.trim());
  return readBlock(builder, key, builder.attempt(key, () => parseSnippet(trimmed.join("\n"))) ?? [], kind);
}

/** nginx's rule for most directives: a block that has none of `names` inherits those of the enclosing block. */
export function inheritStatements(blocks: Statement[][], ...names: string[]): Statement[] {
  const selections = blocks.map((block) => block.filter(({ name }) => names.includes(name)));
  return selections.findLast((selection) => selection.length > 0) ?? [];
}

/** The argument of the innermost directive `name`. */
export function inheritValue(blocks: Statement[][], name: string): string | undefined {
  return inheritStatements(blocks, name).at(-1)?.args[0];
}
