// The differences that a verification finds, and their acceptance by name.

export interface Difference {
  /** `SUBJECT:ASPECT` or `SUBJECT:ASPECT:LOCATION`. It depends on neither the addresses nor the responses. */
  name: string;
  /** The first request that showed the difference. */
  request: string;
  old: string;
  new: string;
  /** The status of the new controller's response. */
  newStatus?: number;
}

/** The subject of a difference that belongs to no Ingress. */
export const CONTROLLER_SUBJECT = "controller";

export const ACCEPTANCE_SYNTAX =
  "the name of a difference, such as shop/web:status, or *:ASPECT for an aspect other than exposed";

export function isValidAcceptance(acceptance: string): boolean {
  return (
    /^(\*(?!:exposed\b)|controller|[^\s/:*]+\/[^\s/:*]+):[\w-]+(:.+)?$/.test(acceptance) && !/^\*:.*:/.test(acceptance)
  );
}

/** Returns the acceptances that cover `name`: itself, its subject and aspect, and its aspect for every subject. */
export function listAcceptances(name: string): string[] {
  const [subject, aspect] = name.split(":", 2);
  return [name, `${subject}:${aspect}`, ...(aspect === "exposed" ? [] : [`*:${aspect}`])];
}

export function isDifferenceAccepted({ name }: Difference, acceptances: ReadonlySet<string>): boolean {
  return listAcceptances(name).some((acceptance) => acceptances.has(acceptance));
}

export function describeDifference(difference: Difference): string {
  return `${difference.name}: ${difference.request}: old: ${difference.old}; new: ${difference.new}`;
}
