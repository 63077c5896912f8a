/** Has the form `area/name`, and never changes. docs/diagnostics.md lists the codes. */
export type DiagnosticCode = `${string}/${string}`;

/** An error, warning or note for the user. Code may branch on `code` and `object`, but never on the text. */
export interface Diagnostic {
  code: DiagnosticCode;
  severity: "error" | "warning" | "info";
  /** The display name of the affected object, or a config path. */
  object?: string;
  message: string;
  /** The next step for the user. */
  hint?: string;
}

const ERROR_BRAND = Symbol.for("pulumi-runbooks.RunbookError");

/** An expected failure, which is printed without a stack trace. */
export class RunbookError extends Error {
  readonly diagnostics: Diagnostic[];

  static {
    Object.defineProperty(this.prototype, ERROR_BRAND, { value: true });
    // A step from another npm package may throw the error of its own copy of this package.
    Object.defineProperty(this, Symbol.hasInstance, {
      value(this: unknown, value: unknown): boolean {
        if (this !== RunbookError) return Function.prototype[Symbol.hasInstance].call(this, value);
        return value instanceof Error && ERROR_BRAND in value;
      },
    });
  }

  constructor(...diagnostics: Diagnostic[]) {
    super(diagnostics.map(formatDiagnostic).join("\n"));
    this.diagnostics = diagnostics;
    this.stack = "";
  }
}

export function createError(code: DiagnosticCode, message: string, hint: string, object?: string): Diagnostic {
  return { code, severity: "error", object, message, hint };
}

export function createWarning(code: DiagnosticCode, message: string, hint?: string, object?: string): Diagnostic {
  return { code, severity: "warning", object, message, hint };
}

export function throwError(code: DiagnosticCode, message: string, hint: string, object?: string): never {
  throw new RunbookError(createError(code, message, hint, object));
}

/** Keeps only the fields of `Diagnostic`, and replaces the severity. */
export function toWarning({ code, message, hint, object }: Diagnostic): Diagnostic {
  return createWarning(code, message, hint, object);
}

/** The diagnostics of an expected failure. Any other error is a bug, and is rethrown. */
export function getDiagnostics(error: unknown): Diagnostic[] {
  if (error instanceof RunbookError) return error.diagnostics;
  throw error;
}

export function getErrorMessage(error: unknown): string {
  // An AggregateError from a connection that failed on every address of a host has a code and no message.
  return error instanceof Error ? error.message || String((error as NodeJS.ErrnoException).code) : String(error);
}

export function formatDiagnostic({ code, severity, message, hint }: Diagnostic): string {
  const text = `${severity === "info" ? "" : `[${code}] `}${message}${hint ? `\n  Next: ${hint}` : ""}`;
  // Text from a cluster must not send control sequences to the terminal.
  return text.replace(/(?!\n)\p{Cc}/gu, " ");
}

/** A bulleted list without duplicates. */
export function formatDiagnostics(diagnostics: Diagnostic[]): string {
  return [...new Set(diagnostics.map(formatDiagnostic))].map((text) => `- ${text}`).join("\n");
}
