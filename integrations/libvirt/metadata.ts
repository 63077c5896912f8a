// This tool's element in the <metadata> of a domain or network. The element and attribute names are stored.
import type { XmlElement } from "@rgrove/parse-xml";
import { type Attributes, getAttributes, type Markup, xml } from "./xml.ts";

export const METADATA_NAMESPACE = "urn:pulumi-runbooks:1";

/** A section can add attributes. */
export interface DomainMetadata extends Attributes {
  stack: string;
  /** Absent in the metadata of older releases. */
  stackId?: string;
  entry: string;
  pool: string;
  /** The name of the network or bridge. */
  link: string;
  /** The name of the disk's volume. */
  disk: string;
  /** The name of the boot config's volume. */
  config?: string;
  /** The address that the stack last reserved. If absent, a reservation for the domain's MAC is not the stack's. */
  address?: string;
  createdAt: string;
}

/** `virsh metadata` requires an unqualified element, and adds the namespace itself. */
export function buildMetadataXml(fields: Attributes, isQualified = true): Markup {
  const attributes = Object.entries(fields).flatMap(([key, value]) => (value ? xml` ${key}="${value}"` : []));
  return isQualified
    ? xml`<runbooks:mark xmlns:runbooks="${METADATA_NAMESPACE}"${attributes}/>`
    : xml`<mark${attributes}/>`;
}

export function parseMetadata(root: XmlElement): Attributes | undefined {
  const attributes = getAttributes(root, "metadata/mark").find((mark) =>
    Object.values(mark).includes(METADATA_NAMESPACE),
  );
  return attributes && Object.fromEntries(Object.entries(attributes).filter(([key]) => !key.startsWith("xmlns")));
}

/** `buildMetadataXml` omits empty values. An absent owner must stay empty, because `undefined` matches every owner. */
export function parseDomainMetadata(root: XmlElement): DomainMetadata | undefined {
  const attributes = parseMetadata(root);
  return attributes && { stack: "", entry: "", pool: "", link: "", disk: "", createdAt: "", ...attributes };
}
