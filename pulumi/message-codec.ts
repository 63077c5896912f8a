// Messages reach the CLI through the engine's log, because only the engine knows every secret of the config. It replaces
// each secret of three or more characters wherever the secret occurs in a log line. A frame therefore has two parts:
//
//   START  structure  (SEPARATOR text)*  END
//
// The structure is the message as JSON, without its texts, and with FILLER after every second character, so that no
// secret can match it. The texts are not JSON strings, so that a secret with a quote or a newline does match.
import { parseJson } from "../lib/json.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { type Message, messageSchema } from "./protocol.ts";

const START = "\x02";
const END = "\x03";
const FILLER = "\x16";
const SEPARATOR = "\x1f";
const DELIMITERS = new RegExp(`[${START}${END}${SEPARATOR}]`, "g");
const FRAME = new RegExp(`${START}([^${START}${END}]*)${END}`, "g");

/** The fields that hold identifiers or HMACs. Every other string of a message is a text, and is masked. */
const STRUCTURAL_FIELDS = new Set(["type", "code", "severity", "verb", "name", "step", "clusterId", "approvals"]);

/** `transformText` is applied to each text, before the engine masks it. */
export function encodeMessage(message: Message, transformText: (text: string) => string): string {
  const texts: string[] = [];
  const structure = mapTexts(message, (text) => {
    texts.push(escapeText(transformText(text)));
    return "";
  });
  return START + [JSON.stringify(structure).replace(/../gsu, `$&${FILLER}`), ...texts].join(SEPARATOR) + END;
}

/** Removes the delimiters, and splits `<{%`: the engine would parse it as a color directive, and drop the text after it. */
export function escapeText(text: string): string {
  return text.replace(DELIMITERS, " ").replaceAll("<{%", `<{${FILLER}%`);
}

export function endsWithFrame(line: string): boolean {
  return line.endsWith(END);
}

/** The message of each frame in `log`, or undefined for a frame that is not a valid message. */
export function decodeMessages(log: string): (Message | undefined)[] {
  return [...log.matchAll(FRAME)].map(([, frame = ""]) => {
    const [structure = "", ...texts] = frame.replaceAll(FILLER, "").split(SEPARATOR);
    const remainingTexts = texts.values();
    return messageSchema.safeParse(mapTexts(parseJson(structure), () => remainingTexts.next().value)).data;
  });
}

function mapTexts(value: unknown, mapText: (text: string) => string | undefined): unknown {
  if (typeof value === "string") return mapText(value);
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, mapText));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, child]) => [key, STRUCTURAL_FIELDS.has(key) ? child : mapTexts(child, mapText)]),
  );
}
