// The conventions by which Pulumi's engine masks secrets in its output.

export const REDACTED_SECRET = "[secret]";

/** A shorter secret would match parts of ordinary words. */
export const MIN_SECRET_LENGTH = 3;
