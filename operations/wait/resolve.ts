// Converts the config of a wait to the arguments of its step.
import * as z from "zod";
import { parseSection } from "../../config/schema.ts";
import type { MergePatch, ObjectRef } from "../../kubernetes/objects.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { isSecretKind, type TargetKind } from "../targets/kind.ts";
import type { JsonPath } from "./json-path.ts";
import type { Criteria } from "./predicates.ts";
import { PRESETS } from "./presets.ts";
import { getSelection, type ObjectsConfig, type WaitConfig, waitSchema, type WebhookConfig } from "./schema.ts";

export interface WaitSpec {
  checks: ObjectCheck[];
  probes: WebhookProbe[];
  stableFor?: string;
  timeout: string;
}

/** Objects of one kind, and the criteria that they must meet. Without `predicates`, the kind's status rule applies. */
export interface ObjectCheck extends TargetKind, Criteria {
  allNamespaces: boolean;
  /** If empty, the check applies to all objects that match `selector`. */
  names: string[];
  selector?: string;
  minCount: number;
  outputs: Record<string, JsonPath>;
  /** Limits a wait for deletion to the objects with these UIDs. */
  targetUids?: string[];
  /** `ObjectQuery.relistKey`. */
  relistKey?: string;
}

export interface WebhookProbe extends Omit<WebhookConfig, "object"> {
  ref: ObjectRef;
  manifest: MergePatch;
  redactsValues: boolean;
}

const manifestSchema = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z
    .looseObject({ name: z.string().default("pulumi-runbooks-probe"), namespace: z.string().optional() })
    .prefault({}),
});

export function resolveWait(entry: string, config: unknown, isSecret: boolean): WaitSpec {
  return buildWaitSpec(entry, parseSection(entry, waitSchema, config), isSecret);
}

export function buildWaitSpec(entry: string, config: WaitConfig, isSecret: boolean): WaitSpec {
  const { objects, webhooks, preset, deploy, stableFor, timeout } = config;
  const presetConfig = preset && deploy ? waitSchema.parse(PRESETS[preset]) : { objects: [], webhooks: [] };
  const checks = [...objects, ...presetConfig.objects].map((item) => buildCheck(entry, item, isSecret));
  const probes = [...webhooks, ...presetConfig.webhooks].map(({ object, ...webhook }, index) => {
    const manifest = parseSection(`${entry}.webhooks.${index}.object`, manifestSchema, object);
    const { apiVersion, kind, metadata } = manifest;
    const ref = { apiVersion, kind, namespace: metadata.namespace, name: metadata.name };
    return { ...webhook, ref, manifest: manifest as MergePatch, redactsValues: isSecret || isSecretKind(kind) };
  });
  return { checks, probes, stableFor, timeout };
}

function buildCheck(entry: string, config: ObjectsConfig, isSecret: boolean): ObjectCheck {
  const { kind, apiVersion, allNamespaces, minCount = 1, outputs, failOn } = config;
  const { names, namespaces, selector } = getSelection(config);
  const target = { entry, kind, apiVersion, namespace: namespaces[0], allNamespaces, names, selector };
  const redactsValues = isSecret || isSecretKind(kind);
  return { ...target, minCount, outputs, predicates: config.for, failOn, redactsValues };
}

/** The maps in the list `key` of `config`, which may be invalid. */
function getListItems(config: unknown, key: string): Record<string, unknown>[] {
  return isPlainObject(config) ? [config[key]].flat().filter(isPlainObject) : [];
}

export function getSecretNames(config: unknown): string[] {
  return getListItems(config, "objects").flatMap(({ kind, outputs }) =>
    isSecretKind(kind) && isPlainObject(outputs) ? Object.keys(outputs) : [],
  );
}

/** Whether `config` has a Secret's manifest, or a value with which a predicate compares a Secret's field. */
export function containsSecret(config: unknown): boolean {
  const hasValue = (predicate: unknown): boolean => typeof predicate === "string" && /=.*=/s.test(predicate);
  return (
    getListItems(config, "objects").some(
      (item) => isSecretKind(item.kind) && [item.for, item.failOn].flat().some(hasValue),
    ) || getListItems(config, "webhooks").some(({ object }) => isPlainObject(object) && isSecretKind(object.kind))
  );
}
