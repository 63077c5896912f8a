// The cluster's credentials are stored in a root-only volume beside its disks, so that any machine can run the stack.
import { readUploads } from "../../integrations/libvirt/host.ts";
import type { Image } from "../../integrations/libvirt/sources.ts";
import { Virsh } from "../../integrations/libvirt/virsh.ts";
import { type Endpoint, loadKubeconfig } from "../../kubernetes/kubeconfig.ts";
import { decodeRecord, encodeRecord } from "../../reconciler/records.ts";
import type { InstallAssets } from "./installer.ts";
import { type Kubeconfig, parseKubeconfig } from "./kubeconfig.ts";
import type { Settings } from "./settings.ts";

/** The stored format. `kubeconfig` is the installer's file, and `isMoving` is `Image.isFromStream`. */
interface CredentialsRecord {
  infraId: string;
  kubeconfig: string;
  password: string;
  image: { location: string; sha256: string; isMoving?: boolean };
}

export type Credentials = Pick<CredentialsRecord, "infraId" | "password"> & { kubeconfig: Kubeconfig; image: Image };

const endpointsByRun = new WeakMap<Settings, Endpoint>();

export function getCredentialsStem({ clusterDomain }: Settings): string {
  return `${clusterDomain}.credentials`;
}

export function encodeCredentials({ infraId, kubeconfig, password }: InstallAssets, image: Image): Buffer {
  const { location, sha256, isFromStream: isMoving } = image;
  const record: CredentialsRecord = { infraId, kubeconfig, password, image: { location, sha256, isMoving } };
  return Buffer.from(encodeRecord(record));
}

export async function readCredentials(settings: Settings, signal?: AbortSignal): Promise<Credentials | undefined> {
  for (const { uri, pool } of Object.values(settings.hypervisors)) {
    const virsh = new Virsh(uri, signal);
    const uploads = await readUploads(virsh, pool, getCredentialsStem(settings));
    const volume = uploads.find(({ uploadState }) => uploadState === "complete");
    if (!volume) continue;
    const text = await virsh.downloadVolume(volume.path);
    const record = decodeRecord<CredentialsRecord>(text, `the volume ${volume.path}`);
    const kubeconfig = buildAdminKubeconfig(settings, await parseKubeconfig(record.kubeconfig, volume.path));
    return { ...record, kubeconfig, image: { ...record.image, isFromStream: record.image.isMoving } };
  }
  return undefined;
}

/** The cluster may not exist yet, so the endpoint reads the credentials at its first successful request. */
export function getEndpoint(settings: Settings): Endpoint {
  const connect = async (): Promise<Endpoint> => {
    const credentials = await readCredentials(settings);
    if (!credentials) throw new Error(`the credentials volume of ${settings.clusterDomain} does not exist`);
    // `publicAddress` is the cluster's own load balancer, which a proxy for downloads does not reach.
    const endpoint = await loadKubeconfig({ kubeconfig: JSON.stringify(credentials.kubeconfig) }, { isDirect: true });
    return endpointsByRun.getOrInsert(settings, endpoint);
  };
  return {
    server: `https://${settings.publicAddress}:6443`,
    invalidate: () => false,
    async getRequestOptions() {
      const options = await (endpointsByRun.get(settings) ?? (await connect())).getRequestOptions();
      // An idle connection of this run would delay the drain of the bootstrap node.
      return { ...options, headers: { ...options.headers, connection: "close" } };
    },
  };
}

/** Connects by IP address, which needs no DNS. Every entry is named after the cluster, so a merge cannot conflict. */
function buildAdminKubeconfig({ clusterDomain, publicAddress }: Settings, { clusters, users }: Kubeconfig): Kubeconfig {
  const name = `admin@${clusterDomain}`;
  const connection = { server: `https://${publicAddress}:6443`, "tls-server-name": `api.${clusterDomain}` };
  return {
    ...{ apiVersion: "v1", kind: "Config" },
    clusters: [{ name: clusterDomain, cluster: { ...clusters?.[0]?.cluster, ...connection } }],
    users: [{ name, user: users?.[0]?.user ?? {} }],
    contexts: [{ name, context: { cluster: clusterDomain, user: name } }],
    "current-context": name,
  };
}
