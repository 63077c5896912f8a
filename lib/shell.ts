/** Quotes `word` as one argument for a POSIX shell or for virsh. */
export function quoteShellWord(word: string): string {
  return `'${word.replaceAll("'", `'\\''`)}'`;
}
