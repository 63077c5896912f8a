// Detects secrets inside config strings, such as a password in `customServiceConfig`.
import { type FieldPath, formatFieldPath, listChildren } from "../../lib/field-path.ts";
import { quoteShellWord } from "../../lib/shell.ts";

/** The importer prints this text in place of a string with a secret. Validation rejects it. */
export const SECRET_PLACEHOLDER = "SET THIS AS A SECRET";

/** Matches from the end of an option's name to the start of its value. */
const SECRET_OPTION =
  /(pass(word|wd|phrase)|[_-]pass|pwd|secret|token|keys?)["']?[ \t]*[=:][ \t]*(\r?\n[ \t]+)?(?=\S)/gi;
/** As in `transport_url`. The lookahead excludes `host:port/path@`. */
const URL_WITH_PASSWORD = /:\/\/[^\s/:@]*:(?!\d+\/)[^\s@]{1,500}@/;
/** The values of any option that are not secret: a boolean, an empty string, and a variable of the operator's templates. */
const PUBLIC_VALUE = /^(true|false|""|''|\{\{ ?\.\w+ ?\}\}),?[ \t]*(\r?\n|$)/i;
/** The values of a `key` option that are not secret: an OpenSSH or PEM public key, and the path of a key file. */
const PUBLIC_KEY_VALUE =
  /^\\?["']?((sk-)?(ssh|ecdsa)-[\w@.-]+\s+AAAA|-----BEGIN (RSA )?PUBLIC KEY|\/(etc|var|run|opt|usr)\/)/;
/** Longer than each prefix that the two patterns above test. */
const MAX_VALUE_LENGTH = 200;

/** Decides whether state encrypts the config, where a false positive costs nothing. */
export function mayContainSecret(text: string): boolean {
  return text.search(SECRET_OPTION) >= 0 || containsSecret(text);
}

export function containsSecret(text: string): boolean {
  const hasSecretValue = ({ 0: option, index }: RegExpExecArray): boolean => {
    const value = text.slice(index + option.length, index + option.length + MAX_VALUE_LENGTH);
    return !PUBLIC_VALUE.test(value) && !(/^key/i.test(option) && PUBLIC_KEY_VALUE.test(value));
  };
  return (
    text.includes("PRIVATE KEY") || URL_WITH_PASSWORD.test(text) || text.matchAll(SECRET_OPTION).some(hasSecretValue)
  );
}

/** The command that stores its standard input, without one final newline, at `path` in the section. */
export function formatSetSecretCommand(path: FieldPath): string {
  return `pulumi config set --secret --path ${quoteShellWord(`runbooks:ironic.${formatFieldPath(path)}`)}`;
}

/** The paths of the strings in `value` for which `test` is true. */
export function findStringPaths(value: unknown, test: (text: string) => boolean, path: FieldPath = []): FieldPath[] {
  if (typeof value === "string") return test(value) ? [path] : [];
  return listChildren({ path, value }).flatMap((child) => findStringPaths(child.value, test, child.path));
}
