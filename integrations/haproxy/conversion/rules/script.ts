// Converts the directives of nginx's rewrite phase: `if`, `set`, `return`, `rewrite` and `break`.
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import { type ResponseRule, type RuleBuilder, selectStatements, type Statement } from "./builder.ts";
import { quotePattern, quoteWord } from "./escape.ts";
import type { ResponseHeaders } from "./response-headers.ts";
import { addError, addRedirect, addText, REDIRECT_STATUS } from "./responses.ts";
import {
  addRewrite,
  BREAK_VARIABLE,
  addMatchCondition,
  createCaptureResolver,
  type RegexMatch,
  URI,
} from "./rewrite.ts";
import { inheritValue } from "./statements.ts";
import {
  declareAssignment,
  parseTemplate,
  type Resolver,
  resolveVariable,
  toExpression,
  toFormat,
} from "./variables.ts";

export interface ScriptContext {
  builder: RuleBuilder;
  headers: ResponseHeaders;
  /** The enclosing blocks, outermost first. The last has the directives to convert. */
  blocks: Statement[][];
  /** The rules of every scope in the block, apart from those of its directives. */
  baseRules: ResponseRule[];
  /** The path of a location that matches exactly. */
  exactPath?: string;
  isServer?: boolean;
  /** Resolves the captures of the last regular expression. */
  captures?: Resolver;
  /** Answers a request with 401, which `auth-signin` turns into a redirect. */
  addUnauthorized?: () => void;
}

const OPERAND_VARIABLE = "txn.rb_operand";

/** nginx splits the condition into words first, and then removes the parentheses. */
function removeParentheses(args: string[]): string[] {
  const words = [...args];
  if (!words[0]?.startsWith("(") || !words.at(-1)?.endsWith(")")) throw new SnippetError("the condition is invalid");
  if (words.at(-1) === ")") words.pop();
  else words.push(words.pop()?.slice(0, -1) ?? "");
  return words[0] === "(" ? words.slice(1) : words.with(0, words[0].slice(1));
}

export function convertCondition(builder: RuleBuilder, args: string[]): { condition: string; match?: RegexMatch } {
  const [variable = "", operator, operand, ...rest] = removeParentheses(args);
  if (!/^\$\w+$/.test(variable) || rest.length > 0) throw new SnippetError("the condition has no conversion");
  const subject = toExpression([resolveVariable(builder, variable.slice(1))]);
  if (operator === undefined)
    return { condition: `!${addMatchCondition(builder, { subject, pattern: "\\A0?\\z", ignoreCase: false })}` };
  if (operand === undefined || !/^!?(=|~\*?)$/.test(operator)) throw new SnippetError("the operator is invalid");
  const negation = operator.startsWith("!") ? "!" : "";
  if (operator.includes("~")) {
    const match = { subject, pattern: operand, ignoreCase: operator.endsWith("*") };
    return { condition: negation + addMatchCondition(builder, match), match: negation ? undefined : match };
  }
  if (!operand.includes("$"))
    return { condition: `${negation}{ ${quoteWord(subject)} ${quotePattern("str", operand)} }` };
  builder.addRequestRule(`set-var-fmt(${OPERAND_VARIABLE}) ${toFormat(parseTemplate(builder, operand))}`);
  return { condition: `${negation}{ ${quoteWord(`${subject},strcmp(${OPERAND_VARIABLE})`)} -m int 0 }` };
}

/** Copies the subject of a match, because the block may assign the variable before it reads a capture. */
function storeCaptures(builder: RuleBuilder, match: RegexMatch | undefined, block: Statement[]): Resolver | undefined {
  if (!match || !block.some(({ args }) => args.some((argument) => /\$[1-9]/.test(argument)))) return undefined;
  builder.addRequestRule(`set-var-fmt(${OPERAND_VARIABLE}) ${toFormat([{ expression: match.subject }])}`);
  return createCaptureResolver({ ...match, subject: `var(${OPERAND_VARIABLE})` });
}

function addIf(context: ScriptContext, { args, block = [] }: Statement): void {
  const { builder, headers, baseRules } = context;
  const { condition, match } = convertCondition(builder, args);
  const blocks = [...context.blocks, block];
  const isInBlock = builder.enterScope([...baseRules, ...headers.listRules(blocks)], condition);
  builder.withConditions([isInBlock], () => {
    const isRegex = args.some((argument) => /^!?~\*?$/.test(argument));
    addScript({ ...context, blocks, captures: isRegex ? storeCaptures(builder, match, block) : context.captures });
  });
}

function addReturn(context: ScriptContext, [code = "", argument]: string[]): void {
  const { builder, captures, blocks, exactPath, addUnauthorized } = context;
  const parse = (text: string): ReturnType<typeof parseTemplate> => parseTemplate(builder, text, captures);
  if (argument === undefined && /^(https?:\/\/|\$scheme)/.test(code)) return addRedirect(builder, 302, parse(code));
  if (!/^[2-5]\d\d$/.test(code)) throw new SnippetError("the status must be from 200 to 599");
  const status = Number(code);
  if (REDIRECT_STATUS.test(code) && argument) return addRedirect(builder, status, parse(argument));
  if (status === 204 || status === 304) return builder.addFinalRule(`return status ${status}`);
  if (argument || status < 300) {
    const defaultType = inheritValue(blocks, "default_type") ?? builder.context.settings["default-type"] ?? "text/html";
    return addText(builder, status, parse(argument ?? ""), [exactPath ?? { expression: URI }], defaultType);
  }
  if (status === 444) builder.addFinalRule("reject");
  else if (status === 401 && addUnauthorized) addUnauthorized();
  else addError(builder, status);
}

function addStatement(context: ScriptContext, statement: Statement): void {
  const { builder, captures } = context;
  const { name, args } = statement;
  if (name === "if") addIf(context, statement);
  else if (name === "return") addReturn(context, args);
  else if (name === "rewrite") addRewrite(builder, args, context.isServer);
  else if (name === "break") builder.addRequestRule(`set-var(${BREAK_VARIABLE}) bool(true)`);
  else {
    const [variable = "", value = ""] = args;
    const format = toFormat(parseTemplate(builder, value, captures));
    builder.addRequestRule(`set-var-fmt(${declareAssignment(builder, variable)}) ${format}`);
  }
}

function canBreak({ name, args, block = [] }: Statement): boolean {
  return name === "break" || (name === "rewrite" && args[2] === "break") || block.some(canBreak);
}

function hasRegex({ name, args, block = [] }: Statement): boolean {
  return name === "rewrite" || (name === "if" && (args.some((word) => word.includes("~")) || block.some(hasRegex)));
}

export function addScript(context: ScriptContext): void {
  const { builder, blocks } = context;
  let { captures } = context;
  let conditions: string[] = [];
  const statements = selectStatements(blocks.at(-1) ?? [], "if", "set", "return", "rewrite", "break");
  for (const statement of statements) {
    // The snippet of another Ingress in this backend may have left a value.
    if (conditions.length === 0 && statement !== statements.at(-1) && canBreak(statement))
      builder.addRequestRule(`unset-var(${BREAK_VARIABLE})`);
    builder.attempt(statement, () => {
      builder.withConditions(conditions, () => addStatement({ ...context, captures }, statement));
    });
    if (canBreak(statement)) conditions = [`!{ var(${BREAK_VARIABLE}) -m found }`];
    // Each regular expression replaces the captures, even if it does not match.
    if (hasRegex(statement)) captures = undefined;
  }
}
