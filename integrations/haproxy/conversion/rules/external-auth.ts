// Converts external authentication: `auth-url` and the annotations that configure its subrequest and its sign-in page.
import { isTrue, splitList } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { AccessCheck } from "./access.ts";
import { createStatement, type RuleBuilder, selectStatements, type Statement } from "./builder.ts";
import { readHeaderConfigMap, getForwardedFor } from "./request-headers.ts";
import { AUTH_ACTION } from "./lua.ts";
import { checkHeaderName, parseHeaderValue } from "./response-headers.ts";
import { addError, addRedirect } from "./responses.ts";
import { addScript, convertCondition, type ScriptContext } from "./script.ts";
import { readSnippet } from "./statements.ts";
import {
  buildPairExtractor,
  declareAssignment,
  parseTemplate,
  type Resolver,
  type Sample,
  toExpression,
  toFormat,
} from "./variables.ts";

const STATUS_VARIABLE = "txn.rb_auth_status";
const STATUS = `var(${STATUS_VARIABLE})`;
/** A subrequest has its own URI, and no query. */
const OWN_VARIABLE = /^((document_)?uri|(is_)?args|query_string|arg_\w+)$/;
/** A host name or an address, which may have variables. */
const URL_PATTERN = /^https?:\/\/(\[[\da-f:]+\]|[\w.$-]+)(?::\d+)?(?:[/?$][!-~]*)?$/i;
const METHODS = /^(GET|HEAD|POST|PUT|DELETE)$/;

const create = (name: string, ...args: string[]): Statement => createStatement("auth-url", name, args);

/** The directives that the template adds to a location with `auth-url`. */
export function buildAuthStatements(builder: RuleBuilder, setHeader: string): Statement[] {
  const { nginx } = builder.context;
  const names = splitList(nginx["auth-response-headers"]).filter(Boolean);
  const copies = ["set-cookie", ...names].map((name, index) => {
    const variable = `auth_copy${index}`;
    builder.userVariables.add(variable);
    const source = `$upstream_http_${name.replaceAll("-", "_")}`;
    const use =
      index === 0
        ? create(
            "add_header",
            "Set-Cookie",
            `$${variable}`,
            ...(isTrue(nginx["auth-always-set-cookie"]) ? ["always"] : []),
          )
        : create(setHeader, name, `$${variable}`);
    return [create("auth_request_set", `$${variable}`, source), use];
  });
  return copies.flat();
}

function listSubrequestHeaders(builder: RuleBuilder, host: string): Statement[] {
  const { nginx } = builder.context;
  const headers = Object.entries({
    "X-Forwarded-Proto": "",
    "X-Request-ID": "$req_id",
    ...(nginx["auth-method"] && { "X-Original-URI": "$request_uri", "X-Scheme": "$pass_access_scheme" }),
    Host: host,
    "X-Original-URL": "$scheme://$http_host$request_uri",
    "X-Original-Method": "$request_method",
    "X-Sent-From": "nginx-ingress-controller",
    "X-Real-IP": "$remote_addr",
    "X-Forwarded-For": getForwardedFor(builder),
    "X-Auth-Request-Redirect": nginx["auth-request-redirect"] ?? "$request_uri",
  }).map((header) => create("proxy_set_header", ...header));
  const key = "auth-proxy-set-headers";
  const fromConfigMap = readHeaderConfigMap(builder, key, nginx[key], "unprotected");
  return [...headers, ...fromConfigMap.map((header) => createStatement(key, "proxy_set_header", header))];
}

/** Returns the `auth_request_set` assignments, and the names of the response headers that they read. */
function convertAssignments(builder: RuleBuilder, location: Statement[]): { actions: string[]; names: Set<string> } {
  const names = new Set(["www_authenticate"]);
  const readHeader = (name: string): string => {
    names.add(name);
    return `var(txn.rb_auth_response_${name})`;
  };
  const resolve = (name: string): Sample | undefined => {
    if (name === "upstream_status") return { expression: STATUS };
    if (name.startsWith("upstream_http_")) return { expression: readHeader(name.slice(14)) };
    if (!name.startsWith("upstream_cookie_")) return undefined;
    // Lua joins the headers with commas.
    const cookies = `${readHeader("set_cookie")},regsub(", (?=[^ ;=]+=)",;,g)`;
    return { expression: `${cookies},${buildPairExtractor(name.slice(16), ";")}` };
  };
  const actions = selectStatements(location, "auth_request_set").flatMap((statement) => {
    const [variable = "", value = ""] = statement.args;
    const convert = (): string =>
      `set-var-fmt(${declareAssignment(builder, variable)}) ${toFormat(parseTemplate(builder, value, resolve))}`;
    return builder.attempt(statement, convert) ?? [];
  });
  return { actions, names };
}

