import { parseXml, XmlElement } from "@rgrove/parse-xml";
import { throwError } from "../../lib/diagnostics.ts";

type TemplateValue = string | number | Markup | Markup[] | false | undefined;
export type Attributes = Record<string, string | undefined>;

export interface Markup {
  text: string;
}

/** A template tag that escapes strings, inserts `Markup` verbatim, and omits `false` and `undefined`. */
export function xml(literals: TemplateStringsArray, ...values: TemplateValue[]): Markup {
  const renderValue = (value: TemplateValue = false): string => {
    if (Array.isArray(value)) return value.map(renderValue).join("");
    if (typeof value === "object") return value.text;
    return value === false ? "" : String(value).replace(/[&<>'"]/g, (character) => `&#${character.charCodeAt(0)};`);
  };
  return { text: String.raw({ raw: literals }, ...values.map(renderValue)) };
}

export function parseXmlRoot(text: string | undefined): XmlElement | undefined {
  return text ? (parseXml(text).root ?? undefined) : undefined;
}

/** `path` has the form `devices/disk`. Namespace prefixes are ignored, because libvirt can rewrite them. */
export function findElements(root: XmlElement | undefined, path: string): XmlElement[] {
  let elements = root ? [root] : [];
  for (const name of path.split("/"))
    elements = elements
      .flatMap(({ children }) => children.filter((node) => node instanceof XmlElement))
      .filter((child) => child.name.split(":").at(-1) === name);
  return elements;
}

export function findText(root: XmlElement | undefined, path: string): string | undefined {
  return findElements(root, path)[0]?.text;
}

/** Like `findText`, for a required element. */
export function getText(root: XmlElement | undefined, path: string): string {
  const hint = "Use libvirt 7.1 or later.";
  return findText(root, path) ?? throwError("libvirt/command-failed", `libvirt returned XML without ${path}.`, hint);
}

export function getAttributes(root: XmlElement | undefined, path: string): Attributes[] {
  return findElements(root, path).map(({ attributes }) => ({ ...attributes }));
}
