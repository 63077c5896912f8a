// Parses the text of a snippet annotation into directives, with the token rules of nginx's configuration reader.

export interface Directive {
  name: string;
  args: string[];
  /** Undefined for a directive that ends with a semicolon. */
  block?: Directive[];
  line: number;
}

/** A snippet that nginx rejects, or that has no conversion. The message never quotes an argument of a directive. */
export class SnippetError extends Error {}

/** nginx reads a word into a buffer of this size. */
const MAX_WORD_LENGTH = 4096;
const MAX_DEPTH = 16;
const MAX_DIRECTIVE_COUNT = 500;
const ESCAPES: Record<string, string> = { t: "\t", r: "\r", n: "\n" };
/** `#`, `}` and quotes are special only at the start of a word. `{` after `$` belongs to the word. */
const TOKEN =
  /[ \t\r\n]+|#[^\n]*|(?<punctuation>[;{}])|"(?<double>(?:[^"\\]|\\.)*)"|'(?<single>(?:[^'\\]|\\.)*)'|(?!["'])(?<bare>(?:\$\{*|\\.|[^ \t\r\n;{\\$])+)/sy;

interface Token {
  text: string;
  isPunctuation: boolean;
  line: number;
}

function* readTokens(text: string): Generator<Token> {
  const pattern = new RegExp(TOKEN);
  for (let line = 1; pattern.lastIndex < text.length;) {
    const match = pattern.exec(text);
    if (!match) throw new SnippetError(`line ${line}: a quote or an escape sequence is not terminated`);
    const { punctuation, double, single, bare } = match.groups ?? {};
    const quoted = double ?? single;
    if (quoted !== undefined && !/^[ \t\r\n;{)]?$/.test(text.charAt(pattern.lastIndex)))
      throw new SnippetError(`line ${line}: a closing quote must be followed by a space or a semicolon`);
    const word = quoted ?? bare;
    if (punctuation) yield { text: punctuation, isPunctuation: true, line };
    else if (word !== undefined) yield { text: decodeWord(word, line), isPunctuation: false, line };
    line += match[0].split("\n").length - 1;
  }
}

function decodeWord(word: string, line: number): string {
  if (word.length >= MAX_WORD_LENGTH) throw new SnippetError(`line ${line}: a word exceeds ${MAX_WORD_LENGTH} bytes`);
  if (word.includes("\0")) throw new SnippetError(`line ${line}: a word contains a NUL character`);
  return word.replace(/\\(["'\\trn])/g, (_, character: string) => ESCAPES[character] ?? character);
}

/** Throws a SnippetError for invalid syntax, including a `}` that would close the block around the snippet. */
export function parseSnippet(text: string): Directive[] {
  const parents: Directive[][] = [];
  let directives: Directive[] = [];
  let current: Directive | undefined;
  let directiveCount = 0;
  for (const { text: word, isPunctuation, line } of readTokens(text)) {
    if (!isPunctuation) {
      if (current) current.args.push(word);
      else current = { name: word, args: [], line };
    } else if (word === "}") {
      const parent = parents.pop();
      if (current || !parent) throw new SnippetError(`line ${line}: unexpected "}"`);
      directives = parent;
    } else {
      if (!current) throw new SnippetError(`line ${line}: unexpected "${word}"`);
      if (++directiveCount > MAX_DIRECTIVE_COUNT)
        throw new SnippetError(`the snippet has more than ${MAX_DIRECTIVE_COUNT} directives`);
      directives.push(current);
      if (word === "{") {
        if (parents.push(directives) > MAX_DEPTH)
          throw new SnippetError(`line ${line}: blocks are nested more than ${MAX_DEPTH} deep`);
        directives = current.block = [];
      }
      current = undefined;
    }
  }
  if (current) throw new SnippetError(`line ${current.line}: the directive does not end with a semicolon`);
  if (parents.length > 0) throw new SnippetError('a block does not end with "}"');
  return directives;
}
