import { isUtf8 } from "node:buffer";
import { createReadStream } from "node:fs";
import { getErrorMessage, throwError } from "./diagnostics.ts";
import { expandHome } from "./home.ts";

/** Stops once the result exceeds `maxBytes`. */
async function readBytes(path: string, maxBytes: number): Promise<Buffer> {
  // A file stream fails with EAGAIN on a non-blocking pipe whose writer is slow.
  const stream: AsyncIterable<Buffer> = path === "-" ? process.stdin : createReadStream(expandHome(path));
  const chunks: Buffer[] = [];
  let byteCount = 0;
  for await (const chunk of stream) {
    chunks.push(chunk);
    byteCount += chunk.length;
    if (byteCount > maxBytes) break;
  }
  return Buffer.concat(chunks);
}

/** Reads a UTF-8 file, or standard input if `path` is `-`. Errors start with `description`, and end with `hint`. */
export async function readTextFile(path: string, maxMiB: number, description: string, hint: string): Promise<string> {
  const maxBytes = maxMiB * 2 ** 20;
  const source = `${description} ${path}`;
  const bytes = await readBytes(path, maxBytes).catch((error: unknown) =>
    throwError("file/unreadable", `${source} cannot be read: ${getErrorMessage(error)}.`, hint, path),
  );
  if (bytes.length > maxBytes) throwError("file/too-large", `${source} is larger than ${maxMiB} MiB.`, hint, path);
  const text = new TextDecoder().decode(bytes);
  // An invalid byte sequence is harmless in a comment. Anywhere else, it would corrupt a value.
  if (bytes.includes(0) || (!isUtf8(bytes) && text.replace(/(^|\s)#.*/g, "").includes("\uFFFD")))
    throwFileError(source, "is not UTF-8 text", "Save the file as UTF-8.", path);
  return text;
}

/** Throws `file/invalid`. `reason` continues a sentence that starts with `source`. */
export function throwFileError(source: string, reason: string, hint = "Correct the file.", object = source): never {
  throwError("file/invalid", `${source} ${reason}.`, hint, object);
}
