import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SECRET } from "../../kubernetes/kinds.ts";
import { buildManifest } from "../../sandbox/manifests.ts";
import { listenOnLoopback } from "../../sandbox/processes.ts";
import { createCertificate, encodeBase64 } from "../../sandbox/tls.ts";

/** Without `names`, the certificate is a CA. `by` is the key pair of the issuer; the default is self-signed. */
export function issueTestCertificate(commonName, { names, by: issuer, days = 90 } = {}) {
  using directory = mkdtempDisposableSync(join(tmpdir(), "runbooks-pki-"));
  const issuerPath = join(directory.path, "ca.pem");
  if (issuer) writeFileSync(issuerPath, issuer.key + issuer.cert);
  return createCertificate(commonName, names ?? [], days, [
    ...["-addext", `basicConstraints=critical,CA:${names ? "FALSE" : "TRUE"}`],
    ...(issuer ? ["-CA", issuerPath, "-CAkey", issuerPath] : []),
  ]);
}

export function buildTlsSecret(path, { cert, key }, ca) {
  const data = {
    "tls.crt": encodeBase64(cert),
    "tls.key": encodeBase64(key),
    "ca.crt": ca && encodeBase64(ca.cert),
  };
  return buildManifest(SECRET, path, { type: "kubernetes.io/tls", data });
}

/** An HTTPS server on loopback. A test may change its `files` and its certificate. */
export async function serveFiles(keyPair, files = {}) {
  const requests = [];
  const server = createServer(keyPair, ({ url }, response) => {
    requests.push(url);
    if (url === "/moved") response.writeHead(302, { location: "/boot.efi" }).end();
    else response.writeHead(url in files ? 200 : 404).end(files[url]);
  });
  return {
    port: await listenOnLoopback(server),
    files,
    requests,
    server,
    close: () => server.close().closeAllConnections(),
  };
}