/** An `if` of `auth-snippet` that returns a status answers in place of the service. */
function addFixedStatus(builder: RuleBuilder, { args, block = [] }: Statement): void {
  const variables = args.flatMap((word) => word.toLowerCase().match(/(?<=\$\{?)\w+/g) ?? []);
  const status = block[0]?.args[0];
  if (status === undefined) return;
  if (!/^[2-5]\d\d$/.test(status) || variables.some((name) => OWN_VARIABLE.test(name)))
    throw new SnippetError(
      "only a status is converted, and no condition on the URI of the subrequest; use $request_uri",
    );
  builder.addRequestRule(
    `set-var(${STATUS_VARIABLE},ifnotset) int(${status})`,
    convertCondition(builder, args).condition,
  );
}

function addSubrequest(builder: RuleBuilder, url: string, location: Statement[]): void {
  const { nginx } = builder.context;
  const host = URL_PATTERN.exec(url)?.[1];
  if (!host) throw new SnippetError("the value is not an HTTP or HTTPS URL");
  const method = nginx["auth-method"] ?? "GET";
  if (!METHODS.test(method)) throw new SnippetError("HAProxy's subrequest supports GET, HEAD, POST, PUT and DELETE");
  // Without a path in the URL, nginx sends that of its internal location.
  const internalPath = `/_external-auth-${Buffer.from(builder.context.path).toString("base64url")}-Prefix`;
  const target = /^https?:\/\/[^/?$]+$/i.test(url) ? url + internalPath : url;
  const resolve: Resolver = (name) =>
    OWN_VARIABLE.test(name) ? { expression: toExpression([/uri$/.test(name) ? internalPath : ""]) } : undefined;
  const snippet = readSnippet(builder, "auth-snippet", nginx["auth-snippet"], "auth");
  builder.addRequestRule(`unset-var(${STATUS_VARIABLE})`);
  for (const statement of selectStatements(snippet, "if"))
    builder.attempt(statement, () => addFixedStatus(builder, statement));
  builder.addRequestRule(`set-var-fmt(txn.rb_auth_url) ${toFormat(parseTemplate(builder, target, resolve))}`);
  builder.addRequestRule(`set-var(txn.rb_auth_method) str(${method.toLowerCase()})`);

  let headerCount = 0;
  for (const statement of [...listSubrequestHeaders(builder, host), ...selectStatements(snippet, "proxy_set_header")]) {
    const [name = "", value = ""] = statement.args;
    builder.attempt(statement, () => {
      const format = toFormat([
        `${checkHeaderName(name).toLowerCase()}:`,
        ...parseHeaderValue(builder, value, resolve),
      ]);
      builder.addRequestRule(`set-var-fmt(txn.rb_auth_header${headerCount + 1}) ${format}`);
      headerCount++;
    });
  }
  builder.addRequestRule(`unset-var(txn.rb_auth_header${headerCount + 1})`);
  const { actions, names } = convertAssignments(builder, location);
  builder.addRequestRule(`set-var-fmt(txn.rb_auth_names) ${[...names].join()}`);
  builder.addRequestRule(AUTH_ACTION, `!{ ${STATUS} -m found }`);
  // This also holds if the action failed.
  addError(builder, 500, `!{ ${STATUS} -m int 200:299 401 403 }`);
  for (const action of actions) builder.addRequestRule(action);
  const challenge = "var(txn.rb_auth_response_www_authenticate)";
  const isChallenged = [`{ ${STATUS} -m int 401 }`, `{ ${challenge} -m len gt 0 }`];
  builder.addResponseRule(`add-header WWW-Authenticate %[${challenge}]`, ...isChallenged);
}

function buildSignInUrl({
  "auth-signin": url = "",
  "auth-signin-redirect-param": name = "rd",
}: Record<string, string>): string {
  const query = new URLSearchParams(/\?([^#]*)/.exec(url)?.[1]);
  if (query.get(name)) return url;
  return `${url}${query.size > 0 ? "&" : "?"}${name}=$pass_access_scheme://$http_host$escaped_request_uri`;
}

/** Returns the function that redirects to `auth-signin`. Its location has only the last block of `context`. */
export function createSignIn(context: ScriptContext): ((...conditions: string[]) => void) | undefined {
  const { builder, headers, blocks } = context;
  const { nginx } = builder.context;
  const target =
    nginx["auth-signin"] && builder.attempt("auth-signin", () => parseHeaderValue(builder, buildSignInUrl(nginx)));
  if (!target) return undefined;
  const signInBlocks = blocks.with(-1, [create("add_header", "Set-Cookie", "$auth_copy0"), ...(blocks.at(-1) ?? [])]);
  return (...conditions) => {
    builder.addRequestRule("set-var(txn.rb_sign_in) bool(true)", ...conditions);
    builder.withConditions(["{ var(txn.rb_sign_in) -m found }"], () => {
      builder.enterScope(headers.listRules(signInBlocks));
      addScript({ ...context, blocks: signInBlocks });
      builder.attempt("auth-signin", () => addRedirect(builder, 302, target));
      // Reached only if the redirect has no conversion.
      addError(builder, 401);
    });
  };
}

export function createExternalAuthCheck(
  builder: RuleBuilder,
  location: Statement[],
  addSignIn?: (...conditions: string[]) => void,
): AccessCheck {
  const addChallenge = addSignIn ?? ((...conditions): void => addError(builder, 401, ...conditions));
  return () =>
    builder.attempt("auth-url", () => {
      addSubrequest(builder, builder.context.nginx["auth-url"] ?? "", location);
      return {
        isAllowed: `{ ${STATUS} -m int 200:299 }`,
        isForbidden: `{ ${STATUS} -m int 403 }`,
        isUnauthorized: `{ ${STATUS} -m int 401 }`,
        addChallenge,
      };
    });
}
