// Renders the body of one server block.
import { getOwnSecret } from "./access.ts";
import { type Lines, quoteString, renderBlock, type RenderContext } from "./context.ts";
import { ERROR_HEADERS, renderHeaders, renderLocation } from "./location.ts";
import { DEFAULT_HOST, findServerAnnotations, requiresRegex, type Server } from "./model.ts";

export function renderServer(server: Server, context: RenderContext): Lines {
  const { hostname, aliases, locations } = server;
  const clientAuth = renderClientAuthentication(server, context);
  // One rewrite or use-regex annotation makes every path of the host a case-insensitive regular expression.
  const options = { usesRegex: locations.some(requiresRegex), clientCertificateHeaders: clientAuth.headers };
  return [
    `server_name ${[toServerName(hostname), ...aliases].map(quoteString).join(" ")};`,
    'set $proxy_upstream_name "-";',
    clientAuth.lines,
    findServerAnnotations(server, "server-snippet")?.getString("server-snippet"),
    renderErrorLocations(server),
    locations.map((location) => renderLocation(location, options, context)),
    hostname === DEFAULT_HOST && renderBlock("location /healthz", "return 200;"),
  ];
}

/** A wildcard matches one label. */
function toServerName(hostname: string): string {
  return hostname.startsWith("*.") ? `~^(?<subdomain>[\\w-]+)${hostname.slice(1).replaceAll(".", "\\.")}$` : hostname;
}

function renderClientAuthentication(
  server: Server,
  context: RenderContext,
): { lines: Lines; headers: Record<string, string> } {
  const ingresses = server.ingresses.filter(({ annotations }) => annotations.getString("auth-tls-secret"));
  const secrets = ingresses.map((ingress) => getOwnSecret(ingress, "auth-tls-secret", context));
  if (secrets.includes(undefined)) return { lines: "return 403;", headers: {} };
  const index = secrets.findIndex((secret) => secret?.["ca.crt"]);
  const annotations = ingresses[index]?.annotations;
  if (!annotations) return { lines: [], headers: {} };
  const subjectPattern = annotations.getString("auth-tls-match-cn");
  const errorPage = annotations.getString("auth-tls-error-page");
  const lines = [
    subjectPattern && renderBlock(`if ($ssl_client_s_dn !~ ${quoteString(subjectPattern)})`, "return 403;"),
    `ssl_client_certificate ${context.writeFile(secrets[index]?.["ca.crt"] ?? "")};`,
    `ssl_verify_client ${annotations.getString("auth-tls-verify-client") ?? "on"};`,
    `ssl_verify_depth ${annotations.getInteger("auth-tls-verify-depth") || 1};`,
    errorPage && `error_page 495 496 = ${errorPage};`,
  ];
  const headers = {
    ...(annotations.getBoolean("auth-tls-pass-certificate-to-upstream") && {
      "ssl-client-cert": "$ssl_client_escaped_cert",
    }),
    "ssl-client-verify": "$ssl_client_verify",
    "ssl-client-subject-dn": "$ssl_client_s_dn",
    "ssl-client-issuer-dn": "$ssl_client_i_dn",
  };
  return { lines, headers };
}

function renderErrorLocations({ locations }: Server): Lines {
  const blocksByName = new Map<string, Lines>();
  for (const { ingress, errorBackendName } of locations) {
    for (const code of ingress?.annotations.getList("custom-http-errors") ?? []) {
      const headers = {
        "X-Code": code,
        "X-Original-URI": "$request_uri",
        "X-Forwarded-For": "$remote_addr",
        Host: "$best_http_host",
      };
      blocksByName.set(`@custom_${errorBackendName}_${code}`, [
        "internal;",
        "proxy_intercept_errors off;",
        renderHeaders("proxy_set_header", { ...headers, ...ERROR_HEADERS }),
        `set $proxy_upstream_name ${quoteString(errorBackendName)};`,
        "rewrite (.*) / break;",
        "proxy_pass http://upstream_balancer;",
      ]);
    }
  }
  return [...blocksByName].map(([name, body]) => renderBlock(`location ${name}`, body));
}
