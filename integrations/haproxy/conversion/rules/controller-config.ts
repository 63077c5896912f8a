// The settings of the whole controller that the converted rules depend on.
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { RulesConfig } from "../contract.ts";
import { type RuleBuilder, selectStatements, type Statement } from "./builder.ts";
import { LIMIT_TABLE, LIMIT_TABLE_REFERENCE, parseSize } from "./limits.ts";
import { AUTH_ACTION, AUTH_FILE_NAME, AUTH_GLOBAL_LINES, AUTH_SCRIPT } from "./lua.ts";

/** The part of a buffer that stays free for added headers. With HAProxy's 1 KiB, a long policy header fails a response. */
const RESERVED_BYTES = 8192;
const MIN_HEADER_BYTES = 24_576;
/** Each connection that has data in transit uses buffers of this size. */
const MAX_HEADER_BYTES = 65_536;
const HEADER_SIZE_COMMENT = "# header bytes: ";

function requireHeaderSize(builder: RuleBuilder, bytes = 0): void {
  if (bytes > MIN_HEADER_BYTES)
    builder.backendLines.push(HEADER_SIZE_COMMENT + String(Math.min(bytes, MAX_HEADER_BYTES)));
  if (bytes > MAX_HEADER_BYTES)
    throw new SnippetError(`HAProxy accepts up to ${MAX_HEADER_BYTES / 1024} KiB of headers`);
}

/** Of nginx's buffers, only those that limit the size of the headers are observable. */
export function addHeaderSizes(builder: RuleBuilder, server: Statement[]): void {
  const size = parseSize(builder.context.nginx["proxy-buffer-size"]);
  builder.attempt("proxy-buffer-size", () => requireHeaderSize(builder, size), "different");
  for (const statement of selectStatements(server, "large_client_header_buffers"))
    builder.attempt(statement, () => requireHeaderSize(builder, parseSize(statement.args[1])), "different");
}

/**
 * `snippets` are the backend snippets of the Ingresses that this conversion knows. `installed` has the controller's
 * current global and frontend snippets. No setting in it is removed or reduced, because the copies of another cutover,
 * or copies that are not updated yet, may depend on it.
 */
export function getRulesConfig(snippets: string[], installed = ""): RulesConfig {
  const installedLines = installed.split("\n");
  const installedSize = new RegExp(`^tune\\.bufsize (\\d+)\\ntune\\.maxrewrite ${RESERVED_BYTES}$`, "m").exec(
    installed,
  );
  const isUsed = (text: string): boolean => snippets.some((snippet) => snippet.includes(text));
  const sizePattern = new RegExp(`^${HEADER_SIZE_COMMENT}(\\d+)$`, "gm");
  const headerBytes = snippets
    .filter((snippet) => snippet.includes(HEADER_SIZE_COMMENT))
    .flatMap((snippet) => Array.from(snippet.matchAll(sizePattern), ([, bytes]) => Number(bytes)))
    .concat(installedSize ? Number(installedSize[1]) - RESERVED_BYTES : [])
    .reduce((max, bytes) => Math.max(max, Math.min(bytes, MAX_HEADER_BYTES)), MIN_HEADER_BYTES);
  const hasAuth =
    isUsed(`http-request ${AUTH_ACTION}`) || AUTH_GLOBAL_LINES.every((line) => installedLines.includes(line));
  return {
    globalLines: [
      `tune.bufsize ${headerBytes + RESERVED_BYTES}`,
      `tune.maxrewrite ${RESERVED_BYTES}`,
      ...(hasAuth ? AUTH_GLOBAL_LINES : []),
    ],
    frontendLines: isUsed(LIMIT_TABLE_REFERENCE) || installedLines.includes(LIMIT_TABLE) ? [LIMIT_TABLE] : [],
    files: hasAuth ? { [AUTH_FILE_NAME]: AUTH_SCRIPT } : {},
  };
}
