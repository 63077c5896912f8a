// Parses and checks lines of the form `#> METHOD URL [Header:value] [body=BYTES] => STATUS [field=value]`.
import type { RawRequest, RawResponse } from "./client.ts";

export interface RequestCase {
  /** The line without `#>`. */
  text: string;
  request: RawRequest;
  /** Keyed by `status`, `service`, `path`, `upstream.HEADER` or a response header. An empty value means that the field is absent. */
  expected: Record<string, string>;
}

export function parseCaseFile(text: string): RequestCase[] {
  return [...text.matchAll(/^#> *(.*)$/gm)].map(([, line = ""]) => parseCase(line));
}

/** Quotes group words. `from=ADDRESS` sets the client's address. */
export function parseCase(text: string): RequestCase {
  const words = (text.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? []).map((word) => word.replace(/(["'])(.*?)\1/g, "$2"));
  const arrowIndex = words.indexOf("=>");
  const [method, url, ...options] = words.slice(0, arrowIndex);
  const [status, ...fields] = words.slice(arrowIndex + 1);
  if (arrowIndex < 0 || !url || !status)
    throw new Error(`A case must have the form "METHOD URL => STATUS", but is "${text}".`);
  const request: RawRequest = { method, url, headers: {} };
  for (const option of options) {
    const [name, value] = splitPair(option);
    if (option.startsWith("body=")) request.bodyLength = Number(value);
    else if (option.startsWith("from=")) request.sourceAddress = value;
    else request.headers = { ...request.headers, [name]: value };
  }
  return { text, request, expected: { status, ...Object.fromEntries(fields.map(splitPair)) } };
}

function splitPair(pair: string): [string, string] {
  const [, name = pair, value = ""] = /^([^:=]+)[:=](.*)$/.exec(pair) ?? [];
  return [name, value];
}

/** The values in `response` of the fields that `expected` names. */
export function getActualFields(
  { expected }: RequestCase,
  { status, headers, echo, body, certificateNames }: RawResponse,
): Record<string, string> {
  const fields: Record<string, string | number | undefined> = { status, body, certificate: certificateNames };
  for (const name of ["service", "path", "protocol"] as const) fields[name] = echo?.[name];
  const getField = (name: string): string | number | undefined => {
    if (name in fields) return fields[name];
    return name.startsWith("upstream.") ? echo?.headers[name.slice("upstream.".length)] : headers[name]?.join(", ");
  };
  return Object.fromEntries(Object.keys(expected).map((name) => [name, String(getField(name) ?? "")]));
}
