// Admission webhook configurations, and a server for their reviews.
import { createServer, type Server } from "node:https";
import { json } from "node:stream/consumers";
import { VALIDATING_WEBHOOKS } from "../kubernetes/kinds.ts";
import { buildManifest, type Manifest } from "./manifests.ts";
import { LOOPBACK } from "./processes.ts";
import { createSelfSignedCertificate, encodeBase64 } from "./tls.ts";

/** `resource` is `group/plural`, or a core plural. The default matches no write that the sandbox makes. */
export function buildWebhook(name: string, service: string, fields: object = {}, resource = "podtemplates"): object {
  const [plural, group = ""] = resource.split("/").toReversed();
  return {
    name,
    clientConfig: { service: { namespace: "default", name: service } },
    rules: [{ apiGroups: [group], apiVersions: ["*"], resources: [plural], operations: ["CREATE", "UPDATE"] }],
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
    ...fields,
  };
}

export function buildWebhookConfiguration(name: string, entries: object[], kind = VALIDATING_WEBHOOKS): Manifest {
  return buildManifest(kind, name, { webhooks: entries });
}

/** `extraNames` are additional subject alternative names of the serving certificate. */
export function createReviewServer<Request extends { uid: string }>(
  review: (request: Request, path: string) => object,
  extraNames: string[] = [],
): { server: Server; caBundle: string } {
  const tls = createSelfSignedCertificate([...extraNames, LOOPBACK]);
  const server = createServer(tls, (clientRequest, clientResponse) => {
    const { url = "/" } = clientRequest;
    const respond = ({ request }: { request: Request }): void => {
      const response = { uid: request.uid, ...review(request, url) };
      clientResponse
        .setHeader("content-type", "application/json")
        .end(JSON.stringify({ apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", response }));
    };
    (json(clientRequest) as Promise<{ request: Request }>).then(respond, () => clientResponse.destroy());
  });
  // A connection that closes as the API server reuses it would fail that write.
  server.keepAliveTimeout = 0;
  return { server, caBundle: encodeBase64(tls.cert) };
}
