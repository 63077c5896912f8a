// Parses the error messages that Argo CD copies into an Application's status, which has no structured equivalent.

/** Whether the API server rejected an update of the Job `name` because its pod template or selector is immutable. */
export function isImmutableJobError(name: string, message = ""): boolean {
  const start = message.indexOf(`Job.batch "${name}" is invalid`);
  return start >= 0 && /field is immutable|spec\.selector: Required value/.test(message.slice(start));
}

/** Whether the manifest itself is invalid, so that no retry can succeed. A conflict with a live object is transient. */
export function isPermanentError(message: string): boolean {
  if (/field is immutable|Job\.batch|already allocated/.test(message)) return false;
  return /is invalid|cannot be handled as|strict decoding error|is not permitted in project/.test(message);
}

export function isBlockedBySyncWindow(message = ""): boolean {
  return message.includes("sync window");
}

export function mentionsApplication(name: string, message = ""): boolean {
  return message.includes(`Application/${name}`);
}

export function parseAllocatedPorts(message = ""): number[] {
  return (message.match(/(?<=Invalid value: )\d+(?=: provided port is already allocated)/g) ?? []).map(Number);
}

export function parseUnreachableWebhooks(message = ""): string[] {
  return message.match(/(?<=failed calling webhook ")[^"]+(?=")/g) ?? [];
}

/** The API server and kubectl quote whole specs and patches, including any password that a chart rendered into them. */
export function redactObjectDumps(message: string): string {
  return message
    .replace(/error when (patching|replacing|creating) "[^"]*": /g, "")
    .replace(/(Invalid value: |applying patch:\s*)"?(?:[{[&]|\w+\.\w+\{|map\[).*?(: field is immutable|$)/gs, "$1…$2");
}
