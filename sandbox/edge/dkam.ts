// Simulates DKAM, and the ingress controller in front of it.
import { createServer, type Server } from "node:https";
import { createSecureContext, type SecureContext } from "node:tls";
import { type DataObject, decodeSecretValue, INGRESS, type Ingress, POD, SERVICE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { isTerminating } from "../../kubernetes/objects.ts";
import { buildStatusPatch } from "../simulator.ts";
import { BOOT_SECRET, BOOT_SECRET_COPY } from "./cert-manager.ts";
import { buildImage, createSigningKey, signImage, type SigningKey } from "./secure-boot.ts";

export const CERTIFICATE_PATH = "/tink-stack/keys/Full_server.crt";
export const SIGNER_PATH = "/tink-stack/keys/db.der";
export const IMAGE_PATH = "/tink-stack/signed_ipxe.efi";

const BUILD_DURATION_MS = 1000;
const CONTROLLER_SERVICES: Record<string, string> = {
  nginx: "ingress-nginx-controller",
  haproxy: "ingress-haproxy-kubernetes-ingress",
};

export class Dkam {
  readonly server: Server;
  /** The served files, by URL path. Tests may replace them. */
  readonly files = new Map<string, { body: Buffer; modified: Date }>();
  /** Tests may disable the header, as a proxy may remove it. */
  sendsLastModified = true;
  /** Tests may keep a build from finishing. */
  isBuildPaused = false;
  #tls: SecureContext | undefined;
  #hosts: string[] = [];
  #build: { podUid: string; certificate: Buffer; key: SigningKey; doneAt: number; isDone?: boolean } | undefined;

  constructor() {
    this.server = createServer(
      { SNICallback: (_, callback) => callback(this.#tls ? null : new Error("no certificate"), this.#tls) },
      ({ url, headers }, response) => {
        const file = url && this.files.get(url);
        if (!this.#hosts.some((host) => host === headers.host?.split(":")[0])) response.writeHead(503).end();
        else if (!file) response.writeHead(404).end();
        else if (!this.sendsLastModified) response.end(file.body);
        else response.setHeader("last-modified", file.modified.toUTCString()).end(file.body);
      },
    );
  }

  /** An Ingress is served while its controller's Service exists. */
  readonly reconcileRoutes = async (cache: ObjectCache): Promise<void> => {
    const [secret, services, ingresses] = await Promise.all([
      cache.get<DataObject>(BOOT_SECRET),
      cache.list({ ...SERVICE, namespace: "orch-boots" }),
      cache.list<Ingress & { status?: { loadBalancer?: { ingress?: unknown } } }>(INGRESS),
    ]);
    this.#tls =
      secret &&
      createSecureContext({ cert: decodeSecretValue(secret, "tls.crt"), key: decodeSecretValue(secret, "tls.key") });
    const served = ingresses.filter(({ spec }) =>
      services.some(
        ({ metadata }) => spec?.ingressClassName && metadata.name === CONTROLLER_SERVICES[spec.ingressClassName],
      ),
    );
    this.#hosts = served.flatMap(({ spec }) => spec?.rules ?? []).flatMap(({ host }) => host ?? []);
    for (const ingress of served.filter(({ status }) => !status?.loadBalancer?.ingress)) {
      await cache.write(buildStatusPatch(ingress, { loadBalancer: { ingress: [{ hostname: "localhost" }] } }));
    }
  };

  /** A new pod generates a Secure Boot key. All previous files are served until its build is done. */
  readonly buildImage = async (cache: ObjectCache): Promise<number | void> => {
    const [pods, copy] = await Promise.all([
      cache.list({ ...POD, namespace: "orch-infra", labels: { "app.kubernetes.io/name": "dkam" } }),
      cache.get<DataObject>(BOOT_SECRET_COPY),
    ]);
    const pod = pods
      .filter((candidate) => !isTerminating(candidate))
      .toSorted((a, b) => a.metadata.creationTimestamp.localeCompare(b.metadata.creationTimestamp))
      .at(-1);
    if (pod && copy && pod.metadata.uid !== this.#build?.podUid) {
      const certificate = decodeSecretValue(copy, "ca.crt");
      const key = await createSigningKey();
      this.#build = { podUid: pod.metadata.uid, certificate, key, doneAt: Date.now() + BUILD_DURATION_MS };
    }
    if (!this.#build || this.#build.isDone) return;
    if (this.isBuildPaused) return BUILD_DURATION_MS / 10;
    if (Date.now() < this.#build.doneAt) return this.#build.doneAt - Date.now();
    this.#build.isDone = true;
    const { certificate, key } = this.#build;
    const modified = new Date();
    this.files.set(SIGNER_PATH, { body: key.certificate.raw, modified });
    this.files.set(CERTIFICATE_PATH, { body: certificate, modified });
    this.files.set(IMAGE_PATH, { body: signImage(buildImage(certificate), key), modified });
  };
}
