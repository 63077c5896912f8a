// The responses that nginx generates itself: errors, redirects and fixed text.
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import { HOST_VARIABLE } from "../contract.ts";
import type { RuleBuilder } from "./builder.ts";
import { escapeRegex, quotePattern, quoteWord } from "./escape.ts";
import { SCHEME, type Template, toExpression, toFormat } from "./variables.ts";

export const REDIRECT_STATUS = /^30[12378]$/;
/** `deny` accepts only a status that HAProxy has an error page for. */
const ERROR_PAGE_STATUS = /^4(0[0134578]|1[03]|29)$|^50[0-4]$/;
const LOCATION_VARIABLE = "txn.rb_location";

/** The common entries of nginx's `mime.types`. */
const CONTENT_TYPES = {
  txt: "text/plain",
  html: "text/html",
  xml: "text/xml",
  css: "text/css",
  js: "application/javascript",
  json: "application/json",
};

export function addError(builder: RuleBuilder, status: number, ...conditions: string[]): void {
  const action = ERROR_PAGE_STATUS.test(String(status)) ? "deny deny_status" : "return status";
  builder.addFinalRule(`${action} ${status}`, ...conditions);
}

/** nginx makes a path absolute, unless `relative-redirects` is set. */
export function addRedirect(builder: RuleBuilder, status: number, target: Template, ...conditions: string[]): void {
  const { nginx, settings } = builder.context;
  const isRelative = (nginx["relative-redirects"] ?? settings["relative-redirects"]) === "true";
  const origin = isRelative ? [] : [{ expression: SCHEME }, "://", { expression: `var(${HOST_VARIABLE})` }];
  const addReturn = (location: Template, ...added: string[]): void =>
    builder.addFinalRule(`return status ${status} hdr location ${toFormat(location)}`, ...conditions, ...added);
  const [first = ""] = target;
  if (typeof first === "string") return addReturn(first.startsWith("/") ? [...origin, ...target] : target);
  if (first.expression === SCHEME) return addReturn(target);
  const location = { expression: `var(${LOCATION_VARIABLE})` };
  builder.addRequestRule(`set-var-fmt(${LOCATION_VARIABLE}) ${toFormat(target)}`, ...conditions);
  addReturn([...origin, location], `{ ${location.expression} -m beg / }`);
  addReturn([location]);
}

/** nginx takes the content type from the extension of `uri`, and otherwise from `defaultType`. */
export function addText(
  builder: RuleBuilder,
  status: number,
  text: Template,
  uri: Template,
  defaultType: string,
): void {
  if (!/^[ -~]+$/.test(defaultType)) throw new SnippetError("default_type has no conversion");
  const addReturn = (type: string, ...conditions: string[]): void =>
    builder.addFinalRule(
      `return status ${status} content-type ${quoteWord(type)} lf-string ${toFormat(text)}`,
      ...conditions,
    );
  const [fixedUri] = uri;
  for (const [extension, type] of Object.entries(CONTENT_TYPES)) {
    const pattern = `${escapeRegex(`.${extension}`)}$`;
    if (typeof fixedUri !== "string") addReturn(type, `{ ${toExpression(uri)} ${quotePattern("reg", pattern, true)} }`);
    else if (fixedUri.toLowerCase().endsWith(`.${extension}`)) return addReturn(type);
  }
  addReturn(defaultType);
}
