import { expect, test } from "vitest";
import { parseSnippet, SnippetError } from "../../../integrations/ingress-nginx/snippet/parser.ts";

function toWords(directives) {
  return directives.map(({ name, args, block }) => [name, ...args, ...(block ? [toWords(block)] : [])]);
}

test.each([
  [
    "a b;c\n\td ;",
    [
      ["a", "b"],
      ["c", "d"],
    ],
  ],
  ["# a; {\na b#c; # d", [["a", "b#c"]]],
  [String.raw`a "b; {c} \"d\"" 'e\'f' "";`, [["a", 'b; {c} "d"', "e'f", ""]]],
  [String.raw`a \.b\\c\;d "\t\n\x";`, [["a", String.raw`\.b\c\;d`, "\t\n\\x"]]],
  [`a b"c d'e f}g;`, [["a", 'b"c', "d'e", "f}g"]]],
  ["a ${b}c $;", [["a", "${b}c", "$"]]],
  ['if ($a = "b"){ c; }', [["if", "($a", "=", "b", ")", [["c"]]]]],
  ["a{b{}}", [["a", [["b", []]]]]],
])("parses %j", (text, expected) => {
  expect(toWords(parseSnippet(text))).toEqual(expected);
});

test.each([
  "a b",
  'a "b;',
  'a "b"c;',
  "a b\\",
  ";",
  "a {",
  "a { b }",
  "} location / { a;",
  "a \0;",
  "a;".repeat(501),
  `a ${"b".repeat(4096)};`,
  `${"a {".repeat(17)}${"}".repeat(17)}`,
])("rejects invalid syntax %#", (text) => {
  expect(() => parseSnippet(text)).toThrow(SnippetError);
});

test("a directive has the number of its first line", () => {
  expect(parseSnippet('# a\nb "c\nd";\ne;').map(({ line }) => line)).toEqual([2, 4]);
});
