// The protocol of the upstream, and the verification of its certificate.
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { RuleBuilder, Statement } from "./builder.ts";
import { quoteWord } from "./escape.ts";
import { buildSecret, OBJECT_REFERENCE } from "./generated-objects.ts";
import { addError } from "./responses.ts";
import { inheritValue } from "./statements.ts";
import { parseTemplate, toFormat } from "./variables.ts";

/** `server-proto: h1` keeps the controller from offering HTTP/2, which nginx uses only for gRPC. */
const PROTOCOL_ANNOTATIONS: Record<string, Record<string, string>> = {
  HTTPS: { "server-ssl": "true", "server-proto": "h1" },
  GRPC: { "server-proto": "h2" },
  GRPCS: { "server-ssl": "true", "server-proto": "h2" },
};
/** The host of nginx's `proxy_pass`, which is the default of `proxy_ssl_name`. */
const DEFAULT_SERVER_NAME = "upstream_balancer";

export function getBackendProtocol(nginx: Record<string, string>): string {
  return nginx["backend-protocol"]?.toUpperCase() ?? "HTTP";
}

function addServerOption(builder: RuleBuilder, name: string, value: string): void {
  if (!/^[!-~]{1,4096}$/.test(value)) throw new SnippetError("the value is not a word of printable ASCII characters");
  builder.backendLines.push(`default-server ${name} ${quoteWord(value)}`);
}

/** Returns whether the upstream's certificate is verified. */
function addCertificates(builder: RuleBuilder, name: string): boolean {
  const { nginx, ingress, getObject } = builder.context;
  const secret = OBJECT_REFERENCE.test(name) && name.includes("/") ? getObject("Secret", name) : undefined;
  if (secret === "unknown") throw new SnippetError(`Secret ${name} is not in the input; add it to the input`);
  const { "ca.crt": authority, "tls.crt": certificate, "tls.key": key } = secret?.data ?? {};
  builder.guard = "always";
  if (!authority && !(certificate && key)) {
    builder.report(
      "proxy-ssl-secret",
      "offline",
      "the value is not NAMESPACE/NAME of a Secret with a certificate, so all requests get 503",
    );
    addError(builder, 503);
    return false;
  }
  if (certificate && key) builder.annotations["server-crt"] = name;
  if (!authority) return false;
  const ciphers = nginx["proxy-ssl-ciphers"];
  const versions = (nginx["proxy-ssl-protocols"]?.match(/TLSv1\.[23]/g) ?? ["TLSv1.2"]).toSorted();
  builder.backendLines.push(`default-server ssl-min-ver ${versions[0]} ssl-max-ver ${versions.at(-1)}`);
  if (ciphers) builder.attempt("proxy-ssl-ciphers", () => addServerOption(builder, "ciphers", ciphers));
  if (nginx["proxy-ssl-verify"] !== "on") return false;

  // The controller reads a CA from tls.crt, and skips verification if the Secret is missing. The line fails instead.
  const authoritySecret = buildSecret(ingress, "ca", { "tls.crt": authority });
  const { namespace, name: secretName } = authoritySecret.metadata;
  builder.generatedObjects.push(authoritySecret);
  builder.annotations["server-ca"] = `${namespace}/${secretName}`;
  builder.backendLines.push(
    `default-server verify required ca-file ${quoteWord(`certs/ca/${namespace}_${secretName}.pem`)}`,
  );
  return true;
}

function addServerName(builder: RuleBuilder, name: string, isSent: boolean, isVerified: boolean): void {
  const template = parseTemplate(builder, name);
  // A health check has no server name, and one that fails would turn nginx's 502 into 503.
  if (isSent || isVerified) builder.annotations.check = "false";
  if (isSent) {
    builder.addRequestRule(`set-var-fmt(txn.rb_server_name) ${toFormat(template)}`);
    builder.backendLines.push("default-server sni var(txn.rb_server_name),field(1,:)");
  } else if (isVerified) {
    if (!template.every((part) => typeof part === "string"))
      throw new SnippetError("a name with variables needs proxy-ssl-server-name");
    addServerOption(builder, "verifyhost", template.join(""));
  }
}

/** `blocks` are the server and the location. */
export function addBackendProtocol(builder: RuleBuilder, blocks: Statement[][]): void {
  const { nginx } = builder.context;
  const protocol = getBackendProtocol(nginx);
  if (Object.hasOwn(PROTOCOL_ANNOTATIONS, protocol)) Object.assign(builder.annotations, PROTOCOL_ANNOTATIONS[protocol]);
  if (protocol === "FCGI" || protocol === "AUTO_HTTP") {
    const reason =
      protocol === "FCGI" ? "the controller cannot configure FastCGI" : "an HAProxy backend uses either HTTP or HTTPS";
    builder.report("backend-protocol", "offline", `${reason}, so HAProxy would send plain HTTP`);
  }
  const secretName = nginx["proxy-ssl-secret"];
  // nginx applies its proxy_ssl directives to no other protocol, not even GRPCS.
  if (protocol !== "HTTPS") return;

  const isVerified = builder.attempt(
    "proxy-ssl-secret",
    () => secretName !== undefined && addCertificates(builder, secretName),
  );
  const getSetting = (name: string): string | undefined =>
    (secretName && nginx[name.replaceAll("_", "-")]) ?? inheritValue(blocks, name);
  const name = getSetting("proxy_ssl_name") ?? DEFAULT_SERVER_NAME;
  builder.attempt("proxy-ssl-name", () =>
    addServerName(builder, name, getSetting("proxy_ssl_server_name") === "on", isVerified === true),
  );
}
