// Pulumi before 3.143 probes each plugin with a gRPC call whose `:path` is empty, and expects that stream to be reset.
// Node 26 closes the whole connection instead, and the engine then retries for 10 s. This module answers the first
// connection of each gRPC server itself, after which the engine reconnects and reaches the server.
const http2 = require("node:http2");

const PREFACE_LENGTH = 24;
const FRAME_HEADER_LENGTH = 9;
const FRAME_TYPE = { headers: 1, resetStream: 3, settings: 4, goAway: 7 };
/** The first two header fields take one byte each. The third is `:path`, and this byte is the length of its value. */
const PATH_LENGTH_OFFSET = FRAME_HEADER_LENGTH + 3;

/** `words` are the 32-bit values of the payload. */
function encodeFrame(type, streamId, ...words) {
  const frame = Buffer.alloc(FRAME_HEADER_LENGTH + 4 * words.length);
  frame.writeUIntBE(4 * words.length, 0, 3);
  frame[3] = type;
  [streamId, ...words].forEach((word, index) => frame.writeUInt32BE(word, 5 + 4 * index));
  return frame;
}

/** Returns the first HEADERS frame in `received`, once it is complete. */
function findHeadersFrame(received) {
  for (let start = PREFACE_LENGTH; start + FRAME_HEADER_LENGTH <= received.length;) {
    const end = start + FRAME_HEADER_LENGTH + received.readUIntBE(start, 3);
    if (received[start + 3] === FRAME_TYPE.headers && end <= received.length) return received.subarray(start, end);
    start = end;
  }
}

function answerFirstCall(socket) {
  const { NGHTTP2_NO_ERROR, NGHTTP2_PROTOCOL_ERROR, NGHTTP2_REFUSED_STREAM } = http2.constants;
  let received = Buffer.alloc(0);
  socket.on("error", () => socket.destroy());
  socket.write(encodeFrame(FRAME_TYPE.settings, 0));
  socket.on("data", (data) => {
    received = Buffer.concat([received, data]);
    const headers = findHeadersFrame(received);
    if (!headers || socket.writableEnded) return;
    // A newer engine starts with a real call. gRPC repeats a refused stream on the next connection.
    const errorCode = headers[PATH_LENGTH_OFFSET] === 0 ? NGHTTP2_PROTOCOL_ERROR : NGHTTP2_REFUSED_STREAM;
    const streamId = headers.readUInt32BE(5);
    socket.write(encodeFrame(FRAME_TYPE.goAway, 0, streamId, NGHTTP2_NO_ERROR));
    socket.end(encodeFrame(FRAME_TYPE.resetStream, streamId, errorCode));
  });
}

const { createServer } = http2;
http2.createServer = (...args) => {
  const server = createServer(...args);
  const [acceptConnection] = server.listeners("connection");
  return server.off("connection", acceptConnection).once("connection", (socket) => {
    server.on("connection", acceptConnection);
    answerFirstCall(socket);
  });
};
