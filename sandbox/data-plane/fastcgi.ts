// A FastCGI responder for one request on a connection.
import type { Socket } from "node:net";
import type { UpstreamRequest, UpstreamResponse } from "./echo.ts";

export const FASTCGI_VERSION = 1;
const RECORD_TYPES = { endRequest: 3, params: 4, stdin: 5, stdout: 6 };
const HEADER_LENGTH = 8;

export async function serveFastCgi(
  socket: Socket,
  handler: (request: UpstreamRequest) => Promise<UpstreamResponse>,
): Promise<void> {
  const { requestId, params, bodyLength } = await readRequest(socket);
  const headerEntries = Object.entries(params).flatMap(([name, value]): [string, string][] => {
    if (name === "SCRIPT_FILENAME") return [["script-filename", value]];
    return name.startsWith("HTTP_") ? [[name.slice(5).toLowerCase().replaceAll("_", "-"), value]] : [];
  });
  const { status, headers, body } = await handler({
    protocol: "fastcgi",
    method: params.REQUEST_METHOD ?? "",
    path: params.REQUEST_URI ?? "",
    headers: Object.fromEntries(headerEntries),
    bodyLength,
  });
  const headerLines = Object.entries({ status, ...headers }).map(([name, value]) => `${name}: ${value}\r\n`);
  const encodeRecord = (type: number, content: Buffer): Buffer => {
    const header = Buffer.from([FASTCGI_VERSION, type, 0, 0, 0, 0, 0, 0]);
    header.writeUInt16BE(requestId, 2);
    header.writeUInt16BE(content.length, 4);
    return Buffer.concat([header, content]);
  };
  socket.write(encodeRecord(RECORD_TYPES.stdout, Buffer.from(`${headerLines.join("")}\r\n${body}`)));
  socket.write(encodeRecord(RECORD_TYPES.stdout, Buffer.alloc(0)));
  socket.end(encodeRecord(RECORD_TYPES.endRequest, Buffer.alloc(8)));
}

async function readRequest(
  socket: Socket,
): Promise<{ requestId: number; params: Record<string, string>; bodyLength: number }> {
  let pending = Buffer.alloc(0);
  const paramChunks: Buffer[] = [];
  let bodyLength = 0;
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
    pending = Buffer.concat([pending, chunk as Buffer]);
    while (pending.length >= HEADER_LENGTH) {
      const contentLength = pending.readUInt16BE(4);
      const recordLength = HEADER_LENGTH + contentLength + pending.readUInt8(6);
      if (pending.length < recordLength) break;
      if (pending[1] === RECORD_TYPES.params)
        paramChunks.push(pending.subarray(HEADER_LENGTH, HEADER_LENGTH + contentLength));
      if (pending[1] === RECORD_TYPES.stdin) {
        if (contentLength === 0)
          return { requestId: pending.readUInt16BE(2), params: decodeParams(Buffer.concat(paramChunks)), bodyLength };
        bodyLength += contentLength;
      }
      pending = pending.subarray(recordLength);
    }
  }
  throw new Error("The FastCGI connection closed before the end of FCGI_STDIN.");
}

function decodeParams(data: Buffer): Record<string, string> {
  const params: Record<string, string> = {};
  let offset = 0;
  const readLength = (): number => {
    if (data.readUInt8(offset) < 0x80) return data.readUInt8(offset++);
    offset += 4;
    return data.readUInt32BE(offset - 4) & 0x7fff_ffff;
  };
  const readText = (length: number): string => data.toString("latin1", offset, (offset += length));
  while (offset < data.length) {
    const [nameLength, valueLength] = [readLength(), readLength()];
    params[readText(nameLength)] = readText(valueLength);
  }
  return params;
}
