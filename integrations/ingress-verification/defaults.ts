// The defaults that the command and the cutover share. The CLI loads this module at start-up.

/** Requests per second to each controller. */
export const DEFAULT_RATE = 1000;
export const DEFAULT_TIMEOUT = "10s";
