// Observes nginx, HAProxy and the Ingresses that they serve, on a cluster or in manifest files.
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import * as kinds from "../../kubernetes/kinds.ts";
import { getDisplayName, isTerminating, type KubeObject, type ObjectRef } from "../../kubernetes/objects.ts";
import type { Workload } from "../../kubernetes/status/rollout.ts";
import {
  getIngressClassName,
  getNginxScope,
  type IngressClass,
  isDefaultClass,
  isInScope,
  type NginxScope,
} from "../ingress-nginx/classes.ts";
import {
  findNginxControllers,
  type IngressController,
  type ObjectReader,
  observeController,
} from "../ingress-nginx/controllers.ts";
import { findHAProxyControllers } from "./controller.ts";
import type { ConversionInput } from "./conversion/ingresses.ts";
import { restoreOriginal } from "./conversion/migrated.ts";
import { listReferences } from "./conversion/sources.ts";

/** Identifies a converted copy of an Ingress. The value is HAProxy's class. */
export const COPY_LABEL = "pulumi-runbooks/copy-for";
const ACME_SOLVER_LABEL = "acme.cert-manager.io/http01-solver";

/** The Applications are `namespace/name`. */
interface ControllerNames {
  nginxClass: string;
  haproxyClass: string;
  nginxApplications?: string[];
  haproxyApplication?: string;
}

export interface Issuer extends KubeObject {
  spec?: { acme?: { solvers?: { http01?: { ingress?: { class?: string; ingressClassName?: string } } }[] } };
}

export interface Routing extends ConversionInput {
  nginx: IngressController;
  haproxy: IngressController;
  scope: NginxScope;
  nginxClasses: IngressClass[];
  /** The object for which the config accepts a risk that concerns all of nginx's Ingresses. It may not exist. */
  nginxClassRef: ObjectRef;
  /** Undefined if cert-manager is installed and listing its issuers is forbidden. */
  issuers?: Issuer[];
  isPartial?: boolean;
  cluster: { ingresses: kinds.Ingress[]; classes: IngressClass[]; workloads: Workload[]; services: kinds.Service[] };
}

/** `recordedScope` adds the Ingresses that nginx served before a retirement deleted its objects. */
export async function observeRouting(
  reader: ObjectReader,
  { nginxClass, haproxyClass, nginxApplications, haproxyApplication }: ControllerNames,
  recordedScope: Partial<NginxScope> = {},
): Promise<Routing> {
  const [cluster, issuers] = await Promise.all([listClusterObjects(reader), listIssuers(reader)]);
  const { workloads, services, classes } = cluster;
  const controllerId = classes.find(({ metadata }) => metadata.name === nginxClass)?.spec?.controller;
  const nginxClasses = classes.filter(
    ({ spec, metadata }) => metadata.name === nginxClass || (controllerId && spec?.controller === controllerId),
  );
  const haproxyApplications = haproxyApplication ? [haproxyApplication] : [];
  const nginxWorkloads = findNginxControllers(workloads, nginxClass, controllerId, nginxApplications);
  const haproxyWorkloads = findHAProxyControllers(workloads, haproxyClass, haproxyApplications);
  const hasNginx = nginxWorkloads.length > 0;

  // The API server assigns the default class on creation, so only an Ingress in a file has yet to receive it.
  const mayBeDefaultClass = nginxClasses.some(isDefaultClass) || (!hasNginx && !classes.some(isDefaultClass));
  const classNames = nginxClasses.map(({ metadata }) => metadata.name);
  const scope = getNginxScope(nginxWorkloads, cluster, {
    ...recordedScope,
    classNames: [nginxClass, ...classNames, ...(recordedScope.classNames ?? [])],
    servesIngressWithoutClass: reader.isPartial ? mayBeDefaultClass : recordedScope.servesIngressWithoutClass,
  });
  const owners = cluster.ingresses.filter(isCopy).flatMap(({ metadata }) => metadata.ownerReferences ?? []);
  const copiedUids = new Set(owners.map(({ uid }) => uid));
  const originals = cluster.ingresses.filter(
    (ingress) => !isCopy(ingress) && !isTerminating(ingress) && !ingress.metadata.labels?.[ACME_SOLVER_LABEL],
  );
  const ingresses = originals.filter((ingress) => {
    // After nginx's removal, a copy shows that nginx served an Ingress that has no class.
    const servesIngressWithoutClass =
      scope.servesIngressWithoutClass || (!hasNginx && copiedUids.has(ingress.metadata.uid));
    return isInScope(ingress, { ...scope, servesIngressWithoutClass });
  });
  const migrated = originals.filter((ingress) => getIngressClassName(ingress) === haproxyClass);

  const [nginx, haproxy, getObject] = await Promise.all([
    observeController(reader, nginxWorkloads, services, nginxApplications),
    observeController(reader, haproxyWorkloads, services, haproxyApplications),
    readReferencedObjects(reader, [...ingresses, ...migrated.flatMap((item) => restoreOriginal(item) ?? [])], services),
  ]);
  const nginxClassRef = { ...kinds.INGRESS_CLASS, name: nginxClass };
  const input = { ingresses, migrated, copiedUids, getObject, isPartial: reader.isPartial };
  return { ...input, nginx, haproxy, scope, nginxClasses, nginxClassRef, issuers, cluster };
}

async function listClusterObjects(reader: ObjectReader): Promise<Routing["cluster"]> {
  const [ingresses, classes, services, ...workloads] = await Promise.all([
    reader.list<kinds.Ingress>(kinds.INGRESS),
    reader.list<IngressClass>(kinds.INGRESS_CLASS),
    reader.list<kinds.Service>(kinds.SERVICE),
    ...[kinds.DEPLOYMENT, kinds.DAEMON_SET].map((kind) => reader.list<Workload>(kind)),
  ]);
  return { ingresses, classes, services, workloads: workloads.flat() };
}

async function listIssuers(reader: ObjectReader): Promise<Issuer[] | undefined> {
  const { apiVersion } = kinds.CERTIFICATE;
  const requests = ["Issuer", "ClusterIssuer"].map((kind) => reader.list<Issuer>({ apiVersion, kind }));
  const lists = await Promise.all(requests).catch(ignoreForbidden);
  return lists?.flat() ?? ((await reader.findKind?.("Issuer", apiVersion)) ? undefined : []);
}

/** Reads each object by name, so that the identity needs no permission to list all Secrets. */
async function readReferencedObjects(
  reader: ObjectReader,
  ingresses: kinds.Ingress[],
  services: kinds.Service[],
): Promise<Routing["getObject"]> {
  const refs = new Map(ingresses.flatMap(listReferences).map((ref) => [getDisplayName(ref), ref]));
  const lists = await Promise.all(refs.values().map((ref) => reader.list<kinds.DataObject>(ref)));
  const objects = new Map([...lists.flat(), ...services].map((object) => [getDisplayName(object), object]));
  return (ref) => objects.get(getDisplayName(ref)) ?? (reader.isPartial ? "unknown" : undefined);
}

export function isControllerMissing({ nginx, ingresses }: Routing): boolean {
  return nginx.workloads.length === 0 && ingresses.length > 0;
}

export function isCopy({ metadata }: kinds.Ingress): boolean {
  return metadata.labels?.[COPY_LABEL] !== undefined;
}
