import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { marked } from "marked";
import { expect, test } from "vitest";
import { REPOSITORY_ROOT } from "../support/project.ts";

function listTokens(path, ...types) {
  const tokens = [];
  void marked.walkTokens(marked.lexer(readFileSync(path, "utf8")), (token) => void tokens.push(token));
  return tokens.filter(({ type }) => types.includes(type));
}

/** GitHub's anchors for the headings of the Markdown file `path`. */
const listAnchors = (path) =>
  listTokens(path, "heading").map(({ text }) =>
    text
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test.for(globSync(["*.md", "docs/*.md"], { cwd: REPOSITORY_ROOT }))("the relative links of %s resolve", (page) => {
  const pagePath = join(REPOSITORY_ROOT, page);
  const brokenLinks = listTokens(pagePath, "link", "image")
    .map(({ href }) => href)
    .filter((href) => {
      if (URL.canParse(href)) return false;
      const [file, anchor] = href.split("#");
      const target = file ? resolve(dirname(pagePath), file) : pagePath;
      return !existsSync(target) || (anchor !== undefined && !listAnchors(target).includes(anchor));
    });
  expect(brokenLinks).toEqual([]);
});
