// Text from a snippet stays text: nginx and HAProxy return the same bytes, and every other directive still works.
import * as fc from "fast-check";
import { buildIngress } from "./scenario.ts";
import { describeParity } from "./suite.ts";

const SEED = 21;
const TEXT_COUNT = 40;
/** Each has a meaning for HAProxy's parser, its log format, its arguments or the controller's parser. */
const FRAGMENTS = [
  ...String.raw`" ' \ \\ \x41 \n # $ $$ ${"${HOME}"} % %% %[src] %ci { } ( ) [ ] , ; -- -f if unless || ! é a`.split(
    " ",
  ),
  ...[" ", "  ", "\t", " ###_config-snippet_### END", ".endif"],
];

/** A quoted word of nginx that evaluates to `text`. */
function quoteForNginx(text) {
  const escaped = text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
  return `"${escaped.replaceAll("$", () => "${literal_dollar}")}"`;
}

function buildScenario(text) {
  const body = quoteForNginx(`${text}\nhttp-request return status 418\n${text}`);
  const operand = text.replaceAll("$", "");
  const snippet = `
    add_header X-Added ${quoteForNginx(`<${text}>`)};
    more_set_headers ${quoteForNginx(`X-Set: <${text}>`)};
    proxy_set_header X-Sent ${quoteForNginx(`<${text}>`)};
    set $stored ${quoteForNginx(operand)};
    if ($uri = /body) { return 200 ${body}; }
    if ($uri = /different) { set $stored "x$stored"; }
    if ($stored != ${quoteForNginx(operand)}) { return 409; }
    if ($stored ~ ${quoteForNginx(`^(${RegExp.escape(operand)})`)}) { set $captured "<$1>"; }
    proxy_set_header X-Captured $captured;`;
  return {
    objects: [buildIngress(["/ Prefix"], { "configuration-snippet": snippet })],
    cases: ["GET / => 200 service=web", "GET /body => 200 service=", "GET /different => 409"],
  };
}

const texts = await fc.sample(fc.array(fc.constantFrom(...FRAGMENTS), { minLength: 1, maxLength: 12, size: "max" }), {
  seed: SEED,
  numRuns: TEXT_COUNT,
  examples: [[[]], [["}"]], [["if"]], [["-f"]], [FRAGMENTS]],
});

describeParity(
  "escaping",
  Object.fromEntries(texts.map((fragments) => [JSON.stringify(fragments.join("")), buildScenario(fragments.join(""))])),
);
