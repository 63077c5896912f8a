// HTTP/1.1 needs one connection for each concurrent request, and a new connection costs two round trips.
import type { Agent, RequestOptions } from "node:https";
import type { Socket } from "node:net";

/** With the first connection, these cover the concurrent requests of a typical step. */
const SPARE_COUNT = 11;
/** A faster handshake shows that the server is near, so spare connections would cost more than they save. */
const SLOW_HANDSHAKE_MS = 25;
/** The API server closes a connection that has sent no request for 32 s. */
const MAX_SPARE_AGE_MS = 20_000;

/** If the first handshake of `agent` is slow, opens more connections concurrently, for the requests that follow. */
export function enableSpareConnections(agent: Agent): void {
  const createConnection = agent.createConnection.bind(agent) as (options: RequestOptions) => Socket;
  const spares = new Set<Socket>();
  /** Identifies the server and the client certificate of the spare connections. */
  let poolName: string | undefined;

  const closeSpares = (): void => {
    for (const socket of spares) socket.destroy();
    spares.clear();
  };
  const openSpares = (options: RequestOptions): void => {
    for (let index = 0; index < SPARE_COUNT; index++) {
      const socket = createConnection({ ...options, timeout: undefined }).unref();
      spares.add(socket.on("error", () => {}));
    }
    setTimeout(closeSpares, MAX_SPARE_AGE_MS).unref();
  };
  const takeSpare = (): Socket | undefined => {
    for (const socket of spares) {
      spares.delete(socket);
      if (socket.readable && socket.writable) return socket.ref();
      socket.destroy();
    }
    return undefined;
  };

  agent.createConnection = (options: RequestOptions, callback): Socket | undefined => {
    if (spares.size > 0 && agent.getName(options) === poolName) {
      // Node rejects a connection with unread bytes, such as a session ticket, so the event loop must poll first.
      setImmediate(() => callback?.(null, takeSpare() ?? createConnection(options)));
      return undefined;
    }
    if (poolName !== undefined) return createConnection(options);
    poolName = agent.getName(options);
    const timer = setTimeout(() => openSpares(options), SLOW_HANDSHAKE_MS);
    // A pending TCP connection would keep the process alive after the first request has failed.
    const cancelSpares = (): void => {
      clearTimeout(timer);
      closeSpares();
    };
    const socket = createConnection(options).once("close", cancelSpares);
    return socket.once("secureConnect", () => {
      clearTimeout(timer);
      socket.off("close", cancelSpares);
    });
  };
}
