// Reads the input of the `runbook ingress` commands, from files or from the live cluster.
import { isCopy, observeRouting, type Routing } from "../../integrations/haproxy/routing.ts";
import { getIngressClassName } from "../../integrations/ingress-nginx/classes.ts";
import { readManifests } from "../../integrations/ingress-nginx/manifest-reader.ts";
import { Client } from "../../kubernetes/client.ts";
import type { Ingress } from "../../kubernetes/kinds.ts";
import type { Connection } from "../../kubernetes/kubeconfig.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { createError, type Diagnostic, RunbookError } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";

export interface InputFlags extends Connection {
  namespace?: string;
  nginxClass?: string[];
  haproxyClass?: string;
}

export interface IngressInput {
  /** The Ingresses of all classes, with the first nginx controller that was found. */
  routing: Routing;
  classRoutings: Routing[];
  /** Whether `--namespace` selects `ingress`. */
  isSelected: (ingress: Ingress) => boolean;
  /** Describes the Ingresses that have another class. Undefined if there are none. */
  skippedText?: string;
  /** Warnings about the files. */
  diagnostics: Diagnostic[];
}

/** Reads the live cluster if `paths` is empty. Throws if the input has Ingresses, and all of them are skipped. */
export async function readIngressInput(paths: string[], flags: InputFlags): Promise<IngressInput> {
  const { namespace, haproxyClass = "haproxy", nginxClass: classNames = ["nginx"] } = flags;
  const files = paths.length > 0 ? await readManifests(paths, namespace) : undefined;
  const reader = files ?? new ObjectCache(await Client.connect(flags));
  const classRoutings = await Promise.all(
    classNames.map((nginxClass) => observeRouting(reader, { nginxClass, haproxyClass })),
  );
  const routing = classRoutings.reduce(mergeRoutings);
  const isSelected = ({ metadata }: Ingress): boolean =>
    files !== undefined || namespace === undefined || metadata.namespace === namespace;

  const checked = new Set([...routing.ingresses, ...routing.migrated].filter(isSelected));
  const skipped = routing.cluster.ingresses.filter(
    (ingress) => isSelected(ingress) && !checked.has(ingress) && !isCopy(ingress),
  );
  const counts = [...Map.groupBy(skipped, getIngressClassName)].map(
    ([className = "no class", { length }]) => `${className}: ${length}`,
  );
  const skippedText =
    skipped.length > 0
      ? `${skipped.length} Ingresses do not have the class ${classNames.join(" or ")} (${formatList(counts)})`
      : undefined;
  const diagnostics = files?.diagnostics ?? [];
  if (checked.size === 0 && skippedText) {
    const hint = "Pass each class that nginx serves with --nginx-class.";
    const error = createError("ingress/class-not-found", `No Ingress was checked: ${skippedText}.`, hint);
    throw new RunbookError(...diagnostics, error);
  }
  if (checked.size === 0 && diagnostics.length > 0) {
    const message = "No Ingress was checked, and files were skipped.";
    throw new RunbookError(...diagnostics, createError("ingress/empty-input", message, "Pass rendered manifests."));
  }
  return { routing, classRoutings, isSelected, skippedText, diagnostics };
}

function mergeRoutings(first: Routing, second: Routing): Routing {
  const served = new Set([...first.ingresses, ...second.ingresses]);
  return {
    ...(first.nginx.workloads.length > 0 ? first : second),
    ingresses: first.cluster.ingresses.filter((ingress) => served.has(ingress)),
    getObject(ref) {
      const object = first.getObject(ref);
      return typeof object === "object" ? object : second.getObject(ref);
    },
  };
}
